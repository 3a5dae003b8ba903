"""Work out which steps of a chain must not begin until an approval has passed.

Here a `chain` step counts as an approval if there is one anywhere inside it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from chainflow.definitions.properties import NeverStartUnless, Property
from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import (
    And,
    CodeCompare,
    CodeIn,
    Condition,
    Constant,
    Not,
    Or,
    Otherwise,
    OutsideFact,
    Rule,
    RuleSet,
    Start,
    StepTest,
    step_tests,
)


class ApprovalGuards:
    """A step is guarded if no rule could start it without an approval, or if a `never_start` property forbids that."""

    def __init__(self, rule_set: RuleSet, approvals: Collection[str], properties: Iterable[Property]) -> None:
        self._approvals = frozenset(approvals)
        self._in_order = tuple(approvals)
        self._starts = {rule: rule.action.steps for rule in rule_set.rules if isinstance(rule.action, Start)}
        self._rules_testing: defaultdict[str, set[Rule]] = defaultdict(set)
        for rule in self._starts:
            for test in step_tests(rule.condition):
                self._rules_testing[test.step].add(rule)
        self._steps = frozenset(rule_set.steps)
        self._claims = [claim for claim in properties if isinstance(claim, NeverStartUnless)]
        self._ever_started = self._startable(frozenset())
        self._held_back: dict[frozenset[str], frozenset[str]] = {}

    def held_back(self, passed: Iterable[str] = ()) -> frozenset[str]:
        """Return the steps that must not begin while only these approvals have passed."""
        unpassed = self._approvals.difference(passed)
        if unpassed not in self._held_back:
            by_rules = self._ever_started - self._startable(unpassed)
            self._held_back[unpassed] = by_rules | self._forbidden(unpassed)
        return self._held_back[unpassed]

    def awaited_by(self, step: str, passed: Collection[str] = ()) -> str | None:
        """Return an approval for lack of which the step must not begin, or None if it may."""
        if step not in self.held_back(passed):
            return None
        unpassed = [name for name in self._in_order if name not in passed and name != step]
        needed = (name for name in unpassed if step in self.behind(name))
        return next(needed, unpassed[0] if unpassed else step)

    def behind(self, approval: str) -> frozenset[str]:
        """Return the steps that must wait for this approval, even if all others have passed."""
        return self.held_back(self._approvals - {approval})

    def released_by(self, approval: str) -> frozenset[str]:
        """Return the steps that an approval is for: those that a property names, or else the first behind it."""
        first = (step for rule in self._rules_testing[approval] for step in self._starts[rule])
        return self.named_for(approval) or self.behind(approval).intersection(first)

    def leading_to(self, approval: str) -> set[str]:
        """Return the steps that the rules look at on their way to an approval."""
        found, new = {approval}, {approval}
        while new:
            rules = (rule for rule, steps in self._starts.items() if not new.isdisjoint(steps))
            new = {test.step for rule in rules for test in step_tests(rule.condition)} - found
            found |= new
        return found - {approval} - self.behind(approval)

    def named_for(self, approval: str) -> frozenset[str]:
        """Return the steps that a `never_start` property puts behind this approval."""
        return frozenset(
            claim.step
            for claim in self._claims
            if any(test.step == approval for test in step_tests(claim.guard))
            and not _may_be(claim.guard, True, self._steps, self._approvals)
        )

    def _forbidden(self, unpassed: frozenset[str]) -> frozenset[str]:
        return frozenset(
            claim.step
            for claim in self._claims
            if _may_be(claim.guard, True, self._steps, frozenset())
            and not _may_be(claim.guard, True, self._steps, unpassed)
        )

    def _startable(self, unpassed: frozenset[str]) -> frozenset[str]:
        """Return the steps that the rules could start in some run in which none of these approvals passes."""
        started: set[str] = set()
        forbidden, to_try = self._forbidden(unpassed), set(self._starts)
        while to_try:
            fired = (rule for rule in to_try if _may_be(rule.condition, True, started, unpassed))
            new = {step for rule in fired for step in self._starts[rule]} - started - forbidden
            started |= new
            to_try = {rule for step in new for rule in self._rules_testing[step]}
        return frozenset(started)


def _may_be(
    condition: Condition | Otherwise, wanted: bool, started: Collection[str], unpassed: Collection[str]
) -> bool:
    """Tell whether the condition can have this value, if only these steps start and those approvals never pass."""
    match condition:
        case Constant(value):
            return value is wanted
        case OutsideFact() | Otherwise():
            return True
        case Not(operand):
            return _may_be(operand, not wanted, started, unpassed)
        case And(operands) | Or(operands):
            enough = any if isinstance(condition, Or) is wanted else all
            return enough(_may_be(operand, wanted, started, unpassed) for operand in operands)
    if condition.step not in started:
        return condition.holds(StepStatus()) is wanted
    if condition.step in unpassed:
        return any(condition.holds(status) is wanted for status in _all_but_success(condition))
    return True


def _all_but_success(test: StepTest) -> Iterator[StepStatus]:
    """Yield a status for each way short of success that the test can tell apart."""
    yield from (StepStatus(state) for state in StepState if state not in COMPLETED)
    yield StepStatus.stopped()
    named = test.codes if isinstance(test, CodeIn) else (test.code,) if isinstance(test, CodeCompare) else ()
    codes = {1, *(code + offset for code in named for offset in (-1, 0, 1))}
    yield from (StepStatus.failed(code) for code in codes if code > 0)
