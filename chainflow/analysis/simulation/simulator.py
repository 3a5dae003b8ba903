"""Play a scenario to its end through the real deciding function, and find the scenario that gives a known run."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from typing import NamedTuple

from chainflow.analysis.simulation.replay import (
    Completion,
    DelayOver,
    Event,
    FactChange,
    ImpossibleRun,
    Replay,
)
from chainflow.analysis.simulation.scenario import (
    CompleteStep,
    OrderItem,
    Scenario,
    format_order_item,
    format_scenario,
)
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import COMPLETED, RunState, StepState, StepStatus
from chainflow.rules.decide import Decision
from chainflow.rules.explain import UnsatisfiedRule, unmet_rules
from chainflow.rules.syntax import OutsideFact, Rule, RuleSet, facts_of

# Up to this length, each item of an order is tested for whether it is needed.
_SHORT_ORDER = 24
_STALLED = StepStatus(StepState.STALLED)
# Whether a step can wait, when it is due, its serial number, and its name.
_QueueEntry = tuple[bool, timedelta, int, str]


class SimulatedEvent(NamedTuple):
    """This pairs an event (None for the start of the run) with what the rules then decided."""

    event: Event | None
    decision: Decision


@dataclass(frozen=True)
class SimulatedRun:
    """This is the result of a simulation. A run that is left polling is RUNNING; `unmet` says why it did not end."""

    state: RunState
    error_code: int | None
    ended_by: Rule | None
    steps: Mapping[str, StepStatus]
    # The steps that started, in that order; and those of them that END then cut off.
    started: tuple[str, ...]
    cut_off: tuple[str, ...]
    # The facts as they stood when the run began.
    facts: Mapping[OutsideFact, bool]
    timeline: tuple[SimulatedEvent, ...]
    unmet: tuple[UnsatisfiedRule, ...]


def simulate(rule_set: RuleSet, scenario: Scenario) -> SimulatedRun:
    """Play the scenario. Steps that its order leaves out complete as they started. Raises BadInput."""
    simulator = _Simulator(rule_set, scenario)
    snapshot, decision = simulator.run.snapshot, simulator.run.decision
    steps = {step: snapshot[step] for step in rule_set.steps}
    started = tuple(simulator.run.started_by)
    facts, timeline = simulator.facts, tuple(simulator.timeline)
    if end := decision.end:
        cut_off = tuple(step for step in started if steps[step].state not in COMPLETED)
        steps |= dict.fromkeys(cut_off, StepStatus.stopped())
        state = RunState.FAILED if end.code else RunState.SUCCEEDED
        return SimulatedRun(state, *end, steps, started, cut_off, facts, timeline, ())
    state = RunState.CHAIN_STALLED if decision.stalled else RunState.RUNNING
    unmet = tuple(unmet_rules(rule_set, snapshot.__getitem__, snapshot.facts))
    return SimulatedRun(state, None, None, steps, started, (), facts, timeline, unmet)


def simulate_arguments(run: Replay) -> list[str]:
    """Return the fewest arguments with which `chainflow simulate` plays this run."""
    rule_set = run.snapshot.rule_set
    outcomes = {
        step: status for step, status in run.trace if status not in (_STALLED, _default_outcome(step, run))
    }
    stalls = [step for step, status in run.trace if status == _STALLED]
    # The command works out a fact about parameters from their defaults, unless it is told.
    facts = {fact: truth for fact, truth in run.initial_facts.items() if truth or reads_only_params(fact)}
    order = [CompleteStep(event.step) if isinstance(event, Completion) else event for event in run.events]
    scenario = Scenario(outcomes, stalls, facts)
    return list(format_scenario(replace(scenario, order=_shortest_order(order, scenario, run)), rule_set))


def reads_only_params(fact: OutsideFact) -> bool:
    return not fact.is_polled and not fact.steps


def _shortest_order(order: list[OrderItem], scenario: Scenario, run: Replay) -> list[OrderItem]:
    def played(items: list[OrderItem]) -> Replay | None:
        try:
            return _Simulator(run.snapshot.rule_set, replace(scenario, order=items)).run
        except BadInput:
            return None

    def is_enough(items: list[OrderItem]) -> bool:
        return (other := played(items)) is not None and other.events[: len(run.events)] == run.events

    if (plain := played([])) and plain.events[: len(run.events)] == run.events:
        return []
    # Nobody can read a long order, and it is beside the point if the usual one comes to the same end.
    ends_alike = plain and set(plain.events) == set(run.events) and plain.decision == run.decision
    if len(order) > _SHORT_ORDER and ends_alike:
        return []
    order = order[: bisect_left(range(len(order)), True, key=lambda length: is_enough(order[:length]))]
    for index in reversed(range(len(order) if len(order) <= _SHORT_ORDER else 0)):
        if is_enough(shorter := order[:index] + order[index + 1 :]):
            order = shorter
    return order


def _default_outcome(step: str, run: Replay) -> StepStatus:
    is_stopped = step in run.told_to_stop_by and step not in run.snapshot.rule_set.skipped
    return StepStatus.stopped() if is_stopped else StepStatus.succeeded()


class _Simulator:
    """A simulator plays the whole scenario when it is made."""

    def __init__(self, rule_set: RuleSet, scenario: Scenario) -> None:
        self._scenario = scenario
        self.facts = {fact: scenario.facts.get(fact, False) for fact in facts_of(rule_set)}
        self.run = Replay(rule_set, facts=self.facts)
        self.timeline: list[SimulatedEvent] = []
        self._queue = _StepQueue()
        # Listed steps that had not started when their turn came. That is fine if they never do.
        self._unstarted: list[str] = []
        self._record(None, self.run.decision)
        self._awaited = Counter(
            item.step for item in scenario.order if isinstance(item, CompleteStep | DelayOver)
        )
        for item in scenario.order:
            self._play_item(item)
        while not self.run.decision.end and (step := next(iter(self._queue), None)):
            self._complete(step)
        if late := next((step for step in self._unstarted if step in self.run.started_by), None):
            raise BadInput(
                f"the order cannot happen: '{late}' starts only after a step that is listed behind it."
            )

    def _play_item(self, item: OrderItem) -> None:
        if isinstance(item, CompleteStep | DelayOver):
            self._advance_to(item.step)
            self._awaited[item.step] -= 1
            if item.step not in self.run.started_by:
                self._unstarted.append(item.step)
                return
        if self.run.decision.end:
            return
        try:
            if isinstance(item, CompleteStep):
                self._complete(item.step)
            else:
                self._play(item)
        except ImpossibleRun as error:
            raise BadInput(
                f"the order fails at {format_order_item(item, list(self.facts))}: {error}"
            ) from None

    def _advance_to(self, step: str) -> None:
        """Complete steps that the order does not list, until this one is active."""
        while step not in self._queue and self.run.snapshot[step].state not in COMPLETED:
            other = next((other for other in self._queue if not self._awaited[other]), None)
            if other is None or self.run.decision.end:
                return
            self._complete(other)

    def _complete(self, step: str) -> None:
        self._queue.take(step)
        snapshot, is_told_to_stop = self.run.snapshot, step in self.run.told_to_stop_by
        if step in self._scenario.stalls and step in snapshot.active:
            self._play(Completion(step, _STALLED))
            if is_told_to_stop:
                self._queue.add(step, at_once=True)
            return
        self._play(Completion(step, self._scenario.outcomes.get(step) or _default_outcome(step, self.run)))

    def _play(self, event: Event) -> None:
        self.run.play(event)
        self._record(event, Decision() if isinstance(event, DelayOver | FactChange) else self.run.decision)

    def _record(self, event: Event | None, decision: Decision) -> None:
        self.timeline.append(SimulatedEvent(event, decision))
        for start in decision.starts:
            self._queue.add(start.step, start.delay, at_once=start.step in self.run.snapshot.rule_set.skipped)
        for stop in decision.stops:
            self._queue.add(stop.step, at_once=True)


class _StepQueue:
    """This keeps the active steps in their default order. Work takes no time here, so a delay outlasts any work."""

    def __init__(self) -> None:
        self._now = timedelta()
        self._serials = count()
        self._entries: dict[str, _QueueEntry] = {}
        self._sorted: list[_QueueEntry] = []

    def __contains__(self, step: str) -> bool:
        return step in self._entries

    def __iter__(self) -> Iterator[str]:
        return (entry[-1] for entry in self._sorted)

    def add(self, step: str, delay: timedelta = timedelta(), *, at_once: bool = False) -> None:
        self._remove(step)
        self._entries[step] = (not at_once, self._now + delay, next(self._serials), step)
        insort(self._sorted, self._entries[step])

    def take(self, step: str) -> None:
        if entry := self._remove(step):
            self._now = max(self._now, entry[1])

    def _remove(self, step: str) -> _QueueEntry | None:
        if entry := self._entries.pop(step, None):
            del self._sorted[bisect_left(self._sorted, entry)]
        return entry
