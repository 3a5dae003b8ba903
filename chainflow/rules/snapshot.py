"""Track the steps of one run, and which rules are true of them.

Conditions are kept as a network of counting gates. When a step changes, only the gates above its tests
are touched, so a completion costs the same in a chain of ten steps and in a join of ten thousand.
"""

from collections import defaultdict
from collections.abc import Mapping

from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import (
    And,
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
    StepTest,
    Stop,
    Truth,
    outside_facts,
)

_NOT_STARTED = StepStatus()


class _Gate:
    """A gate is an AND or an OR, possibly negated, that counts its inputs instead of reading them again."""

    __slots__ = ("controlling", "inputs", "negated", "output")

    def __init__(self, output: "_Gate | Rule", *, controlling: bool, negated: bool = False) -> None:
        self.output = output
        self.controlling = controlling  # One input with this value settles it: True for OR, False for AND.
        self.negated = negated
        self.inputs: dict[Truth, int] = {True: 0, False: 0, None: 0}

    @property
    def value(self) -> Truth:
        if self.inputs[self.controlling]:
            return self.controlling != self.negated
        return None if self.inputs[None] else self.controlling == self.negated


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
        self._tests: defaultdict[str, list[tuple[StepTest, _Gate]]] = defaultdict(list)
        self._fact_gates: defaultdict[OutsideFact, list[_Gate]] = defaultdict(list)
        for rule in rule_set.rules:
            if not isinstance(rule.condition, Otherwise):
                root = _Gate(rule, controlling=True)
                self._wire(rule.condition, root)
                if self.facts and any(fact.is_polled for fact in outside_facts(rule.condition)):
                    self.polled_rules.append(rule)
                if root.value:
                    self._rule_changed(rule, True)
        for step, status in (statuses or {}).items():
            self[step] = status

    def __getitem__(self, step: str) -> StepStatus:
        return self._statuses[step]

    def __setitem__(self, step: str, status: StepStatus) -> None:
        before, self._statuses[step] = self._statuses[step], status
        for test, gate in self._tests.get(step, ()):
            self._propagate(gate, test.holds(before), test.holds(status))
        _set_membership(self.active, step, status.state in ACTIVE)
        _set_membership(self.paused, step, status.state is StepState.PAUSED)
        if status.state in COMPLETED:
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

    def _wire(self, condition: Condition, output: _Gate) -> None:
        match condition:
            case Constant(value):
                output.inputs[value] += 1
            case OutsideFact():
                self.facts[condition] = None
                self._fact_gates[condition].append(output)
                output.inputs[None] += 1
            case Not() | And() | Or():
                negated = isinstance(condition, Not)
                gate = _Gate(output, controlling=isinstance(condition, Or), negated=negated)
                for operand in (condition.operand,) if isinstance(condition, Not) else condition.operands:
                    self._wire(operand, gate)
                output.inputs[gate.value] += 1
            case _:
                self._tests[condition.step].append((condition, output))
                output.inputs[condition.holds(_NOT_STARTED)] += 1

    def _propagate(self, target: _Gate | Rule, before: Truth, after: Truth) -> None:
        while before is not after:
            if isinstance(target, Rule):
                if before or after:
                    self._rule_changed(target, bool(after))
                return
            was = target.value
            target.inputs[before] -= 1
            target.inputs[after] += 1
            before, after = was, target.value
            target = target.output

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
