"""Find the results of a step that no rule handles, although the rules wait for that step."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from chainflow.analysis.model import ChainModel
from chainflow.protocols.states import StepState, StepStatus, Verdict
from chainflow.rules.syntax import And, Condition, ExitStatusIn, Not, OutsideFact, StateIn, StepTest

_Literals = dict[tuple[StepTest, bool], None]
_ONLY = {state: frozenset({state}) for state in StepState}


class UnhandledResult(NamedTuple):
    """These are a step's unhandled results in one state: `condition` is true of them, and `example` is one."""

    step: str
    state: StepState
    condition: Condition
    example: StepStatus | None

    @property
    def is_whole_state(self) -> bool:
        """Return whether no result in this state is handled."""
        return isinstance(self.condition, StateIn)


def unhandled_results(model: ChainModel) -> list[UnhandledResult]:
    literals: defaultdict[str, _Literals] = defaultdict(dict)
    for test, wanted in chain.from_iterable(model.literals.values()):
        if not isinstance(test, OutsideFact):
            literals[test.step][test, wanted] = None
    steps = (step for step in model.rule_set.steps if step in literals and step not in model.rule_set.skipped)
    return [result for step in steps for result in _unhandled_results_of(model, step, literals[step])]


def _unhandled_results_of(model: ChainModel, step: str, literals: _Literals) -> Iterator[UnhandledResult]:
    step_model = model.step(step)
    results = [
        step_model.success if any(isinstance(test, ExitStatusIn) for test, _ in literals) else None,
        step_model.failure,
        StepStatus.stopped(),
        None if step_model.nested is Verdict.PROVED else StepStatus(StepState.STALLED),
    ]
    for result in filter(None, results):
        met = [(test, wanted) for test, wanted in literals if test.holds(result) is wanted]
        if not met or all(_can_vary(test, result.state) for test, _ in met):
            state = StateIn(step, _ONLY[result.state])
            others = [Not(t) if wanted else t for t, wanted in literals if _can_vary(t, result.state)]
            condition = And((state, *others)) if others else state
            yield UnhandledResult(step, result.state, condition, None if met else result)


def _can_vary(test: StepTest, state: StepState) -> bool:
    """Return whether the test can tell apart two results in this state."""
    if isinstance(test, ExitStatusIn):
        return state in (StepState.SUCCEEDED, StepState.FAILED)
    return state is StepState.FAILED and not isinstance(test, StateIn)
