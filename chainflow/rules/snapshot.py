"""Track the steps of one run, and which rules are true of them.

Conditions are kept as a network of counting gates. When a step changes, only the gates above its tests
are touched, so a completion costs the same in a chain of ten steps and in a join of ten thousand.
"""

from collections import defaultdict
from collections.abc import Mapping

from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import (
    Condition,
    Constant,
    End,
    Not,
    Or,
    Otherwise,
    OutsideFact,
    Rule,
    RuleSet,
    Start,
    StateIn,
    StepTest,
    Stop,
    Truth,
    outside_facts,
)

_NOT_STARTED = StepStatus()


class _Gate:
    """A gate is an AND or an OR, possibly negated, that counts its inputs instead of reading them again."""

    __slots__ = ("controlling", "inputs", "negated", "output", "value")

    def __init__(self, output: "_Output", *, controlling: bool, negated: bool) -> None:
        self.output = output
        self.controlling = controlling  # One input with this value settles it: True for OR, False for AND.
        self.negated = negated
        self.inputs: dict[Truth, int] = {True: 0, False: 0, None: 0}
        self.value: Truth = None

    def update(self) -> Truth:
        """Work out the value again, after `inputs` has changed."""
        if self.inputs[self.controlling]:
            self.value = self.controlling != self.negated
        else:
            self.value = None if self.inputs[None] else self.controlling == self.negated
        return self.value


_Output = _Gate | Rule


class Snapshot:
    """A snapshot holds each step's status. Setting one updates the sets that `decide` reads."""

    def __init__(self, rule_set: RuleSet, statuses: Mapping[str, StepStatus] | None = None) -> None:
        self.rule_set = rule_set
        self.order = {rule: index for index, rule in enumerate(rule_set.rules)}
        self.otherwise = [rule for rule in rule_set.rules if isinstance(rule.condition, Otherwise)]
        self.active: set[str] = set()
        self.paused: set[str] = set()
        # Every outside fact of the rules, in file order, with its last known truth.
        self.facts: dict[OutsideFact, Truth] = {}
        self.polled_rules: list[Rule] = []
        self.true_ends: set[Rule] = set()
        # The START and STOP rules that have come to hold, and still do, since this was last emptied.
        self.newly_true: set[Rule] = set()
        self.true_starts: defaultdict[str, set[Rule]] = defaultdict(set)
        self.true_stops: defaultdict[str, set[Rule]] = defaultdict(set)
        # The steps on which a true rule would have an effect now.
        self.startable: set[str] = set()
        self.stoppable: set[str] = set()
        self._stopping: set[str] = set()
        self._statuses = dict.fromkeys(rule_set.steps, _NOT_STARTED)
        self._positions = {step: index for index, step in enumerate(rule_set.steps)}
        # Most tests are of a state. These are kept as their sets of states, which spares two calls for each.
        self._state_tests: defaultdict[str, list[tuple[frozenset[StepState], _Output]]] = defaultdict(list)
        self._other_tests: defaultdict[str, list[tuple[StepTest, _Output]]] = defaultdict(list)
        self._fact_gates: defaultdict[OutsideFact, list[_Output]] = defaultdict(list)
        for rule in rule_set.rules:
            if not isinstance(rule.condition, Otherwise):
                if self._wire(rule.condition, rule):
                    self._rule_changed(rule, True)
                if self.facts and any(fact.is_polled for fact in outside_facts(rule.condition)):
                    self.polled_rules.append(rule)
        for step, status in (statuses or {}).items():
            self[step] = status

    def __getitem__(self, step: str) -> StepStatus:
        return self._statuses[step]

    def __setitem__(self, step: str, status: StepStatus) -> None:
        before, self._statuses[step] = self._statuses[step], status
        if status == before and status.state not in COMPLETED:
            return
        was, state = before.state, status.state
        for states, output in self._state_tests.get(step, ()):
            if (held := was in states) is not (state in states):
                self._propagate(output, held, not held)
        for test, output in self._other_tests.get(step, ()):
            self._propagate(output, test.holds(before), test.holds(status))
        _set_membership(self.active, step, state in ACTIVE)
        _set_membership(self.paused, step, state is StepState.PAUSED)
        if state in COMPLETED:
            self._stopping.discard(step)
        self._index_step(step)

    def set_fact(self, fact: OutsideFact, truth: Truth) -> None:
        before, self.facts[fact] = self.facts[fact], truth
        for gate in self._fact_gates[fact]:
            self._propagate(gate, before, truth)

    def would_act(self, rule: Rule) -> bool:
        """Return whether the rule would have an effect now, if it were true."""
        match rule.action:
            case Start(steps):
                return any(self._statuses[step].state is StepState.NOT_STARTED for step in steps)
            case Stop(steps):
                return any(map(self._can_be_stopped, steps))
        return True

    def mark_stopping(self, step: str) -> None:
        """Note that a stop is under way, so that a STOP rule that stays true does not ask again."""
        self._stopping.add(step)
        self._index_step(step)

    def in_file_order(self, steps: set[str]) -> list[str]:
        return sorted(steps, key=self._positions.__getitem__)

    def _wire(self, condition: Condition, output: _Output) -> Truth:
        """Connect the condition to what reads it, and return its value before any step has started."""
        if isinstance(condition, StateIn):
            self._state_tests[condition.step].append((condition.states, output))
            return _NOT_STARTED.state in condition.states
        if isinstance(condition, StepTest):
            self._other_tests[condition.step].append((condition, output))
            return condition.holds(_NOT_STARTED)
        if isinstance(condition, Constant):
            return condition.value
        if isinstance(condition, OutsideFact):
            self.facts[condition] = None
            self._fact_gates[condition].append(output)
            return None
        gate = _Gate(output, controlling=isinstance(condition, Or), negated=isinstance(condition, Not))
        for operand in (condition.operand,) if isinstance(condition, Not) else condition.operands:
            gate.inputs[self._wire(operand, gate)] += 1
        return gate.update()

    def _propagate(self, target: _Output, before: Truth, after: Truth) -> None:
        while before is not after:
            if isinstance(target, Rule):
                if before or after:
                    self._rule_changed(target, bool(after))
                return
            target.inputs[before] -= 1
            target.inputs[after] += 1
            before, after, target = target.value, target.update(), target.output

    def _rule_changed(self, rule: Rule, holds: bool) -> None:
        match rule.action:
            case End():
                (self.true_ends.add if holds else self.true_ends.discard)(rule)
            case Start(steps) | Stop(steps):
                (self.newly_true.add if holds else self.newly_true.discard)(rule)
                index = self.true_starts if isinstance(rule.action, Start) else self.true_stops
                for step in steps:
                    (index[step].add if holds else index[step].discard)(rule)
                    self._index_step(step)

    def _index_step(self, step: str) -> None:
        unstarted = self._statuses[step].state is StepState.NOT_STARTED
        _set_membership(self.startable, step, unstarted and bool(self.true_starts.get(step)))
        _set_membership(self.stoppable, step, bool(self.true_stops.get(step)) and self._can_be_stopped(step))

    def _can_be_stopped(self, step: str) -> bool:
        state = self._statuses[step].state
        return state is not StepState.NOT_STARTED and state not in COMPLETED and step not in self._stopping


def _set_membership(group: set[str], step: str, belongs: bool) -> None:
    if belongs:
        group.add(step)
    elif step in group:
        group.remove(step)
        if not group:
            # An emptied set keeps its table, and every later decision would pay to scan it.
            group.clear()
