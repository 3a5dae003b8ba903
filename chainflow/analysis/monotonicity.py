"""Which completions can change a condition's value. The fewer there are, the less of a run must be timed."""

from collections.abc import Iterator
from typing import NamedTuple

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, StateIn, StepTest

_INCOMPLETE = frozenset({StepState.NOT_STARTED, StepState.SCHEDULED, StepState.RUNNING})
_NOT_STARTED = StepStatus()
_NONE: frozenset[str] = frozenset()


class Trend(NamedTuple):
    raised_by: frozenset[str] = _NONE  # Steps whose completion can make the condition true.
    dropped_by: frozenset[str] = _NONE  # Steps whose completion can make it cease to be true.
    awaits: frozenset[str] = _NONE  # Steps that have completed whenever it is true.
    # Steps whose progress it reads. They change between completions, so any evaluation may see news of them.
    watches: frozenset[str] = _NONE
    drifts: bool = False  # It reads a query or the clock, which can differ at each evaluation.

    @property
    def is_volatile(self) -> bool:
        """Any evaluation can find it changed, and not only one that follows a step that it names."""
        return self.drifts or bool(self.watches)

    @property
    def is_monotone(self) -> bool:
        """Once true, always true: it held at some evaluation if and only if it holds at the finish."""
        return not self.dropped_by and not self.is_volatile

    @property
    def steps(self) -> frozenset[str]:
        return self.raised_by | self.dropped_by | self.watches


def reads_progress(test: StepTest) -> bool:
    """Whether the test can tell apart the states of a step that has not completed."""
    return isinstance(test, StateIn) and 0 < len(test.states & _INCOMPLETE) < len(_INCOMPLETE)


def holds_until_completion(test: StepTest, wanted: bool) -> bool:
    return test.holds(_NOT_STARTED) is wanted


def trend_of(condition: Condition, wanted: bool = True) -> Trend:
    """The trend of "the condition has the wanted value"."""
    match condition:
        case Constant():
            return Trend()
        case OutsideFact():
            return Trend(drifts=condition.is_polled)
        case Not(operand):
            return trend_of(operand, not wanted)
        case And(operands) | Or(operands):
            parts = [trend_of(operand, wanted) for operand in operands]
            return _joined(parts, needs_all=isinstance(condition, And) is wanted)
        case _:
            step = frozenset({condition.step})
            if reads_progress(condition):
                return Trend(watches=step)
            if holds_until_completion(condition, wanted):
                return Trend(dropped_by=step)
            return Trend(raised_by=step, awaits=step)


def _joined(parts: list[Trend], *, needs_all: bool) -> Trend:
    raised_by, dropped_by, awaited, watches, drifts = zip(*parts, strict=True)
    awaits = _NONE.union(*awaited) if needs_all else awaited[0].intersection(*awaited)
    # A step that has completed drops nothing any more, so `s COMPLETED AND s NOT SUCCEEDED` is monotone.
    dropping = _NONE.union(*dropped_by) - awaits
    return Trend(_NONE.union(*raised_by), dropping, awaits, _NONE.union(*watches), any(drifts))


def literals(condition: Condition, wanted: bool = True) -> Iterator[tuple[StepTest | OutsideFact, bool]]:
    """Each test in the condition, with the value of it that helps the condition to the wanted one."""
    match condition:
        case Constant():
            return
        case Not(operand):
            yield from literals(operand, not wanted)
        case And(operands) | Or(operands):
            for operand in operands:
                yield from literals(operand, wanted)
        case _:
            yield condition, wanted
