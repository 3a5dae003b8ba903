"""Say why a condition holds, or which part of it does not."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from chainflow.protocols.states import StepState, StepStatus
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
    Truth,
    facts_of,
)

StatusOf = Callable[[str], StepStatus]
# The last known truth of outside facts. One that is missing is unknown.
Facts = Mapping[OutsideFact, Truth]
_NO_FACTS: Facts = MappingProxyType({})


class ConditionPart(NamedTuple):
    """A part is a single test within a condition, as it was wanted, with the step that it tests."""

    wanted: Condition
    step: str | None


class UnsatisfiedRule(NamedTuple):
    """This rule does not hold because of these parts of its condition."""

    rule: Rule
    parts: list[ConditionPart]


def recorded_facts(rule_set: RuleSet, by_text: Mapping[str, Truth] | None) -> Facts:
    """Return the truth of each fact from a run's record, which names facts by their text."""
    return {fact: (by_text or {}).get(str(fact)) for fact in facts_of(rule_set)}


def evaluate_condition(condition: Condition, status_of: StatusOf, facts: Facts = _NO_FACTS) -> Truth:
    """Return the condition's value in SQL's three-valued logic, where None is unknown."""
    match condition:
        case Constant(value):
            return value
        case OutsideFact():
            return facts.get(condition)
        case Not(operand):
            inner = evaluate_condition(operand, status_of, facts)
            return None if inner is None else not inner
        case And(operands) | Or(operands):
            deciding = isinstance(condition, Or)
            values = {evaluate_condition(operand, status_of, facts) for operand in operands}
            return deciding if deciding in values else None if None in values else not deciding
        case _:
            return condition.holds(status_of(condition.step))


def deciding_parts(
    condition: Condition, status_of: StatusOf, facts: Facts = _NO_FACTS, *, met: bool, wanted: bool = True
) -> list[ConditionPart]:
    """Return the tests that make the condition true (`met`), or that keep it from being true."""
    if (evaluate_condition(condition, status_of, facts) is wanted) is not met:
        return []
    match condition:
        case Not(operand):
            return deciding_parts(operand, status_of, facts, met=met, wanted=not wanted)
        case And(operands) | Or(operands):
            nested = (deciding_parts(each, status_of, facts, met=met, wanted=wanted) for each in operands)
            return [part for parts in nested for part in parts]
        case _:
            step = None if isinstance(condition, Constant | OutsideFact) else condition.step
            return [ConditionPart(condition if wanted else Not(condition), step)]


def unmet_rules(rule_set: RuleSet, status_of: StatusOf, facts: Facts = _NO_FACTS) -> list[UnsatisfiedRule]:
    """Return the rules that would start a step or end the run, if only they held."""
    unmet = (UnsatisfiedRule(rule, unmet_parts(rule, status_of, facts)) for rule in rule_set.rules)
    return [rule for rule in unmet if rule.parts]


def unmet_parts(rule: Rule, status_of: StatusOf, facts: Facts = _NO_FACTS) -> list[ConditionPart]:
    """Return the tests that keep the rule from starting a step or ending the run, if it otherwise would."""
    if isinstance(rule.condition, Otherwise) or not _would_advance(rule, status_of):
        return []
    return deciding_parts(rule.condition, status_of, facts, met=False)


def _would_advance(rule: Rule, status_of: StatusOf) -> bool:
    if isinstance(rule.action, Start):
        return any(status_of(step).state is StepState.NOT_STARTED for step in rule.action.steps)
    return isinstance(rule.action, End)
