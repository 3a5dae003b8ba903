"""Play an estate's calendar one day after another, with runs that take no time. It uses nothing of chainflow."""

from collections import defaultdict
from datetime import UTC, datetime, time, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tests.needs.proof.random_estates import HOLIDAYS, LAST, NOW, TODAY

DAY = timedelta(days=1)
# The play goes on long after the horizon, since a run may need a later one.
BEGIN, END = TODAY - 90 * DAY, LAST + 170 * DAY


class Run(NamedTuple):
    chain: str
    day: object
    region: str | None


def days(first, last):
    return [first + DAY * number for number in range((last - first).days + 1)]


def moment(day, hour, zone):
    """Half past the hour or, if the clocks skip that, the end of the gap."""
    local = datetime.combine(day, time(hour, 30), ZoneInfo(zone))
    is_skipped = local.astimezone(UTC).astimezone(local.tzinfo).hour != hour
    return (local.replace(hour=hour + 1, minute=0) if is_skipped else local).astimezone(UTC)


def fires_on(job, day):
    month_days = (day.day, -1 if (day + DAY).day == 1 else 0, None)
    is_holiday = job.skips_holidays and day in HOLIDAYS
    is_alive = (job.start or day) <= day <= (job.end or day)
    return day.weekday() in job.weekdays and job.month_day in month_days and is_alive and not is_holiday


class Play:
    """A need on a run that nobody plans is noted in `unplanned`, and then waived, so that the play goes on."""

    def __init__(self, chains):
        self.chains = chains
        self.runs_on, self.needs_of = cache(self._runs_on), cache(self._needs_of)
        self.first_day = dict.fromkeys(chains, TODAY)
        self._find_first_days()
        self.runs = [
            run
            for day in days(BEGIN, END)
            for name in chains
            for run in self.runs_on(name, day)
            if self.is_ahead(run)
        ]
        self.started = {}
        self._play()

    def is_ahead(self, run):
        return run.day >= self.first_day[run.chain]

    def firings(self, run):
        jobs = [job for job in self.chains[run.chain].jobs if job.region == run.region]
        on = [(job, run.day - job.shift * DAY) for job in jobs]
        return [(job, moment(day, job.hour, job.zone)) for job, day in on if fires_on(job, day)]

    def unplanned(self, run):
        """Return the indexes of the needs that nothing will ever meet."""
        needs = enumerate(zip(self.chains[run.chain].needs, self.needs_of(run), strict=True))
        return [
            index
            for index, (need, found) in needs
            if not (found or need.skip or (need.chain, need.date) == (run.chain, "previous"))
        ]

    def waits_for(self, run):
        chain, needed = self.chains[run.chain], {each for found in self.needs_of(run) for each in found}
        if chain.serial and chain.needs:
            needed.update(self._last_runs(run.chain, run.day - DAY, None))
        return set(filter(self.is_ahead, needed))

    def planned_time(self, run):
        if self.chains[run.chain].jobs[0].weekdays:
            return min(at for _, at in self.firings(run))
        times = [self.planned_time(each) for each in self.waits_for(run) if each.chain != run.chain]
        return max(filter(None, times), default=None)

    def is_late(self, run):
        chain = self.chains[run.chain]
        for job, planned in self.firings(run) or [(chain.jobs[0], self.planned_time(run))]:
            for deadline in (
                filter(None, [job.deadline or chain.deadline, chain.step_deadline]) if planned else ()
            ):
                if "within" in deadline:
                    due = planned + timedelta(hours=deadline["within"])
                else:
                    around = days(planned.date() - DAY, planned.date() + 2 * DAY)
                    due = min(at for day in around if (at := moment(day, deadline["at"], job.zone)) > planned)
                if self.started[run] > due:
                    return True
        return False

    def _runs_on(self, name, day, region=None):
        chain = self.chains[name]
        if chain.dates:
            return [Run(name, day, None)] * fires_on(chain.dates, day)
        if chain.jobs[0].weekdays:
            firing = [
                job
                for job in chain.jobs
                if fires_on(job, day - job.shift * DAY) and region in (None, job.region)
            ]
            return list(dict.fromkeys(Run(name, day, job.region) for job in firing))
        same = [need for need in chain.needs if need.date == "same"]
        there = {id(need): self.runs_on(need.chain, day, need.region) for need in same}
        required = [there[id(need)] for need in same if not need.skip]
        return [Run(name, day, None)] * (all(required) if required else any(there.values()))

    def _last_runs(self, name, day, region):
        while day > BEGIN - 60 * DAY and not self.runs_on(name, day, region):
            day -= DAY
        return self.runs_on(name, day, region)

    def _needs_of(self, run):
        return [self._resolve(run, need) for need in self.chains[run.chain].needs]

    def _resolve(self, run, need):
        day = run.day
        region = (need.region or run.region) if self.chains[need.chain].jobs[0].region else None
        match need.date:
            case "latest":
                return self._last_runs(need.chain, day, region)
            case "previous":
                return self._last_runs(need.chain, day - DAY, region)
            case "same":
                wanted = [day]
            case "week":
                wanted = [
                    each
                    for each in days(day - 6 * DAY, day + 6 * DAY)
                    if each.isocalendar()[1] == day.isocalendar()[1]
                ]
            case "month":
                wanted = [
                    each
                    for each in days(day.replace(day=1), day.replace(day=1) + 30 * DAY)
                    if each.month == day.month
                ]
            case (first, last):
                wanted = days(day + first * DAY, day + last * DAY)
            case offset:
                wanted = [day + offset * DAY]
        return [found for each in wanted for found in self.runs_on(need.chain, each, region)]

    def _find_first_days(self):
        """A date before today is not over while one of its runs has yet to fire."""
        past = [
            run
            for day in days(BEGIN, TODAY - DAY)[::-1]
            for name in self.chains
            for run in self.runs_on(name, day)
        ]
        while pending := [run for run in past if not self.is_ahead(run) and self._has_yet_to_fire(run)]:
            for run in pending:
                self.first_day[run.chain] = min(self.first_day[run.chain], run.day)

    def _has_yet_to_fire(self, run):
        if self.chains[run.chain].jobs[0].weekdays:
            return self.planned_time(run) >= NOW
        return any(each.chain != run.chain for each in self.waits_for(run))

    def _play(self):
        """A run waits for its needs and, if it has a schedule, for its own firing."""
        missing, waiting, agenda = {}, defaultdict(list), defaultdict(list)
        for run in self.runs:
            missing[run] = self.waits_for(run) | {("firing", run)}
            for each in missing[run]:
                waiting[each].append(run)
            fired = min((at for _, at in self.firings(run)), default=moment(BEGIN, 0, "UTC"))
            agenda[fired.date()].append((fired, run))
        for day in days(BEGIN - 3 * DAY, END + 3 * DAY):
            for now, fired in sorted(agenda[day], key=lambda entry: entry[0]):
                happened = [("firing", fired)]
                while happened:
                    for run in waiting[event := happened.pop()]:
                        missing[run].remove(event)
                        if not missing[run]:
                            self.started[run] = now
                            happened.append(run)
