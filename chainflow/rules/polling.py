"""Decide whether polling is worthwhile: whether a query or the clock can still make a condition true."""

from collections.abc import Iterator, Mapping
from itertools import product

from chainflow.rules.explain import evaluate_condition
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, literals

# A fact that a rule needs both true and false is tried each way. Any beyond these are taken to suit both places.
_MAX_TRIED = 10


def could_hold(condition: Condition, snapshot: Snapshot) -> bool:
    """Return whether some values of the polled facts make the condition true, with all else as it is."""
    return any(evaluate_condition(c, snapshot.__getitem__, snapshot.facts) for c in best_cases(condition))


def best_cases(condition: Condition) -> Iterator[Condition]:
    """Yield copies of the condition in which each polled fact is a constant that may help it to hold."""
    tests = dict.fromkeys(literals(condition))
    conflicting = (test for test, wanted in tests if wanted and (test, False) in tests)
    both_ways = [f for f in conflicting if isinstance(f, OutsideFact) and f.is_polled][:_MAX_TRIED]
    for values in product((True, False), repeat=len(both_ways)):
        yield _substituted(condition, True, dict(zip(both_ways, values, strict=True)))


def _substituted(condition: Condition, wanted: bool, tried: Mapping[OutsideFact, bool]) -> Condition:
    match condition:
        case OutsideFact() if condition.is_polled:
            return Constant(tried.get(condition, wanted))
        case Not(operand):
            return Not(_substituted(operand, not wanted, tried))
        case And(operands) | Or(operands):
            return type(condition)(tuple(_substituted(operand, wanted, tried) for operand in operands))
    return condition
