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
from chainflow.rules.decide import Decision, apply, decide, end_code
from chainflow.rules.explain import evaluate_condition
from chainflow.rules.polling import could_hold
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import End, Otherwise, OutsideFact, Rule, Stop, literals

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
    # The facts whose value is only what they are expected to become.
    awaited_facts: frozenset[str] = frozenset()
    has_started: bool = False


class ProjectedRule(NamedTuple):
    """This is a rule, as it fired in a projection."""

    rule: Rule
    # How many steps had ended by then, and the last of them.
    ended: int
    last: str | None
    # It had to wait for a polled fact.
    is_polled: bool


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
    started_by: dict[str, ProjectedRule] = field(default_factory=dict)
    stopped_by: dict[str, ProjectedRule] = field(default_factory=dict)
    ended_by: ProjectedRule | None = None
    # How far it got, whether or not the run succeeds.
    until: float = 0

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
        self._known_facts = {
            fact: None if str(fact) in position.awaited_facts else truth
            for fact, truth in self._snapshot.facts.items()
        }
        self._polled_rules = set(self._snapshot.polled_rules) if chain.rule_set.polls else set()
        self._tried: set[Rule] = set()
        for step in sorted(position.working):
            self._begin(step)
        for step, delay in position.waiting.items():
            self._schedule(step, delay, None)

    def project(self) -> Projection:
        projection = self._projection
        while not (decision := decide(self._snapshot)).end:
            if decision.polling and self._end_a_poll():
                continue
            self._record(decision)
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
        projection.ended_by = self._cause(decision.end.rule)
        return projection

    def _record(self, decision: Decision) -> None:
        rules = {each.rule for each in decision.starts} | {each.rule for each in decision.stops}
        causes = {rule: self._cause(rule) for rule in rules}
        self._projection.started_by |= {each.step: causes[each.rule] for each in decision.starts}
        self._projection.stopped_by |= {each.step: causes[each.rule] for each in decision.stops}

    def _cause(self, rule: Rule) -> ProjectedRule:
        is_polled = (
            rule in self._polled_rules
            and not isinstance(rule.condition, Otherwise)
            and not evaluate_condition(rule.condition, self._snapshot.__getitem__, self._known_facts)
        )
        return ProjectedRule(rule, len(self._projection.ends), self._projection.last, is_polled)

    def _end_a_poll(self) -> bool:
        """Let the facts come true for the first polling rule that leads on. Return whether there is one."""
        snapshot = self._snapshot
        for rule in snapshot.polled_rules:
            action, condition = rule.action, rule.condition
            gives_up = isinstance(action, Stop) or (isinstance(action, End) and end_code(action, snapshot))
            if gives_up or rule in self._tried or isinstance(condition, Otherwise):
                continue
            if snapshot.would_act(rule) and could_hold(condition, snapshot):
                self._tried.add(rule)
                for fact, wanted in literals(condition):
                    if isinstance(fact, OutsideFact) and fact.is_polled:
                        snapshot.set_fact(fact, wanted)
                return True
        return False

    def _complete_one(self) -> bool:
        while self._events and self._events[0].at < math.inf:
            at, _, step, result = heapq.heappop(self._events)
            if step in self._projection.ends:
                continue
            self._now = self._projection.until = at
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
