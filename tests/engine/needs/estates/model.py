"""What an estate must do, worked out the slow and obvious way. It is told what happened, and objects if it must.

An instance is a pair of a chain's name and a date. Nothing here comes from the product.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta


@dataclass
class Run:
    id: int
    instance: tuple
    has_job: bool
    # Each a chain with a date, or with None for every date.
    waivers: set = field(default_factory=set)
    state: str = "QUEUED"
    ended_at: datetime | None = None
    # The run that met each need as it started.
    used: dict = field(default_factory=dict)

    @property
    def is_live(self):
        return self.state in ("QUEUED", "RUNNING")


class Model:
    def __init__(self, chains):
        self.chains = chains
        self.runs = {}
        self.latest = {}
        self.success = {}
        self.successes = Counter()

    def needs(self, instance):
        name, day = instance
        found = []
        for need in self.chains[name].needs:
            if need.chain == name and not any(chain == name and other < day for chain, other in self.latest):
                continue
            planned = self.chains[need.chain].dates
            days, otherwise = _dates_needed(need.date, day, planned)
            is_dropped = need.skips or need.chain == name
            found += [(need.chain, each) for each in days or ([] if is_dropped else [otherwise])]
        return found

    def is_met(self, instance):
        return instance in self.latest and self.latest[instance].state == "SUCCEEDED"

    def missing(self, instance, waivers=()):
        unmet = (need for need in self.needs(instance) if not self.is_met(need))
        return [need for need in unmet if need not in waivers and (need[0], None) not in waivers]

    def is_outdated(self, instance):
        used = self.success[instance].used
        return any(self.success[need].id != run or self.is_outdated(need) for need, run in used.items())

    def stale(self):
        return {instance for instance in self.success if self.is_met(instance) and self.is_outdated(instance)}

    def has_paid(self, instance):
        return self.chains[instance[0]].pays_once and instance in self.success

    def live(self, state=None):
        return [run for run in self.latest.values() if run.is_live and state in (None, run.state)]

    def open(self, run, by_scheduler):
        instance = run.instance
        if by_scheduler and instance in self.latest:
            before = self.latest[instance]
            assert not before.is_live, f"a scheduler has opened {run} beside {before}"
            if before.state == "SUCCEEDED":
                assert self.chains[instance[0]].reruns, f"a scheduler has repeated {before}"
                assert self.is_outdated(instance), f"a scheduler has redone {before}, which was not stale"
        assert not self.has_paid(instance), f"{run} is a redo of an instance that has paid"
        self.runs[run.id] = self.latest[instance] = run

    def start(self, run, at):
        """Return the needs of which the order of events does not tell whether the run has used them."""
        assert run.state == "QUEUED", f"{run} has started twice"
        assert not (missing := self.missing(run.instance, run.waivers)), (
            f"{run} has started without {missing}"
        )
        assert not (ahead := self._ahead_in_serial_chain(run)), f"{run} has cut in on {ahead}"
        run.state = "RUNNING"
        run.used = {need: self.success[need].id for need in self.needs(run.instance) if self.is_met(need)}
        # It has not waited for a waived need, so one that ended in the same transaction may have come first or not.
        waived = (need for need in run.used if {need, (need[0], None)} & run.waivers)
        return [need for need in waived if self.success[need].ended_at == at]

    def end(self, run, state, at):
        run.state, run.ended_at = state, at
        if state == "SUCCEEDED":
            self.success[run.instance] = run
            self.successes[run.instance] += 1

    def overdue(self, now, *, since):
        """Yield what a scheduler has yet to do, if one has been there from `since` until now."""
        for run in self.live("QUEUED"):
            if not (self.missing(run.instance, run.waivers) or self._may_wait_for_turn(run)):
                yield f"{run} has not started"
        for chain in self.chains.values():
            for day in chain.dates:
                instance = chain.name, day
                if instance not in self.latest and self._is_to_fire(chain, day, now, since):
                    yield f"{instance} has not been fired"
        stale = self.stale()
        for instance in stale:
            would_be_mended = self._can_be_redone(instance, set()) and not stale.intersection(
                self.needs(instance)
            )
            if self.chains[instance[0]].reruns and would_be_mended:
                yield f"{instance} has not been rerun"

    def correction_of(self, root):
        """Return what a redo of the root redoes with it, if every instance has succeeded."""
        redone, left = {root}, set()
        # Each chain needs only those before it, and its own earlier dates.
        for instance in sorted(self.success):
            used = self.success[instance].used.keys()
            if used & (redone | left):
                (redone if not used & left and self._can_be_redone(instance, redone) else left).add(instance)
        return redone

    def below(self, root):
        """Return all that have ever used the instance, directly or not."""
        found = {root}
        for run in sorted(self.runs.values(), key=lambda run: run.instance):
            found |= {run.instance} if run.used.keys() & found else set()
        return found

    def _can_be_redone(self, instance, redone):
        waivers = self.success[instance].waivers
        return not self.has_paid(instance) and not set(self.missing(instance, waivers)) - redone

    def _is_to_fire(self, chain, day, now, since):
        if not chain.is_enabled or (not chain.allows_overlap and self._live_runs_of_job(chain.name)):
            return False
        if chain.weekdays is None:
            return not self.missing((chain.name, day))
        return since < datetime.combine(day, time(chain.hour), UTC) <= now

    def _live_runs_of_job(self, name):
        ours = (run for run in self.live() if run.instance[0] == name and run.has_job)
        return [run for run in ours if run.state == "RUNNING"]

    def _ahead_in_serial_chain(self, run):
        name, day = run.instance
        others = (other for other in self.latest.values() if other.instance[0] == name and other is not run)
        ahead = [
            o for o in others if o.state == "RUNNING" or (o.instance[1] < day and o.state != "SUCCEEDED")
        ]
        return ahead if self.chains[name].is_serial else []

    def _may_wait_for_turn(self, run):
        return self._ahead_in_serial_chain(run) or (run.has_job and self._live_runs_of_job(run.instance[0]))


def _dates_needed(wanted, day, planned):
    """Return the planned dates that a need covers, and the date that it waits for if there are none."""
    if wanted == "same":
        return [each for each in planned if each == day], day
    if wanted == "latest":
        return [each for each in planned if each <= day][-1:], day
    if wanted == "previous":
        return [each for each in planned if each < day][-1:], day - timedelta(1)
    if wanted == "week":
        first = day - timedelta(day.weekday())
        last = first + timedelta(6)
    else:
        first = day.replace(day=1)
        last = date(day.year + day.month // 12, day.month % 12 + 1, 1) - timedelta(1)
    return [each for each in planned if first <= each <= last], last
