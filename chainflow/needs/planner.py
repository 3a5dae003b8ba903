"""Work out the dates and the instances that each chain of a workspace is planned for."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from chainflow import templates
from chainflow.calendars.dates import DateSet
from chainflow.calendars.expression import NEUTRAL_ORIGIN
from chainflow.calendars.model import Schedule, ScheduleOrigin
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.needs import Need, business_date_advice
from chainflow.definitions.params import written
from chainflow.definitions.settings import Settings
from chainflow.definitions.timetable import Timetable
from chainflow.needs.instances import FurtherParams, InstanceRef, further_param_names, is_same_value
from chainflow.needs.job_params import JobParams
from chainflow.needs.planned_dates import DatesOfAll, DatesOfAny, PlannedDates
from chainflow.needs.scheduled_dates import RenderedDates, ScheduledDates, ShiftedDates
from chainflow.protocols.errors import BadInput, TextError

_Dates = TypeVar("_Dates", bound=PlannedDates)
_NO_DATES = DatesOfAny()


@dataclass(frozen=True)
class JobPlan:
    """This is what one job plans. A chain without jobs has one with no name, for its defaults."""

    name: str | None
    job: Job | None
    params: JobParams
    # None if they are unknown.
    dates: PlannedDates | None

    def params_on(self, day: date) -> Iterable[FurtherParams]:
        if self.params.vary_by_firing and isinstance(self.dates, RenderedDates):
            return self.dates.times_on(day)
        return (self.params.on_date(day),)


class DatePlanner:
    """Knows the planned dates of a workspace's chains, and works out each set of them only once."""

    def __init__(
        self,
        find_chain: Callable[[str], Chain],
        settings: Settings,
        zone_of: Callable[[Job | None], ZoneInfo],
        first_seen: Callable[[str], datetime],
    ) -> None:
        """`find_chain` raises BadInput. `first_seen` gives the moment from which a job's INTERVAL counts."""
        self.find_chain = find_chain
        self._settings, self.zone_of, self._first_seen = settings, zone_of, first_seen
        self._plans: dict[Chain, list[JobPlan]] = {}
        self._dates: dict[tuple[Chain, FurtherParams], PlannedDates | None] = {}
        self._shared: dict[Hashable, Any] = {}

    def for_chains(self, find_chain: Callable[[str], Chain]) -> "DatePlanner":
        """Return a planner for other versions of the chains, which reuses the dates of their schedules."""
        planner = DatePlanner(find_chain, self._settings, self.zone_of, self._first_seen)
        planner._shared = self._shared
        return planner

    def needed_chain(self, chain: Chain, need: Need) -> Chain:
        """Return the chain that a need names. Raises BadInput if it cannot be needed."""
        other = chain if need.is_on(chain.name) else self.find_chain(need.chain)
        if other.date_param is None:
            advice = business_date_advice(other.spec.params)
            raise BadInput(f"{other.name} has no business date, so nothing can need it. {advice}")
        return other

    def planned_dates(self, chain: Chain, params: FurtherParams = ()) -> PlannedDates | None:
        """Return the dates for which the chain is planned with these parameters, or None if they are unknown."""
        if (chain, params) not in self._dates:
            self._dates[chain, params] = self._work_out_dates(chain, params)
        return self._dates[chain, params]

    def planned_instances(self, chain: Chain, day: date, params: FurtherParams = ()) -> list[InstanceRef]:
        """Return the chain's planned instances of one date, or those of them that have these parameters."""
        dates = self.planned_dates(chain, params)
        if dates is None or day not in dates:
            return []
        plans = self.job_plans(chain, params)
        if plans[1:] and not chain.spec.dates:
            plans = [plan for plan in plans if plan.dates is None or day in plan.dates]
        return _instances(chain, day, params, plans)

    def possible_instances(self, chain: Chain, day: date, params: FurtherParams = ()) -> list[InstanceRef]:
        """Return the instances that the chain would have on a date, were it planned. There is at least one."""
        found = _instances(chain, day, params, self.job_plans(chain, params))
        return found or [InstanceRef(chain.name, day, params)]

    def job_plans(self, chain: Chain, params: FurtherParams = ()) -> list[JobPlan]:
        """Return the plans of those of the chain's jobs that can give it these parameters."""
        self._plan_chains_from(chain)
        wanted = dict(params)
        plans = [plan for plan in self._plans[chain] if _agree(plan.params.fixed, wanted)]
        if not plans and (chain.spec.dates or not chain.spec.jobs):  # A person can give it any values.
            return [JobPlan(None, None, JobParams(chain, None), None)]
        return [plan for plan in plans if wanted.keys() >= set(plan.params.unknown)] or plans

    def scheduled_time(self, chain: Chain, instance: InstanceRef) -> datetime | None:
        """Return when a job with a schedule first fires for the instance."""
        times = (
            plan.dates.time_of(instance.date, instance.params)
            for plan in self.job_plans(chain, instance.params)
            if plan.job and plan.job.schedule and isinstance(plan.dates, ScheduledDates)
        )
        return min(filter(None, times), default=None)

    def declared_dates(self, chain: Chain) -> ShiftedDates | None:
        """Return the dates that the chain's key `dates` gives."""
        if chain.spec.dates is None:
            return None
        origin = ScheduleOrigin(self.zone_of(None), NEUTRAL_ORIGIN.anchor, is_start=False)
        timetable = Timetable(self._with_calendars(chain.spec.dates), origin, None)
        return self._share((_key_of(timetable), "dates"), partial(ShiftedDates, timetable, lambda day: day))

    def expected_dates(self, chain: Chain, job: str) -> PlannedDates | None:
        """Return the dates on which a job with `trigger: needs` can fire, going by those needs that are planned."""
        params = JobParams(chain, chain.spec.jobs[job])
        return self.declared_dates(chain) or self._dates_of_needs(chain, params, ignore_unknown=True)

    def _work_out_dates(self, chain: Chain, params: FurtherParams) -> PlannedDates | None:
        if declared := self.declared_dates(chain):
            return declared
        if not (plans := self.job_plans(chain, params)):
            return _NO_DATES
        return self._combine(DatesOfAny, [plan.dates for plan in plans if plan.dates])

    def _plan_chains_from(self, first: Chain) -> None:
        """Plan a chain after those whose dates it takes. A line of them can be too long for recursion."""
        path = {} if first in self._plans else {first: iter(self._date_sources(first))}
        while path:
            chain, sources = next(reversed(path.items()))
            if source := next(
                (each for each in sources if each not in self._plans and each not in path), None
            ):
                path[source] = iter(self._date_sources(source))
                continue
            is_circular = any(source in path for source in self._date_sources(chain))
            jobs: Iterable[tuple[str | None, Job | None]] = chain.spec.jobs.items() or [(None, None)]
            self._plans[chain] = [self._plan_job(chain, name, job, is_circular) for name, job in jobs]
            del path[chain]

    def _date_sources(self, chain: Chain) -> list[Chain]:
        sources = []
        if not chain.spec.dates and any(job.fires_on_needs for job in chain.spec.jobs.values()):
            for need in _same_date_needs(chain):
                with suppress(BadInput):
                    sources.append(self.needed_chain(chain, need))
        return sources

    def _plan_job(self, chain: Chain, name: str | None, job: Job | None, is_circular: bool) -> JobPlan:
        params = JobParams(chain, job)
        dates: PlannedDates | None = None
        if name and job and job.schedule:
            schedule = self._with_calendars(job.schedule)
            is_anchored = schedule.days_depend_on_origin and not job.start
            anchor = self._first_seen(name) if is_anchored else NEUTRAL_ORIGIN.anchor
            dates = self._scheduled_dates(Timetable.of(schedule, job, self.zone_of(job), anchor), params)
        elif job and job.fires_on_needs and not (chain.spec.dates or is_circular):
            dates = self._dates_of_needs(chain, params, ignore_unknown=False)
        return JobPlan(name, job, params, dates)

    def _scheduled_dates(self, timetable: Timetable, params: JobParams) -> PlannedDates:
        if (shift := params.date_shift) and not params.vary_by_firing:
            return self._share((_key_of(timetable), shift), partial(ShiftedDates, timetable, shift))
        return self._share((_key_of(timetable), params.key), partial(RenderedDates, timetable, params))

    def _dates_of_needs(
        self, chain: Chain, params: JobParams, *, ignore_unknown: bool
    ) -> PlannedDates | None:
        """Return the dates for which all the `same` needs are planned, apart from those that may be skipped."""
        needs = _same_date_needs(chain)
        required = [need for need in needs if need.if_unplanned != "skip"]
        parts = [self._dates_of_need(chain, need, dict(params.fixed)) for need in required or needs]
        if None in parts and not ignore_unknown:
            return None
        return self._combine(DatesOfAll if required else DatesOfAny, [part for part in parts if part])

    def _dates_of_need(self, chain: Chain, need: Need, ours: Mapping[str, str]) -> PlannedDates | None:
        try:
            other = self.needed_chain(chain, need)
            return self.planned_dates(other, wanted_params(other, need, ours, only_known=True))
        except BadInput:
            return None

    def _combine(
        self, kind: type[DatesOfAny | DatesOfAll], parts: Sequence[PlannedDates]
    ) -> PlannedDates | None:
        distinct = list(dict.fromkeys(parts))
        if len(distinct) < 2:
            return distinct[0] if distinct else None
        return self._share((kind, frozenset(distinct)), partial(kind, distinct))

    def _share(self, key: Hashable, make: Callable[[], _Dates]) -> _Dates:
        if key not in self._shared:
            self._shared[key] = make()
        dates: _Dates = self._shared[key]
        return dates

    def _with_calendars(self, schedule: Schedule) -> Schedule:
        """Give a schedule today's calendars, if it comes from a stored definition, which has none."""
        try:
            return self._settings.resolved(schedule) if isinstance(schedule, DateSet) else schedule
        except TextError as error:
            raise BadInput(f"the schedule {schedule.text} can no longer be read: {error}") from None


def wanted_params(
    other: Chain, need: Need, ours: Mapping[str, object], *, only_known: bool = False
) -> FurtherParams:
    """Return the other chain's further parameters that a need fixes: those that it gives, and ours of the same name.

    With `only_known`, one is left out if `ours` lacks a value that it is made from. Raises BadInput.
    """
    wanted = []
    for name in further_param_names(other):
        text = need.params.get(name)
        if (name not in ours) if text is None else (only_known and templates.names_used(text) - ours.keys()):
            continue
        try:
            value = other.spec.params[name].read(ours[name] if text is None else templates.render(text, ours))
        except ValueError as error:
            raise BadInput(f"parameter '{name}' of {other.name}: {error}") from None
        wanted.append((name, written(value)))
    return tuple(wanted)


def _instances(chain: Chain, day: date, params: FurtherParams, plans: Iterable[JobPlan]) -> list[InstanceRef]:
    wanted = dict(params)
    found = (
        tuple(sorted((dict(planned) | wanted).items())) if wanted else planned
        for plan in plans
        for planned in plan.params_on(day)
        if plan.job is None or _agree(planned, wanted)
    )
    return [InstanceRef(chain.name, day, each) for each in dict.fromkeys(found)]


def _agree(params: FurtherParams, wanted: Mapping[str, str]) -> bool:
    return all(is_same_value(text, wanted.get(name, text)) for name, text in params)


def _same_date_needs(chain: Chain) -> list[Need]:
    return [need for need in chain.spec.needs if need.date == "same" and not need.is_on(chain.name)]


def _key_of(timetable: Timetable) -> Hashable:
    return timetable.schedule.text, timetable.origin, timetable.end
