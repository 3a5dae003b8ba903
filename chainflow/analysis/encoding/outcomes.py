"""Encode how a step turns out: whether it runs, its final state, its error code and its exit status."""

from collections.abc import Iterable, Sequence
from itertools import count, pairwise

from chainflow.analysis.encoding.formula import Formula, Solution
from chainflow.analysis.encoding.smt import FALSE, TRUE, Term, and_, any_of, constant, implies, not_, or_
from chainflow.analysis.model import StepModel
from chainflow.protocols.states import StepState, StepStatus, Verdict
from chainflow.rules.syntax import CodeCompare, CodeIn, ExitStatusIn, StateIn, StepTest

_FAILED, _STOPPED, _STALLED = StepStatus.failed(), StepStatus.stopped(), StepStatus(StepState.STALLED)
_FINAL_STATES = StepState.SUCCEEDED, StepState.FAILED, StepState.STOPPED, StepState.STALLED


class _UnaryNumber:
    """This is a positive number, known only as far as comparing it with some constants can tell.

    It is a Boolean "at least n" for each bound, which the solver is far quicker with than with arithmetic.
    """

    def __init__(self, formula: Formula, constants: Iterable[int]) -> None:
        bounds = sorted({n for number in constants for n in (number, number + 1) if n > 1})
        self.at_least = {n: formula.new_bool("at_least") for n in bounds}
        for lower, higher in pairwise(self.at_least.values()):
            formula.require(implies(higher, lower))

    def compared(self, comparison: str, number: int) -> Term:
        reaches, exceeds = self.at_least.get(number, TRUE), self.at_least.get(number + 1, TRUE)
        return {
            "=": and_(reaches, not_(exceeds)),
            "!=": or_(not_(reaches), exceeds),
            "<": not_(reaches),
            "<=": not_(exceeds),
            ">": exceeds,
            ">=": reaches,
        }[comparison]

    def among(self, constants: Iterable[int]) -> Term:
        return any_of(self.compared("=", number) for number in constants)

    def value(self, solution: Solution) -> int:
        return max((n for n, variable in self.at_least.items() if solution[variable]), default=1)


class OutcomeVars:
    """These Boolean terms say how one step turns out.

    `ran`: a rule starts the step. Then exactly one of the next four holds, and otherwise none.
    `succeeded`, `failed`, `stopped`: it ends in that state. `stalled`: its nested chain stalls.
    `has_exit_status`: it gives an exit status of its own, in place of the default.

    What cannot happen to the step is FALSE. Its code and exit status get variables only if `tests` read them.
    """

    def __init__(self, formula: Formula, tests: Sequence[StepTest], step: StepModel) -> None:
        self._step = step
        self._test_terms: dict[tuple[StepTest, bool], Term] = {}
        self.ran = formula.new_bool("ran")
        self.failed = formula.new_bool("failed") if step.failure else FALSE
        self.stopped = FALSE if step.is_skipped else formula.new_bool("stopped")
        self.stalled = FALSE if step.nested is Verdict.PROVED else formula.new_bool("stalled")
        self.succeeded = and_(self.ran, not_(self.failed), not_(self.stopped), not_(self.stalled))
        formula.require(implies(self.failed, and_(self.ran, not_(self.stopped), not_(self.stalled))))
        formula.require(implies(self.stopped, and_(self.ran, not_(self.stalled))))
        formula.require(implies(self.stalled, self.ran))

        tests = [test for test in tests if not isinstance(test, StateIn)]
        code = _UnaryNumber(formula, [*_named_codes(tests), *(step.failure_codes or ()), *step.success_codes])
        if step.failure_codes:
            formula.require(code.among(step.failure_codes))
        if step.success_codes:
            formula.require(not_(code.among(step.success_codes)))
        self._failure_code = code
        self._exit_statuses = {} if step.is_skipped else _numbered_exit_statuses(tests)
        self._exit_status = _UnaryNumber(formula, range(1, len(self._exit_statuses)))
        self.has_exit_status = formula.new_bool("reported") if self._exit_statuses else FALSE

    @property
    def variables(self) -> list[Term]:
        """Return all the variables that say how the step turns out, if it runs."""
        numbers = [*self._failure_code.at_least.values(), *self._exit_status.at_least.values()]
        return [self.failed, self.stopped, self.stalled, self.has_exit_status, *numbers]

    def deviates(self, state: StepState) -> Term:
        """Encode that the step ends in this state, and not in a plain success."""
        if state is StepState.SUCCEEDED:
            return and_(self.succeeded, self.has_exit_status)
        return {StepState.FAILED: self.failed, StepState.STOPPED: self.stopped}.get(state, self.stalled)

    def test_has_value(self, test: StepTest, wanted: bool) -> Term:
        """Encode that the step runs, and that the test has the wanted value once the step has its result."""
        if (term := self._test_terms.get((test, wanted))) is None:
            term = self._test_terms[test, wanted] = self._encode_test(test, wanted)
        return term

    def _encode_test(self, test: StepTest, wanted: bool) -> Term:
        # Encoding both values by the one that a plain success does not give lets opposite tests, such as
        # `<= 4` and `> 4`, share a term. The solver then deduces what it would have to search for.
        unusual = not test.holds(self._step.success)
        deviates = self._by_final_state(test, unusual)
        if wanted is unusual:
            return deviates
        unknown = self.stalled if test.holds(_STALLED) is None else FALSE
        return and_(self.ran, not_(deviates), not_(unknown))

    def status(self, solution: Solution) -> StepStatus:
        """Read the step's result from a solution in which it runs."""
        if solution[self.stopped] or solution[self.stalled]:
            return _STOPPED if solution[self.stopped] else _STALLED
        texts = list(self._exit_statuses)
        exit_status = texts[self._exit_status.value(solution) - 1] if solution[self.has_exit_status] else None
        if solution[self.failed]:
            return StepStatus.failed(self._failure_code.value(solution), exit_status)
        return StepStatus.succeeded(exit_status) if exit_status else self._step.success

    def _by_final_state(self, test: StepTest, wanted: bool) -> Term:
        if isinstance(test, StateIn):
            states = zip(
                _FINAL_STATES, (self.succeeded, self.failed, self.stopped, self.stalled), strict=True
            )
            return any_of([term for state, term in states if (state in test.states) is wanted])
        results = self._step.success, _FAILED, _STOPPED, _STALLED
        success, failure, stop, stall = (constant(test.holds(result) is wanted) for result in results)
        match test:
            case CodeCompare(_, comparison, code):
                failure = _is(self._failure_code.compared(comparison, code), wanted)
            case CodeIn(_, codes):
                failure = _is(self._failure_code.among(codes), wanted)
            case ExitStatusIn(_, texts) if self._exit_statuses:
                listed = self._exit_status.among(self._exit_statuses[text] for text in texts if text)
                by_exit_status = and_(self.has_exit_status, _is(listed, wanted))
                success = or_(by_exit_status, and_(not_(self.has_exit_status), success))
                failure = or_(by_exit_status, and_(not_(self.has_exit_status), failure))
        return or_(
            and_(self.succeeded, success),
            and_(self.failed, failure),
            and_(self.stopped, stop),
            and_(self.stalled, stall),
        )


def _is(term: Term, wanted: bool) -> Term:
    return term if wanted else not_(term)


def _named_codes(tests: Sequence[StepTest]) -> list[int]:
    compared = [test.code for test in tests if isinstance(test, CodeCompare)]
    return compared + [code for test in tests if isinstance(test, CodeIn) for code in test.codes]


def _numbered_exit_statuses(tests: Sequence[StepTest]) -> dict[str, int]:
    """Number each text that the tests name and, last, one that they do not. A step cannot give an empty text."""
    named = [text for test in tests if isinstance(test, ExitStatusIn) for text in test.texts]
    if not named:
        return {}
    other = next(text for n in count() if (text := f"OTHER{n or ''}") not in named)
    return {text: n for n, text in enumerate([*dict.fromkeys(filter(None, named)), other], start=1)}
