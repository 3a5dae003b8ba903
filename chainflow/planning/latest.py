"""Carry deadlines upstream: work out how late each run can be, with every deadline at or below it still met."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from chainflow.needs.components import strong_components
from chainflow.planning.expected import Capacity, ExpectedRun
from chainflow.planning.network import WHOLE_RUN, HoldKind, Network

# Of the steps below a run that share some slots, so many of the most urgent are seen to queue for them.
_MOST_QUEUED = 48


@dataclass(frozen=True)
class LatestTimes:
    """Says how late one run can be. A step of unknown duration is taken to need no time."""

    network: Network
    # By goal, and by the place of each activity.
    ends: Mapping[str, float]
    begins: list[float]
    # When it must start or, if it has, go on.
    start: float
    # A run, at or below this one, whose duration is unknown. The times are then too late by that much.
    unknown: ExpectedRun | None

    def begin_of(self, step: str) -> float:
        """Return when a step must begin. One that no deadline waits for is as urgent as the run's end."""
        return min(self._by_step.get(step, math.inf), self.ends.get(WHOLE_RUN, math.inf))

    @cached_property
    def _by_step(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for activity, begin in zip(self.network.activities, self.begins, strict=True):
            found[activity.step] = min(begin, found.get(activity.step, begin))
        return found


class _Work(NamedTuple):
    """This is an activity that takes a slot."""

    latest_end: float
    seconds: float
    # These two only tell it from others.
    run: int
    place: int


# For a pool or a queue, and its size: the work that comes after some moment, each with how soon after it can begin.
_Demand = dict[tuple[str, str | None, int], dict[_Work, float]]


def latest_times(
    deadlines: Mapping[ExpectedRun, Mapping[str, float]], capacity: Capacity
) -> dict[ExpectedRun, LatestTimes]:
    """Return the latest times of the runs that have these deadlines, and of all that they need."""
    upstream_first = [run for group in strong_components(deadlines, lambda run: run.needs) for run in group]
    found: dict[ExpectedRun, LatestTimes] = {}
    dependents: defaultdict[ExpectedRun, list[ExpectedRun]] = defaultdict(list)
    demands: dict[ExpectedRun, _Demand] = {}
    for run in reversed(upstream_first):
        below, ends = dependents[run], dict(deadlines.get(run, {}))
        if not (below or ends):  # It is in a circle, which no run ever gets out of.
            continue
        demand = _merged([demands[each] for each in below])
        if below:
            # One dependent alone has allowed for the queueing below it already.
            limits = [found[each].start - each.delay for each in below] + [_latest_release(demand)] * bool(
                below[1:]
            )
            ends[WHOLE_RUN] = min(*limits, ends.get(WHOLE_RUN, math.inf))
        unknown = next(filter(None, (found[each].unknown for each in below)), None)
        found[run] = _of_run(run, ends, unknown)
        if run.needs:
            demands[run] = _with_own_work(demand, run, found[run], capacity)
        for needed in run.needs:
            dependents[needed].append(run)
    return found


def _of_run(run: ExpectedRun, ends: Mapping[str, float], unknown: ExpectedRun | None) -> LatestTimes:
    network = run.network
    begins = network.latest_begins(ends)
    start = min(ends.values())
    is_unknown = WHOLE_RUN in ends and WHOLE_RUN not in network.goals
    for activity, begin in zip(network.activities, begins, strict=True):
        start = min(start, begin - activity.delay)
        if activity.hold and activity.hold.kind is HoldKind.UNKNOWN_DURATION and begin < math.inf:
            is_unknown = True
    return LatestTimes(network, ends, begins, start, run if is_unknown else unknown)


def _merged(demands: list[_Demand]) -> _Demand:
    if len(demands) == 1:
        return demands[0]
    merged: _Demand = {}
    for demand in demands:
        for slots, works in demand.items():
            every = merged.setdefault(slots, {})
            every |= {work: lead for work, lead in works.items() if lead > every.get(work, -1)}
    return merged


def _with_own_work(below: _Demand, run: ExpectedRun, latest: LatestTimes, capacity: Capacity) -> _Demand:
    """Return the work that comes after a run's start, given that which comes after its end."""
    network = run.network
    seconds = goal.seconds if (goal := network.goals.get(WHOLE_RUN)) else 0
    demand = {slots: {work: lead + seconds for work, lead in works.items()} for slots, works in below.items()}
    for place, (activity, lead) in enumerate(zip(network.activities, network.earliest_begins(), strict=True)):
        if (use := activity.slot) and latest.begins[place] < math.inf:
            work = _Work(latest.begins[place] + activity.seconds, activity.seconds, id(run), place)
            queue = capacity.queue_of(run, use)
            sizes = (
                ("pool", use.pool, capacity.pools.get(use.pool or "")),
                ("queue", queue, capacity.slots.get(queue)),
            )
            for kind, name, size in sizes:
                if size and size < _MOST_QUEUED:
                    demand.setdefault((kind, name, size), {})[work] = lead
    return {
        slots: dict(sorted(works.items())[:_MOST_QUEUED]) if len(works) > _MOST_QUEUED else works
        for slots, works in demand.items()
    }


def _latest_release(demand: _Demand) -> float:
    """Return the last moment at which all this work can be let go, by packing it backwards into its slots."""
    latest = math.inf
    for (_, _, size), works in demand.items():
        if len(works) > size:
            # Negated, so that the slot which is free until the latest comes first.
            free_until = [-math.inf] * size
            for work in sorted(works, reverse=True):
                begin = min(-free_until[0], work.latest_end) - work.seconds
                heapq.heapreplace(free_until, -begin)
                latest = min(latest, begin - works[work])
    return latest
