"""Work out when each instance is planned for, and how early it can start if no run takes any time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import inf

from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency
from chainflow.needs.instances import FurtherParams
from chainflow.needs.planner import JobPlan
from chainflow.needs.proof.instance_graph import InstanceGraph
from chainflow.needs.proof.matching import Key, Keys
from chainflow.needs.proof.ordering import GroupOrder, Times
from chainflow.needs.scheduled_dates import ScheduledDates

UNKNOWN, NEVER = -inf, inf


class StartTimes:
    """Holds the times of the instances in some groups, which must include all that they need, and be in order."""

    def __init__(self, graph: InstanceGraph, orders: Sequence[GroupOrder]) -> None:
        self._graph, self._orders = graph, orders
        # For each chain, when each of its jobs fires for each instance.
        self.firings: dict[Chain, dict[str, dict[Key, float]]] = {}
        self._triggered: dict[Chain, dict[str, set[Key]]] = {}
        # As `NeedResolver.planned_time` gives them.
        self.planned: Times = {chain: self._own_times(chain) for order in orders for chain in order.group}
        for order in orders:
            order.pass_on(self.planned, self._triggering_targets)
        for chain, jobs in self._triggered.items():
            self.firings[chain] |= {
                job: {key: self.planned[chain][key] for key in keys} for job, keys in jobs.items()
            }
        self.earliest: Times = {chain: dict(times) for chain, times in self.planned.items()}
        for chain, key in [
            *graph.endless,
            *(node for each in orders for circle in each.circles for node in circle),
        ]:
            if chain in self.earliest:
                self.earliest[chain][key] = NEVER
        self.pass_on(self.earliest)

    def pass_on(self, times: Times) -> None:
        """Raise each instance's time to the latest among all that it waits for, within the chains that have times."""
        for order in self._orders:
            if order.group[0] in times:
                order.pass_on(times, lambda link: self._targets_among(times, link))

    def _targets_among(self, times: Times, link: ChainDependency) -> Mapping[Key, Keys]:
        return self._graph.matches[link].targets if link.other in times else {}

    def latest_among(self, times: Times, link: ChainDependency, key: Key) -> float:
        """Return the latest time among the instances that one waits for by this link."""
        targets = self._targets_among(times, link).get(key)
        return max(map(times[link.other].__getitem__, targets)) if targets else UNKNOWN

    def _own_times(self, chain: Chain) -> dict[Key, float]:
        """Return the times that schedules give, and note which instances take theirs from their needs."""
        planner = self._graph.planner
        declared = planner.declared_dates(chain)
        firings: defaultdict[str, dict[Key, float]] = defaultdict(dict)
        triggered: defaultdict[str, set[Key]] = defaultdict(set)

        @cache
        def jobs_for(params: FurtherParams) -> tuple[list[tuple[str, ScheduledDates[object]]], list[str]]:
            plans = planner.job_plans(chain, params)
            return list(_schedules(plans)), [
                str(each.name) for each in plans if each.job and each.job.fires_on_needs
            ]

        times = dict.fromkeys(self._graph.instances[chain], UNKNOWN)
        for key in times:
            schedules, triggers = jobs_for(key[1])
            first = NEVER
            for job, dates in schedules:
                if moment := dates.time_of(*key):
                    firings[job][key] = stamp = moment.timestamp()
                    first = stamp if stamp < first else first
            if first < NEVER:
                times[key] = first
            elif triggers:
                for job in triggers:
                    triggered[job].add(key)
            elif declared and (moment := declared.time_of(*key)):
                times[key] = moment.timestamp()
        self.firings[chain], self._triggered[chain] = dict(firings), dict(triggered)
        return times

    def _triggering_targets(self, link: ChainDependency) -> Mapping[Key, Keys]:
        if link.other is link.chain:
            return {}
        targets = self._graph.matches[link].targets
        return {
            key: targets[key]
            for keys in self._triggered[link.chain].values()
            for key in targets
            if key in keys
        }


def _schedules(plans: Iterable[JobPlan]) -> Iterable[tuple[str, ScheduledDates[object]]]:
    for plan in plans:
        if plan.name and plan.job and plan.job.schedule and isinstance(plan.dates, ScheduledDates):
            yield plan.name, plan.dates
