"""Find two runs that differ only in which step finishes first, and yet go different ways."""

from collections.abc import Iterator

from chainflow.analysis.encoding.formula import is_true
from chainflow.analysis.encoding.run import EncodingOptions, RunEncoding
from chainflow.analysis.encoding.smt import and_, any_of, not_
from chainflow.analysis.encoding.termination import TerminationEncoding
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.explain import assumptions_of


def races(session: AnalysisSession) -> Iterator[ChainFinding]:
    """Report two such runs: one succeeds and the other fails, or one starts a step that the other never would."""
    if not _may_race(session):
        return
    model, options = session.model, EncodingOptions(is_timed=True)
    query = session.new_query(options)
    one = query.termination
    other = TerminationEncoding(RunEncoding(model, query.runs.formula, session.time_left, options))
    same_inputs = query.define(and_(query.nothing_stops, one.runs.has_same_inputs(other.runs)))

    if (solution := query.find_simplest(same_inputs, one.succeeds, other.fails)) is not None:
        good, bad = one.runs.replay(solution), other.runs.replay(solution)
        if not good.has_succeeded or bad.decision.end is None or bad.has_succeeded:
            raise AssertionError(f"the solver's runs do not part: {good.events} and {bad.events}")
        code, rule = bad.decision.end
        yield _finding(rule.line, f"whether the run succeeds, or fails here with code {code},", bad, good)
    elif not model.has_monotone_starts:
        outcomes = other.runs.outcomes.items()
        only_in_one = {step: query.define(and_(one.started(step), not_(o.ran))) for step, o in outcomes}
        if (solution := query.find_simplest(same_inputs, any_of(only_in_one.values()))) is not None:
            run, contrast = one.runs.replay(solution), other.runs.replay(solution)
            step = next(step for step in run.started_by if is_true(only_in_one[step], solution))
            yield _finding(run.started_by[step].line, f"whether '{step}' starts", run, contrast)


def _may_race(session: AnalysisSession) -> bool:
    """Return false if a race is plainly impossible. Monotone rules fire in any order, so only two ENDs can race."""
    model, ends = session.model, session.model.end_rules
    if not model.has_monotone_starts or not all(model.monotonicity[rule].is_monotone for rule in ends):
        return True
    if any(end.code_of and end.code_of not in model.awaited_by(rule) for rule, end in ends.items()):
        return True
    if all(end.code == 0 and end.code_of is None for end in ends.values()):
        return False
    coarse, may_fail = session.coarse, session.coarse.may_fail
    return coarse.is_possible(coarse.nothing_stops, coarse.may_succeed, may_fail)


def _finding(line: int, question: str, run: Replay, contrast: Replay) -> ChainFinding:
    pairs = zip(run.trace, contrast.trace, strict=False)
    racing = next((f"'{a.step}' or '{b.step}' finishes" for a, b in pairs if a.step != b.step), None)
    cause = f"whether {racing} first" if racing else "when a delay runs out"
    message = f"{question} depends on {cause}.{assumptions_of(run)}"
    return ChainFinding("race", Severity.WARNING, line, message, run, contrast=contrast)
