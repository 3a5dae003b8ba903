"""Find which completions can change a condition's value. The fewer there are, the less of a run must be timed."""

from typing import NamedTuple

from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, StateIn, StepTest

_INCOMPLETE = frozenset({StepState.NOT_STARTED, StepState.SCHEDULED, StepState.RUNNING})
_NOT_STARTED = StepStatus()
_NONE: frozenset[str] = frozenset()


class Monotonicity(NamedTuple):
    """This says which events can make a condition true, and which can make it false again."""

    made_true_by: frozenset[str] = _NONE  # Steps whose completion can make the condition true.
    made_false_by: frozenset[str] = _NONE  # Steps whose completion can make it cease to be true.
    awaits: frozenset[str] = _NONE  # Steps that have completed whenever it is true.
    # Steps whose progress it reads. They change between completions, so any evaluation may see them change.
    progress_of: frozenset[str] = _NONE
    is_polled: bool = False  # It reads a query or the clock, which can differ at each evaluation.

    @property
    def is_volatile(self) -> bool:
        """Return whether any evaluation can find it changed, not only one after a step that it names."""
        return self.is_polled or bool(self.progress_of)

    @property
    def is_monotone(self) -> bool:
        """Return whether it stays true once true, so that it ever held only if it holds at the finish."""
        return not self.made_false_by and not self.is_volatile

    @property
    def steps(self) -> frozenset[str]:
        return self.made_true_by | self.made_false_by | self.progress_of


def reads_progress(test: StepTest) -> bool:
    """Return whether the test can tell apart the states of a step that has not completed."""
    return isinstance(test, StateIn) and not (
        _INCOMPLETE.isdisjoint(test.states) or test.states >= _INCOMPLETE
    )


def holds_until_completion(test: StepTest, wanted: bool) -> bool:
    return test.holds(_NOT_STARTED) is wanted


def monotonicity_of(condition: Condition, wanted: bool = True) -> Monotonicity:
    """Return the monotonicity of "the condition has the wanted value"."""
    if isinstance(condition, StepTest):
        step = frozenset({condition.step})
        if reads_progress(condition):
            return Monotonicity(progress_of=step)
        if holds_until_completion(condition, wanted):
            return Monotonicity(made_false_by=step)
        return Monotonicity(made_true_by=step, awaits=step)
    match condition:
        case Constant():
            return Monotonicity()
        case OutsideFact():
            return Monotonicity(is_polled=condition.is_polled)
        case Not(operand):
            return monotonicity_of(operand, not wanted)
        case And(operands) | Or(operands):
            parts = [monotonicity_of(operand, wanted) for operand in operands]
            return _combine(parts, needs_all=isinstance(condition, And) is wanted)


def _combine(parts: list[Monotonicity], *, needs_all: bool) -> Monotonicity:
    true_by, false_by, awaited, progress_of, is_polled = zip(*parts, strict=True)
    awaits = _NONE.union(*awaited) if needs_all else awaited[0].intersection(*awaited)
    # An awaited step cannot complete again, so `s COMPLETED AND s NOT SUCCEEDED` is monotone.
    falsifying = _NONE.union(*false_by) - awaits
    return Monotonicity(_NONE.union(*true_by), falsifying, awaits, _NONE.union(*progress_of), any(is_polled))
