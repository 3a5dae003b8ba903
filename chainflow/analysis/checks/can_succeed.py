"""Decide whether a run can still succeed after the results that it has so far."""

from collections.abc import Sequence

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Completion
from chainflow.rules.syntax import RuleSet


def can_succeed(rule_set: RuleSet, results: Sequence[Completion], time_left: TimeLeft) -> bool | None:
    """Return whether some continuation reaches END with code 0 after these results, or None if time ran out.

    The results are replayed singly and in order, with every outside fact true. One whose step is not active
    at its turn is left out.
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
        return _can_succeed_after(AnalysisSession(model, time_left), past)
    except OutOfBudget:
        return None


def _can_succeed_after(session: AnalysisSession, past: Sequence[Completion]) -> bool:
    if not session.coarse.is_possible(session.coarse.may_succeed, session.coarse.has_results(past)):
        return False
    timed = session.timed
    in_order = timed.complete_first(step for step, _ in past)
    return timed.is_possible(timed.termination.succeeds, in_order, timed.has_results(past))
