"""Whether a run that has got so far can still succeed."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from chainflow.analysis.encoding.run import Runs
from chainflow.analysis.encoding.smt import OutOfBudget, Term, all_of, and_, equal, truth
from chainflow.analysis.model import Subject
from chainflow.analysis.session import Study
from chainflow.analysis.simulation.replay import Completion
from chainflow.rules.syntax import RuleSet, step_tests


def can_succeed(
    rule_set: RuleSet, results: Sequence[Completion], time_left: Callable[[], float]
) -> bool | None:
    """Whether some continuation reaches END with code 0 after these results. None if the time ran out.

    The results are replayed singly and in order, with every outside fact true. One whose step is not active
    at its turn is passed over.
    """
    subject = Subject(rule_set)
    run = subject.begin()
    for result in results:
        if not run.is_over and result.step in run.snapshot.active:
            run.play(result)
    if run.is_over:
        return run.has_succeeded
    past = run.trace
    if run.play_out().has_succeeded:
        return True
    try:
        return _can_go_on_to_succeed(Study(subject, time_left), past)
    except OutOfBudget:
        return None


def _can_go_on_to_succeed(study: Study, past: Sequence[Completion]) -> bool:
    outline = study.outline
    if not outline.is_possible(and_(outline.may_succeed, _have_results(outline.runs, past))):
        return False
    timed = study.timed
    completions, before = timed.runs.history.completions, timed.runs.history.timeline.before
    done = dict.fromkeys(step for step, _ in past)
    order = [*pairwise(done), *((last, s) for last in list(done)[-1:] for s in completions if s not in done)]
    in_order = all_of(before(completions[first], completions[second]) for first, second in order)
    return timed.is_possible(and_(timed.course.succeeds, in_order, _have_results(timed.runs, past)))


def _have_results(runs: Runs, results: Sequence[Completion]) -> Term:
    """As far as the rules can tell."""
    statuses = dict(results)
    tests = (test for condition in runs.subject.conditions.values() for test in step_tests(condition))
    return and_(
        *(runs.outcomes[step].ran for step in statuses),
        *(equal(runs.outcomes[step].succeeded, truth(not code)) for step, (_, code, _) in results),
        *(
            runs.outcomes[t.step].gives(t, bool(t.holds(statuses[t.step])))
            for t in tests
            if t.step in statuses
        ),
    )
