"""How a step turns out, as variables: whether it ran, its final state, its code and its exit status."""

from collections.abc import Iterable, Sequence
from itertools import count, pairwise

from chainflow.analysis.encoding.smt import (
    FALSE,
    TRUE,
    Formula,
    Model,
    Term,
    and_,
    any_of,
    implies,
    not_,
    or_,
    truth,
)
from chainflow.analysis.model import Nature
from chainflow.protocols.states import StepState, StepStatus, Verdict
from chainflow.rules.syntax import CodeCompare, CodeIn, ExitStatusIn, StepTest

_FAILED, _STOPPED, _STALLED = StepStatus.failed(), StepStatus.stopped(), StepStatus(StepState.STALLED)


class _Number:
    """A positive number, known only as far as comparing it with the landmarks can tell.

    It is a ladder of "at least n" Booleans, which the solver is far quicker with than with arithmetic.
    """

    def __init__(self, formula: Formula, landmarks: Iterable[int]) -> None:
        rungs = sorted({n for landmark in landmarks for n in (landmark, landmark + 1) if n > 1})
        self.rungs = {n: formula.boolean("at_least") for n in rungs}
        for lower, higher in pairwise(self.rungs.values()):
            formula.require(implies(higher, lower))

    def compared(self, comparison: str, landmark: int) -> Term:
        reaches, exceeds = self.rungs.get(landmark, TRUE), self.rungs.get(landmark + 1, TRUE)
        return {
            "=": and_(reaches, not_(exceeds)),
            "!=": or_(not_(reaches), exceeds),
            "<": not_(reaches),
            "<=": not_(exceeds),
            ">": exceeds,
            ">=": reaches,
        }[comparison]

    def among(self, landmarks: Iterable[int]) -> Term:
        return any_of(self.compared("=", landmark) for landmark in landmarks)

    def value(self, model: Model) -> int:
        return max((n for n, rung in self.rungs.items() if model[rung]), default=1)


class Outcome:
    """A step has variables for its code, or for its exit status, only if one of `tests` reads it.

    `has_own_way` is false for a skipped step, which is never stopped and reports nothing.
    """

    def __init__(
        self, formula: Formula, tests: Sequence[StepTest], nature: Nature, *, has_own_way: bool
    ) -> None:
        self._nature = nature
        self._given: dict[tuple[StepTest, bool], Term] = {}
        self.ran = formula.boolean("ran")
        self.failed = formula.boolean("failed") if nature.failure else FALSE
        self.stopped = formula.boolean("stopped") if has_own_way else FALSE
        self.stalled = FALSE if nature.nested is Verdict.PROVED else formula.boolean("stalled")
        self.succeeded = and_(self.ran, not_(self.failed), not_(self.stopped), not_(self.stalled))
        formula.require(implies(self.failed, and_(self.ran, not_(self.stopped), not_(self.stalled))))
        formula.require(implies(self.stopped, and_(self.ran, not_(self.stalled))))
        formula.require(implies(self.stalled, self.ran))

        code = _Number(formula, [*_named_codes(tests), *(nature.only_codes or ()), *nature.spared_codes])
        formula.require(code.among(nature.only_codes) if nature.only_codes else TRUE)
        formula.require(not_(code.among(nature.spared_codes)))
        self._failure_code = code
        self._reports = _numbered_reports(tests) if has_own_way else {}
        self._report = _Number(formula, range(1, len(self._reports)))
        # Whether the step gave an exit status of its own, in place of the default.
        self.reported = formula.boolean("reported") if self._reports else FALSE

    @property
    def variables(self) -> list[Term]:
        """All that says how the step turns out, if it runs."""
        numbers = [*self._failure_code.rungs.values(), *self._report.rungs.values()]
        return [self.failed, self.stopped, self.stalled, self.reported, *numbers]

    def mishap(self, state: StepState) -> Term:
        """The step ends in this state, and that is not a plain success."""
        if state is StepState.SUCCEEDED:
            return and_(self.succeeded, self.reported)
        return {StepState.FAILED: self.failed, StepState.STOPPED: self.stopped}.get(state, self.stalled)

    def gives(self, test: StepTest, wanted: bool) -> Term:
        """The step ran, and once it has its result the test has the wanted value."""
        if (term := self._given.get((test, wanted))) is None:
            term = self._given[test, wanted] = self._spelled(test, wanted)
        return term

    def _spelled(self, test: StepTest, wanted: bool) -> Term:
        # Spelling both values by the one that a plain success does not give lets opposite tests, such as
        # `<= 4` and `> 4`, share a term. The solver then deduces what it would have to search for.
        unusual = not test.holds(self._nature.success)
        deviates = self._by_final_state(test, unusual)
        if wanted is unusual:
            return deviates
        unknown = self.stalled if test.holds(_STALLED) is None else FALSE
        return and_(self.ran, not_(deviates), not_(unknown))

    def status(self, model: Model) -> StepStatus:
        if model[self.stopped] or model[self.stalled]:
            return _STOPPED if model[self.stopped] else _STALLED
        report = list(self._reports)[self._report.value(model) - 1] if model[self.reported] else None
        if model[self.failed]:
            return StepStatus.failed(self._failure_code.value(model), report)
        return StepStatus.succeeded(report) if report else self._nature.success

    def _by_final_state(self, test: StepTest, wanted: bool) -> Term:
        results = self._nature.success, _FAILED, _STOPPED, _STALLED
        success, failure, stop, stall = (truth(test.holds(result) is wanted) for result in results)
        match test:
            case CodeCompare(_, comparison, code):
                failure = _is(self._failure_code.compared(comparison, code), wanted)
            case CodeIn(_, codes):
                failure = _is(self._failure_code.among(codes), wanted)
            case ExitStatusIn(_, texts) if self._reports:
                listed = self._report.among(self._reports[text] for text in texts if text)
                by_report = and_(self.reported, _is(listed, wanted))
                success = or_(by_report, and_(not_(self.reported), success))
                failure = or_(by_report, and_(not_(self.reported), failure))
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


def _numbered_reports(tests: Sequence[StepTest]) -> dict[str, int]:
    """Each text that the tests name and, last, one that they do not. An empty text cannot be reported."""
    named = [text for test in tests if isinstance(test, ExitStatusIn) for text in test.texts]
    if not named:
        return {}
    other = next(text for n in count() if (text := f"OTHER{n or ''}") not in named)
    return {text: n for n, text in enumerate([*dict.fromkeys(filter(None, named)), other], start=1)}
