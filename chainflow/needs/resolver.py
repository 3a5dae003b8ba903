"""Resolve the needs of a workspace's instances, and tell when each instance is planned to start."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import chain as concatenate

from chainflow.definitions.chain import Chain
from chainflow.needs.bound_need import BoundNeed
from chainflow.needs.instances import InstanceRef
from chainflow.needs.job_params import JobParams
from chainflow.needs.planner import DatePlanner
from chainflow.protocols.errors import BadInput

# So that a scheduler which runs for years does not keep the time of every instance.
_MOST_TIMES_KEPT = 200_000


class NeedResolver:
    """Answers questions about the needs between a workspace's chains. Make a new one after an edit."""

    def __init__(self, planner: DatePlanner) -> None:
        self.planner = planner
        self._bound: dict[tuple[Chain, int], BoundNeed] = {}
        self._times: dict[InstanceRef, datetime | None] = {}

    def bind(self, chain: Chain, index: int) -> BoundNeed:
        """Return one of the chain's needs, ready to be resolved. Raises BadInput."""
        if (chain, index) not in self._bound:
            self._bound[chain, index] = BoundNeed(self.planner, chain, chain.spec.needs[index])
        return self._bound[chain, index]

    def needed_instances(self, chain: Chain, instance: InstanceRef) -> list[InstanceRef]:
        """Return all that an instance needs. A need that cannot be resolved is passed over."""
        found: list[InstanceRef] = []
        for index in range(len(chain.spec.needs)):
            with suppress(BadInput):
                found += self.bind(chain, index).resolve(instance).instances
        return list(dict.fromkeys(found))

    def planned_time(self, instance: InstanceRef) -> datetime | None:
        """Return when an instance is planned to start, or None if that is unknown.

        That is when a schedule fires for it; with `trigger: needs`, the latest planned time among its needs; and
        failing both, the time that the chain's `dates` gives.
        """
        if instance in self._times:
            return self._times[instance]
        if len(self._times) > _MOST_TIMES_KEPT:
            self._times.clear()
        # Without recursion, as a line of triggers can be long. A need that leads back to a chain on the way is
        # for an earlier date, and is not followed.
        needed = self._triggering_instances(instance)
        path = {instance.chain: (instance, needed, iter(needed))}
        while path:
            current, needed, rest = next(reversed(path.values()))
            if above := next(
                (each for each in rest if each not in self._times and each.chain not in path), None
            ):
                needed = self._triggering_instances(above)
                path[above.chain] = above, needed, iter(needed)
                continue
            times = (self._times[each] for each in needed if each.chain not in path)
            self._times[current] = max(filter(None, times), default=None) or self._own_time(current)
            del path[current.chain]
        return self._times[instance]

    def instance_of_job(self, chain: Chain, job: str, day: date) -> InstanceRef:
        """Return the instance that a job with `trigger: needs` starts for a date."""
        return InstanceRef(chain.name, day, JobParams(chain, chain.spec.jobs[job]).on_date(day))

    def expected_firings(self, chain: Chain, job: str, after: datetime) -> Iterator[tuple[datetime, date]]:
        """Yield the planned times after a moment of a job with `trigger: needs`, each with its business date."""
        if (dates := self.planner.expected_dates(chain, job)) is None:
            return

        def time_of(day: date) -> datetime | None:
            return self.planned_time(self.instance_of_job(chain, job, day))

        # A date can lie well before its planned time, as last month's does.
        first = after.date() + timedelta(days=1)
        while (earlier := dates.previous(first)) and (time := time_of(earlier)) and time > after:
            first = earlier
        for day in concatenate([first] if first in dates else [], dates.after(first)):
            if (time := time_of(day)) is None:
                return
            if time > after:
                yield time, day

    def dates_that_need(self, chain: Chain, job: str, needed_chain: str, day: date) -> list[date]:
        """Return the dates on which a job with `trigger: needs` requires a chain's instance of this date."""
        dates, found = self.planner.expected_dates(chain, job), set()
        ours = self.instance_of_job(chain, job, day).params
        for index, need in enumerate(chain.spec.needs):
            if not need.is_on(needed_chain):
                continue
            with suppress(BadInput):
                bound = self.bind(chain, index)
                first, last = bound.dates_that_may_need(day, ours)
                every = map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
                for candidate in dates.between(first, last) if dates else every:
                    instance = InstanceRef(chain.name, candidate, ours)
                    theirs = self.planner.planned_dates(bound.other, bound.wanted_params(instance))
                    begin, end = bound.date_range(instance, theirs)
                    if begin <= day <= end:
                        found.add(candidate)
        return sorted(found)

    def _triggering_instances(self, instance: InstanceRef) -> list[InstanceRef]:
        with suppress(BadInput):
            chain = self.planner.find_chain(instance.chain)
            plans = self.planner.job_plans(chain, instance.params)
            is_triggered = any(plan.job and plan.job.fires_on_needs for plan in plans)
            if is_triggered and not self.planner.scheduled_time(chain, instance):
                return self.needed_instances(chain, instance)
        return []

    def _own_time(self, instance: InstanceRef) -> datetime | None:
        with suppress(BadInput):
            chain = self.planner.find_chain(instance.chain)
            if scheduled := self.planner.scheduled_time(chain, instance):
                return scheduled
            if declared := self.planner.declared_dates(chain):
                return declared.time_of(instance.date, ())
        return None
