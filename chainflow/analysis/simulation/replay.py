"""Play a run through the real deciding function, without running anything."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.decide import Decision, apply, decide
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import OutsideFact, Rule, RuleSet


class Completion(NamedTuple):
    """An active step gets its result, and an evaluation follows. A nested chain's result may be STALLED."""

    step: str
    status: StepStatus


class DelayOver(NamedTuple):
    """A SCHEDULED step turns RUNNING. No evaluation follows, but later ones can see it."""

    step: str


class FactChange(NamedTuple):
    """An outside fact takes a value. No evaluation follows, but later ones can see it."""

    fact: OutsideFact
    truth: bool


@dataclass(frozen=True)
class Poll:
    """The evaluation interval is over, and an evaluation follows."""


Event = Completion | DelayOver | FactChange | Poll


class ImpossibleRun(Exception):
    """An event cannot happen at this point of the run."""


class Replay:
    """A replay is a run so far, played event by event. `decision` is what its latest evaluation decided.

    `facts` are the outside facts at the start of the run. One that is not given is unknown.
    """

    def __init__(
        self, rule_set: RuleSet, events: Iterable[Event] = (), facts: Mapping[OutsideFact, bool] | None = None
    ) -> None:
        self.snapshot = Snapshot(rule_set)
        self.initial_facts = dict(facts or {})
        for fact, truth in self.initial_facts.items():
            self.snapshot.set_fact(fact, truth)
        self.events: list[Event] = []
        self.started_by: dict[str, Rule] = {}
        self.told_to_stop_by: dict[str, Rule] = {}
        # The START and STOP rules that held at an evaluation at which no END did.
        self.fired_rules: set[Rule] = set()
        self.decision = self._evaluate()
        for event in events:
            self.play(event)

    def play(self, event: Event) -> None:
        """Apply one event. Raises ImpossibleRun if it cannot happen now."""
        if self.decision.end:
            what = f"'{event.step}'" if isinstance(event, Completion | DelayOver) else "anything"
            raise ImpossibleRun(f"the run has ended before {what} can go on.")
        match event:
            case Completion(step, status):
                is_stalled_and_stopped = (
                    self.snapshot[step].state is StepState.STALLED and step in self.told_to_stop_by
                )
                if step not in self.snapshot.active and not is_stalled_and_stopped:
                    raise ImpossibleRun(f"'{step}' is {self.snapshot[step].state}, so it cannot complete.")
                self.snapshot[step] = status
                self.decision = self._evaluate()
            case DelayOver(step):
                if (state := self.snapshot[step].state) is not StepState.SCHEDULED:
                    raise ImpossibleRun(f"'{step}' is {state}, so it has no delay to wait out.")
                self.snapshot[step] = StepStatus(StepState.RUNNING)
            case FactChange(fact, truth):
                self.snapshot.set_fact(fact, truth)
            case Poll():
                if self.decision.stalled or not self.snapshot.rule_set.polls:
                    raise ImpossibleRun("the run does not poll, so no interval brings an evaluation.")
                self.decision = self._evaluate()
        self.events.append(event)

    def play_while_running(self, events: Iterable[Event]) -> "Replay":
        """Play the events for as long as the run goes on."""
        for event in events:
            if self.is_over:
                break
            self.play(event)
        return self

    def play_to_end(
        self,
        result_of: Callable[[str], StepStatus] = lambda _: StepStatus.succeeded(),
        except_step: str | None = None,
    ) -> "Replay":
        """Complete the steps in the order in which they start, until the run ends or only `except_step` is left."""
        active = deque(self.snapshot.in_file_order(self.snapshot.active))
        while active and not self.decision.end:
            if (step := active.popleft()) != except_step:
                self.play(Completion(step, result_of(step)))
                active.extend(starting.step for starting in self.decision.starts)
        return self

    def rules_firing_if(self, step: str, status: StepStatus) -> set[Rule]:
        """Return the rules that would fire if this active step completed so. The run stays as it is."""
        snapshot = self.snapshot
        before, snapshot[step] = snapshot[step], status
        firing = set(snapshot.true_ends or snapshot.newly_true)
        snapshot[step] = before
        return firing

    @property
    def is_over(self) -> bool:
        return self.decision.stalled or self.decision.end is not None

    @property
    def has_succeeded(self) -> bool:
        return self.decision.end is not None and self.decision.end.code == 0

    @property
    def trace(self) -> tuple[Completion, ...]:
        return tuple(event for event in self.events if isinstance(event, Completion))

    @property
    def stopped_from_outside(self) -> list[str]:
        """Return the steps that were stopped although no rule asked for it: by an operator or a crash."""
        return [
            step
            for step, status in self.trace
            if status.state is StepState.STOPPED and step not in self.told_to_stop_by
        ]

    def _evaluate(self) -> Decision:
        decision = decide(self.snapshot)
        if not self.snapshot.true_ends:
            self.fired_rules |= self.snapshot.newly_true
        self.snapshot.newly_true.clear()
        if decision.starts or decision.stops:
            apply(decision, self.snapshot)
            self.started_by.update((starting.step, starting.rule) for starting in decision.starts)
            self.told_to_stop_by.update(decision.stops)
        return decision
