"""Whether a run that has got so far can still succeed."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from chainflow.analysis.encoding.run import RunEncoding
from chainflow.analysis.encoding.smt import OutOfBudget, Term, all_of, and_, constant, equal
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Completion
from chainflow.rules.syntax import RuleSet, step_tests


def can_succeed(
    rule_set: RuleSet, results: Sequence[Completion], time_left: Callable[[], float]
) -> bool | None:
    """Whether some continuation reaches END with code 0 after these results. None if the time ran out.

    The results are replayed singly and in order, with every outside fact true. One whose step is not active
    at its turn is passed over.
    """
    model = ChainModel(rule_set)
    run = model.new_run()
    for result in results:
        if not run.is_over and result.step in run.snapshot.active:
            run.play(result)
    if run.is_over:
        return run.has_succeeded
    past = run.trace
    if run.play_to_end().has_succeeded:
        return True
    try:
        return _can_go_on_to_succeed(AnalysisSession(model, time_left), past)
    except OutOfBudget:
        return None


def _can_go_on_to_succeed(session: AnalysisSession, past: Sequence[Completion]) -> bool:
    coarse = session.coarse
    if not coarse.is_possible(and_(coarse.may_succeed, _have_results(coarse.runs, past))):
        return False
    timed = session.timed
    completions, before = timed.runs.states.completions, timed.runs.states.order.before
    done = dict.fromkeys(step for step, _ in past)
    order = [*pairwise(done), *((last, s) for last in list(done)[-1:] for s in completions if s not in done)]
    in_order = all_of(before(completions[first], completions[second]) for first, second in order)
    return timed.is_possible(and_(timed.termination.succeeds, in_order, _have_results(timed.runs, past)))


def _have_results(runs: RunEncoding, results: Sequence[Completion]) -> Term:
    """As far as the rules can tell."""
    statuses = dict(results)
    tests = (test for condition in runs.model.conditions.values() for test in step_tests(condition))
    return and_(
        *(runs.outcomes[step].ran for step in statuses),
        *(equal(runs.outcomes[step].succeeded, constant(not code)) for step, (_, code, _) in results),
        *(
            runs.outcomes[t.step].test_has_value(t, bool(t.holds(statuses[t.step])))
            for t in tests
            if t.step in statuses
        ),
    )
