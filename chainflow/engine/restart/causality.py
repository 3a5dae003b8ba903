"""Work out which steps of a finished run were started because of which."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import (
    And,
    Condition,
    Constant,
    Not,
    Or,
    Otherwise,
    OutsideFact,
    RuleSet,
    Start,
    outside_facts,
    step_tests,
)

# A rule, and how many steps had completed when it fired.
_RuleActivation = tuple[int, int | None]
_UNFINISHED = [StepStatus(state) for state in StepState if state not in COMPLETED]


class CausalityGraph:
    """Links steps by way of the rules that they set off, so that a join of n steps that starts m more costs n + m."""

    def __init__(
        self,
        rule_set: RuleSet,
        results: Mapping[str, tuple[int, StepStatus]],
        started_after: Mapping[str, int | None],
    ) -> None:
        """`results` gives each result's place in the order, and `started_after` how many came before each start."""
        self._results = results
        self._conditions: dict[int, Condition] = {}
        starters: defaultdict[str, list[int]] = defaultdict(list)
        for index, rule in enumerate(rule_set.rules):
            if isinstance(rule.action, Start) and not isinstance(rule.condition, Otherwise):
                self._conditions[index] = rule.condition
                for step in rule.action.steps:
                    starters[step].append(index)
        self._causes: dict[_RuleActivation, set[str] | None] = {}
        self._started: defaultdict[_RuleActivation, list[str]] = defaultdict(list)
        for step, moment in started_after.items():
            fired = [(rule, moment) for rule in starters[step] if self._causes_of((rule, moment)) is not None]
            # Where an operator has rewritten the past, any step that its rules mention may have been the cause.
            for activation in fired or [(rule, None) for rule in starters[step]]:
                self._started[activation].append(step)
        self._activations: defaultdict[str, list[_RuleActivation]] = defaultdict(list)
        for activation in self._started:
            for step in self._causes_of(activation) or ():
                self._activations[step].append(activation)

    def started_by(self, step: str) -> list[str]:
        return [effect for activation in self._activations[step] for effect in self._started[activation]]

    def started_unless_succeeded(self, step: str) -> list[str]:
        """Return the steps that it started, and that its success would not have started."""
        return [
            effect
            for activation in self._activations[step]
            if activation[1] is not None
            and self._causes_with(activation, {step: StepStatus.succeeded()}) is None
            for effect in self._started[activation]
        ]

    def consequences(self, steps: Iterable[str]) -> dict[str, str]:
        """Return everything that followed from these steps, each with the one of them that it goes back to."""
        found: dict[str, str] = {}
        frontier, seen = [(step, step) for step in steps], set()
        for step, origin in frontier:
            for activation in self._activations[step]:
                if activation not in seen:
                    seen.add(activation)
                    new = [s for s in self._started[activation] if s not in found and s != origin]
                    found |= dict.fromkeys(new, origin)
                    frontier += [(effect, origin) for effect in new]
        return found

    def _causes_of(self, activation: _RuleActivation) -> set[str] | None:
        if activation not in self._causes:
            self._causes[activation] = self._causes_with(activation, {})
        return self._causes[activation]

    def _causes_with(self, activation: _RuleActivation, instead: Mapping[str, StepStatus]) -> set[str] | None:
        condition, moment = self._conditions[activation[0]], activation[1]
        if moment is None:
            read = {step for fact in outside_facts(condition) for step in fact.steps}
            return read | {test.step for test in step_tests(condition)}

        def result_then(step: str) -> StepStatus | None:
            order, status = self._results.get(step, (moment + 1, None))
            return instead.get(step, status) if order <= moment else None

        return _causes(condition, True, result_then)


def _causes(
    condition: Condition, wanted: bool, result: Callable[[str], StepStatus | None]
) -> set[str] | None:
    """Return the completed steps that gave the condition its wanted value, or None if it cannot have had it."""
    match condition:
        case Constant(value):
            return set() if value is wanted else None
        case OutsideFact():
            return {step for step in condition.steps if result(step)}
        case Not(operand):
            return _causes(operand, not wanted, result)
        case And(operands) | Or(operands):
            each = [_causes(operand, wanted, result) for operand in operands]
            enough = any if isinstance(condition, Or) is wanted else all
            return set().union(*filter(None, each)) if enough(e is not None for e in each) else None
    if status := result(condition.step):
        return {condition.step} if condition.holds(status) is wanted else None
    return set() if any(condition.holds(status) is wanted for status in _UNFINISHED) else None
