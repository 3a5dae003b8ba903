"""Results of a step that no rule has any use for, though the rules wait for that step."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from chainflow.analysis.model import Subject
from chainflow.protocols.states import StepState, StepStatus, Verdict
from chainflow.rules.syntax import And, Condition, ExitStatusIn, Not, OutsideFact, StateIn, StepTest

Wish = tuple[StepTest, bool]
_ONLY = {state: frozenset({state}) for state in StepState}


class Gap(NamedTuple):
    """`condition` is true of the results in this state that are of no use. `example` is one of them."""

    step: str
    state: StepState
    condition: Condition
    example: StepStatus | None

    @property
    def is_whole(self) -> bool:
        """Whether no result in this state is of any use."""
        return isinstance(self.condition, StateIn)


def gaps_in(subject: Subject) -> list[Gap]:
    wishes: defaultdict[str, dict[Wish, None]] = defaultdict(dict)
    for literals in subject.literals.values():
        for test, wanted in literals:
            if not isinstance(test, OutsideFact):
                wishes[test.step][test, wanted] = None
    steps = (
        step for step in subject.rule_set.steps if step in wishes and step not in subject.rule_set.skipped
    )
    return [gap for step in steps for gap in _gaps_of(subject, step, list(wishes[step]))]


def _gaps_of(subject: Subject, step: str, wishes: list[Wish]) -> Iterator[Gap]:
    nature = subject.nature(step)
    results = [
        nature.success if any(isinstance(test, ExitStatusIn) for test, _ in wishes) else None,
        nature.failure,
        StepStatus.stopped(),
        None if nature.nested is Verdict.PROVED else StepStatus(StepState.STALLED),
    ]
    for result in filter(None, results):
        met = [(test, wanted) for test, wanted in wishes if test.holds(result) is wanted]
        if not met or all(_can_vary(test, result.state) for test, _ in met):
            state = StateIn(step, _ONLY[result.state])
            others = [
                Not(test) if wanted else test for test, wanted in wishes if _can_vary(test, result.state)
            ]
            yield Gap(step, result.state, And((state, *others)) if others else state, None if met else result)


def _can_vary(test: StepTest, state: StepState) -> bool:
    """Whether the test can tell apart two results in this state."""
    if isinstance(test, ExitStatusIn):
        return state in (StepState.SUCCEEDED, StepState.FAILED)
    return state is StepState.FAILED and not isinstance(test, StateIn)
