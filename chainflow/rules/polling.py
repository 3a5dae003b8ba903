"""Whether waiting is worth it: can facts that change by themselves still make a condition true?"""

from collections.abc import Iterator, Mapping
from itertools import product

from chainflow.rules.explain import evaluate_condition
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import And, Condition, Not, Or, OutsideFact

# Facts that a rule wants both true and false are tried each way. Any beyond these are taken to suit both places.
_MOST_TRIED = 10


def could_hold(condition: Condition, snapshot: Snapshot) -> bool:
    """Whether some values of the polled facts make it true, with everything else as it is."""
    wishes = dict.fromkeys(_wishes(condition, True))
    torn = [fact for fact, wanted in wishes if wanted and (fact, False) in wishes][:_MOST_TRIED]
    return any(
        _can_be(condition, True, snapshot, dict(zip(torn, values, strict=True)))
        for values in product((True, False), repeat=len(torn))
    )


def _wishes(condition: Condition, wanted: bool) -> Iterator[tuple[OutsideFact, bool]]:
    match condition:
        case OutsideFact() if condition.is_polled:
            yield condition, wanted
        case Not(operand):
            yield from _wishes(operand, not wanted)
        case And(operands) | Or(operands):
            for operand in operands:
                yield from _wishes(operand, wanted)


def _can_be(
    condition: Condition, wanted: bool, snapshot: Snapshot, tried: Mapping[OutsideFact, bool]
) -> bool:
    match condition:
        case OutsideFact() if condition.is_polled:
            return tried.get(condition, wanted) is wanted
        case Not(operand):
            return _can_be(operand, not wanted, snapshot, tried)
        case And(operands) | Or(operands):
            enough = any if isinstance(condition, Or) is wanted else all
            return enough(_can_be(operand, wanted, snapshot, tried) for operand in operands)
        case _:
            return evaluate_condition(condition, snapshot.__getitem__, snapshot.facts) is wanted
