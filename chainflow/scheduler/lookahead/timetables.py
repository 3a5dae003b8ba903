"""Ask the definitions what is going to be fired, and what that needs. A chain is read only if the cache cannot tell."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import islice, takewhile

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import bind, written
from chainflow.needs.instances import InstanceRef, further_param_names, instance_ref
from chainflow.needs.resolver import NeedResolver
from chainflow.needs.scheduled_dates import ScheduledDates
from chainflow.planning.expected import OverlapPolicy
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.errors import BadInput, TextError
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.scheduler.catalog_sync import load_job
from chainflow.scheduler.lookahead.outlines import (
    ChainOutline,
    FiringOutline,
    JobOutline,
    NeedOutline,
    OutlineCache,
)
from chainflow.scheduler.skip_policy import apply_catch_up
from chainflow.store.queries.jobs import JobRecord
from chainflow.workspace.files import Workspace

# A span of time is widened to multiples of this, so that the next plan asks for the same one.
_ROUNDING = 6 * 3600
_FEW_FIRINGS = 30


class Timetables:
    """Answers for one plan. Whatever cannot be read is left out, since `status` and `validate` report it."""

    def __init__(
        self,
        workspace: Workspace,
        find_chain: Callable[[str], Chain],
        jobs: Mapping[str, JobRecord],
        cache: OutlineCache,
        now: datetime,
    ) -> None:
        self._workspace, self._find_chain, self._jobs, self._now = workspace, find_chain, jobs, now
        self._cache, self._outlines = cache, cache.outlines
        # The jobs that fire too often for all their firings to be planned.
        self.cut_short: set[str] = set()

    def chain(self, name: str) -> ChainOutline | None:
        return self._cache.get(self._outlines.chains, name, lambda: self._outline(name))

    def job(self, name: str | None) -> JobOutline | None:
        record = self._jobs.get(name or "")
        chain = self.chain(record.chain_name) if record else None
        return chain.jobs.get(name or "") if chain else None

    def firings_between(self, job: JobRecord, after: float, until: float, most: int) -> list[FiringOutline]:
        """Return the first firings in a span, of a job with a schedule or with `trigger: needs`."""
        first, last = after - after % _ROUNDING, until - until % _ROUNDING + _ROUNDING
        key = f"{job.name} {first} {last} {most}"
        if not job.schedule:
            found = self._cache.get(self._outlines.firings, key, lambda: self._on_needs(job, first, last))
            return [each for each in found if after < (each.planned or 0) <= until][:most]
        times = self._cache.get(self._outlines.times, key, lambda: self._times(job, first, last, most + 1))
        if len(times) > most:
            # At its pace so far, it fires too often to be planned to the end, so a few firings will do.
            is_too_frequent = 2 * (times[-1] - times[0]) < until - after
            times = self._times(job, after, until, min(most, _FEW_FIRINGS) if is_too_frequent else most)
            if is_too_frequent and len(times) == min(most, _FEW_FIRINGS):
                self.cut_short.add(job.name)
        return [self.firing(job, time) for time in times if after < time <= until]

    def overdue_firings(
        self, job: JobRecord, first: datetime, running_since: datetime
    ) -> list[FiringOutline]:
        """Return those of a job's overdue firings that its `catch_up` lets run."""
        with suppress(BadInput):
            if (loaded := self._load(job)).timetable:
                times = apply_catch_up(loaded, first, self._now, running_since).to_run
                return [self.firing(job, time.timestamp()) for time in times]
        return []

    def firing(
        self, job: JobRecord, planned: float, trigger: Mapping[str, object] | None = None
    ) -> FiringOutline:
        key = f"{job.name} at {planned} {trigger}"
        return self._cache.get(self._outlines.firings, key, lambda: [self._firing(job, planned, trigger)])[0]

    def firings_for(self, chain: str, day: date) -> list[FiringOutline]:
        """Return a firing for each instance of the chain that is planned for a business date."""

        def work_out() -> list[FiringOutline]:
            with suppress(BadInput):
                if (found := self._find_chain(chain)).date_param:
                    return list(self._firings_for(found, day))
            return []

        return self._cache.get(self._outlines.firings, f"{chain} for {day}", work_out)

    def needs(self, instance: InstanceRef) -> list[NeedOutline]:
        return self._cache.get(self._outlines.needs, str(instance), lambda: list(self._needs(instance)))

    @cached_property
    def _resolver(self) -> NeedResolver:
        def first_seen(job: str) -> datetime:
            return self._jobs[job].anchor if job in self._jobs else self._now

        return self._workspace.need_resolver(first_seen, self._find_chain)

    def _outline(self, name: str) -> ChainOutline | None:
        try:
            chain = self._find_chain(name)
        except BadInput:
            return None
        spec = chain.spec
        return ChainOutline(
            digest=chain.digest,
            is_enabled=spec.enabled,
            is_serial=spec.serial,
            has_needs=bool(spec.needs),
            date_param=chain.date_param,
            further_params=tuple(further_param_names(chain)),
            same_date_needs=tuple(need.chain.casefold() for need in spec.needs if need.date == "same"),
            jobs={job: _outline_job(load_job(self._workspace, chain, job, self._now)) for job in spec.jobs},
        )

    def _load(self, record: JobRecord) -> LoadedJob:
        chain = self._find_chain(record.chain_name)
        if record.name not in chain.spec.jobs:
            raise BadInput(f"{chain.name} no longer has the job {record.name}.")
        job = load_job(self._workspace, chain, record.name, record.anchor)
        # Only a stored definition lacks its calendars.
        if job.timetable is None or not job.timetable.schedule.uses:
            return replace(job, resolver=self._resolver)
        try:
            schedule = self._workspace.settings.resolved(job.timetable.schedule)
        except TextError as error:
            raise BadInput(str(error)) from None
        return replace(job, timetable=replace(job.timetable, schedule=schedule))

    def _times(self, record: JobRecord, after: float, until: float, most: int) -> list[float]:
        with suppress(BadInput):
            if timetable := self._load(record).timetable:
                times = (time.timestamp() for time in timetable.after(datetime.fromtimestamp(after, UTC)))
                return list(islice(takewhile(lambda time: time <= until, times), most))
        return []

    def _on_needs(self, record: JobRecord, after: float, until: float) -> list[FiringOutline]:
        with suppress(BadInput):
            expected = self._load(record).expected_firings(datetime.fromtimestamp(after, UTC))
            within = takewhile(lambda pair: pair[0].timestamp() <= until, expected)
            return [self._firing(record, time.timestamp(), {"date": str(day)}) for time, day in within]
        return []

    def _firing(
        self, record: JobRecord, planned: float, trigger: Mapping[str, object] | None
    ) -> FiringOutline:
        firing = FiringOutline(record.chain_name, record.name, planned, record.timezone, None)
        try:
            job = self._load(record)
            chain, local = job.chain, datetime.fromtimestamp(planned, job.zone)
            dues = {
                step or WHOLE_RUN: deadline.due(local) for step, deadline in chain.deadlines(job.name).items()
            }
            firing = firing._replace(deadlines={step: due.timestamp() for step, due in dues.items() if due})
            params = bind(chain.spec.params, job.spec.params_for(local, trigger), local)
        except BadInput as error:
            return firing._replace(problem=str(error).partition("\n")[0])
        texts = {name: written(value) for name, value in params.items()}
        return firing._replace(
            params=texts, instance=instance_ref(chain, texts) if chain.date_param else None
        )

    def _firings_for(self, chain: Chain, day: date) -> Iterator[FiringOutline]:
        resolver, planner, zone = self._resolver, self._resolver.planner, str(self._workspace.zone())
        fired: set[InstanceRef | None] = set()
        for plan in planner.job_plans(chain):
            if plan.job is None or (record := self._jobs.get(plan.name or "")) is None:
                continue
            found = []
            if plan.job.schedule and isinstance(plan.dates, ScheduledDates):
                times = (plan.dates.time_of(day, params) for params in plan.params_on(day))
                found = [self._firing(record, time.timestamp(), None) for time in times if time]
            elif plan.job.fires_on_needs and day in (planner.expected_dates(chain, record.name) or [day]):
                instance = resolver.instance_of_job(chain, record.name, day)
                time = resolver.planned_time(instance)
                untimed = FiringOutline(chain.name, record.name, None, record.timezone, instance)
                found = [self._firing(record, time.timestamp(), {"date": str(day)}) if time else untimed]
            fired.update(each.instance for each in found)
            yield from found
        for instance in planner.planned_instances(chain, day) if chain.spec.dates else ():
            if instance not in fired:
                time = resolver.planned_time(instance)
                yield FiringOutline(chain.name, None, time.timestamp() if time else None, zone, instance)

    def _needs(self, instance: InstanceRef) -> Iterator[NeedOutline]:
        chain = self._find_chain(instance.chain)
        for index, need in enumerate(chain.spec.needs):
            timeout = need.timeout.total_seconds() if need.timeout else None
            try:
                bound = self._resolver.bind(chain, index)
                needed = bound.resolve(instance).instances
            except BadInput as error:
                yield NeedOutline(
                    InstanceRef(need.chain, instance.date), problem=str(error).partition("\n")[0]
                )
            else:
                yield from (NeedOutline(each, timeout, bound.is_own_previous) for each in needed)


def _outline_job(job: LoadedJob) -> JobOutline:
    spec, trigger = job.spec, job.spec.trigger
    limit = spec.schedule_limit.total_seconds() if spec.schedule_limit else None
    overlap = OverlapPolicy(spec.overlap, job.catch_up != "all", limit)
    if trigger and trigger.job:
        return JobOutline("job", overlap, trigger.job.casefold())
    return JobOutline("needs" if spec.fires_on_needs else "outside" if trigger else "schedule", overlap, None)
