"""Project a run forward through its own rules, given a duration for each step and limits on parallel work."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.decide import apply, decide
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import Rule

DEFAULT_MAX_PARALLEL = 8


class ParallelLimits(NamedTuple):
    """The number of steps that may work at once, in the run and in each pool."""

    max_parallel: int = DEFAULT_MAX_PARALLEL
    pools: Mapping[str, int] = {}


class RemainingWork(NamedTuple):
    """The time that a step still needs, and its result. One that never ends by itself takes infinitely long."""

    seconds: float
    status: StepStatus


WorkOf = Callable[[str], RemainingWork]


@dataclass(frozen=True)
class RunPosition:
    """The state of a run from which a projection begins. The default is a run that has not started."""

    statuses: Mapping[str, StepStatus] = field(default_factory=dict)
    working: frozenset[str] = frozenset()
    # The steps that were started but are not at work, each with the seconds until it may begin.
    waiting: Mapping[str, float] = field(default_factory=dict)
    # The value of each fact, by its text.
    facts: Mapping[str, bool | None] = field(default_factory=dict)


@dataclass
class Projection:
    """The projected end of a run and of its steps, in seconds from the position."""

    # None if the run does not succeed.
    end: float | None = None
    last: str | None = None
    begins: dict[str, float] = field(default_factory=dict)
    # In the order in which the steps complete.
    ends: dict[str, float] = field(default_factory=dict)
    # The rule that started each step and, under None, the one that ended the run.
    rules: dict[str | None, Rule] = field(default_factory=dict)
    # For each step that began, the step whose end let it begin, by a rule or by freeing a slot.
    causes: dict[str, str | None] = field(default_factory=dict)

    def path_to(self, step: str | None) -> list[str]:
        path = []
        while step:
            path.append(step)
            step = self.causes.get(step)
        return path[::-1]


def project(chain: Chain, work_of: WorkOf, limits: ParallelLimits, position: RunPosition) -> Projection:
    return _Projector(chain, work_of, limits, position).project()


class _Event(NamedTuple):
    at: float
    order: int
    step: str
    # None for the end of a delay.
    result: StepStatus | None


class _Projector:
    def __init__(self, chain: Chain, work_of: WorkOf, limits: ParallelLimits, position: RunPosition) -> None:
        self._chain, self._work_of, self._limits = chain, work_of, limits
        self._snapshot = Snapshot(chain.rule_set, position.statuses)
        self._projection, self._now = Projection(), 0.0
        self._events: list[_Event] = []
        self._order = count()
        # By pool, so that a full one holds up no other.
        self._queues: dict[str | None, deque[str]] = {}
        self._in_slots: set[str] = set()
        self._load: Counter[str | None] = Counter()
        for fact in self._snapshot.facts:
            self._snapshot.set_fact(fact, bool(position.facts.get(str(fact))))
        for step in sorted(position.working):
            self._begin(step)
        for step, delay in position.waiting.items():
            self._schedule(step, delay, None)

    def project(self) -> Projection:
        projection = self._projection
        while not (decision := decide(self._snapshot)).end:
            apply(decision, self._snapshot)
            for stopping in decision.stops:
                self._schedule(stopping.step, 0, StepStatus.stopped())
            for starting in decision.starts:
                projection.causes[starting.step], projection.rules[starting.step] = (
                    projection.last,
                    starting.rule,
                )
                self._schedule(starting.step, starting.delay.total_seconds(), None)
            if not self._complete_one():
                return projection
        projection.end, projection.rules[None] = None if decision.end.code else self._now, decision.end.rule
        return projection

    def _complete_one(self) -> bool:
        while self._events and self._events[0].at < math.inf:
            at, _, step, result = heapq.heappop(self._events)
            if step in self._projection.ends:
                continue
            self._now = at
            if result:
                self._complete(step, result)
                return True
            self._snapshot[step] = StepStatus(StepState.RUNNING)
            if self._needs_slot(step):
                self._queues.setdefault(self._chain.steps[step].pool, deque()).append(step)
                self._fill_slots(None)
            else:
                self._begin(step)
        return False

    def _complete(self, step: str, result: StepStatus) -> None:
        self._snapshot[step] = result
        self._projection.ends[step], self._projection.last = self._now, step
        if step in self._in_slots:
            self._in_slots.remove(step)
            self._load[self._chain.steps[step].pool] -= 1
            self._fill_slots(step)

    def _fill_slots(self, freed_by: str | None) -> None:
        for pool, queue in self._queues.items():
            size = self._limits.pools.get(pool or "", math.inf)
            while queue and len(self._in_slots) < self._limits.max_parallel and self._load[pool] < size:
                if (step := queue.popleft()) not in self._projection.ends:
                    self._projection.causes[step] = freed_by or self._projection.causes.get(step)
                    self._begin(step)

    def _begin(self, step: str) -> None:
        self._projection.causes.setdefault(step, None)
        self._projection.begins[step] = self._now
        if self._needs_slot(step):
            self._in_slots.add(step)
            self._load[self._chain.steps[step].pool] += 1
        self._schedule(step, *self._work_of(step))

    def _needs_slot(self, step: str) -> bool:
        return self._chain.steps[step].needs_process and step not in self._chain.rule_set.skipped

    def _schedule(self, step: str, seconds: float, result: StepStatus | None) -> None:
        heapq.heappush(self._events, _Event(self._now + seconds, next(self._order), step, result))
