"""Two runs that differ only in which step finishes first, and yet go different ways."""

from collections.abc import Iterator

from chainflow.analysis.encoding.run import EncodingOptions, RunEncoding
from chainflow.analysis.encoding.smt import Term, all_of, and_, any_of, equal, implies, is_true, not_
from chainflow.analysis.encoding.termination import TerminationEncoding
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.explain import describe_assumptions


def races(session: AnalysisSession) -> Iterator[ChainFinding]:
    """One succeeds and the other fails; or one starts a step that in the other no rule would ever start."""
    if not _may_race(session):
        return
    model, options = session.model, EncodingOptions(is_timed=True)
    query = session.new_query(options)
    formula, one = query.runs.formula, query.termination
    other = TerminationEncoding(RunEncoding(model, formula, session.time_left, options))
    same_inputs = formula.define(and_(query.nothing_stops, _are_alike(one.runs, other.runs)))

    opposite = and_(same_inputs, one.succeeds, other.fails)
    if (solution := query.find(opposite)) is not None:
        solution = query.simplest(solution, opposite)
        good, bad = one.runs.replay(solution), other.runs.replay(solution)
        if not good.has_succeeded or bad.decision.end is None or bad.has_succeeded:
            raise AssertionError(f"the solver's runs do not part: {good.events} and {bad.events}")
        code, rule = bad.decision.end
        yield _finding(rule.line, f"whether the run succeeds, or fails here with code {code},", bad, good)
    elif not _starts_are_monotone(session):
        only_in_one = {
            step: formula.define(and_(one.started(step), not_(outcome.ran)))
            for step, outcome in other.runs.outcomes.items()
        }
        uneven = and_(same_inputs, any_of(only_in_one.values()))
        if (solution := query.find(uneven)) is not None:
            solution = query.simplest(solution, uneven)
            run = one.runs.replay(solution)
            step = next(step for step in run.started_by if is_true(only_in_one[step], solution))
            yield _finding(
                run.started_by[step].line, f"whether '{step}' starts", run, other.runs.replay(solution)
            )


def _starts_are_monotone(session: AnalysisSession) -> bool:
    trends = session.model.monotonicity
    return all(trends[rule].is_monotone for rules in session.model.start_rules.values() for rule in rules)


def _may_race(session: AnalysisSession) -> bool:
    """With monotone rules, the same rules come to hold in any order, so only two ENDs can race."""
    model = session.model
    if not _starts_are_monotone(session) or not all(
        model.monotonicity[rule].is_monotone for rule in model.end_rules
    ):
        return True
    if any(
        end.code_of and end.code_of not in model.monotonicity[rule].awaits
        for rule, end in model.end_rules.items()
    ):
        return True
    if all(end.code == 0 and end.code_of is None for end in model.end_rules.values()):
        return False
    coarse = session.coarse
    may_fail = any_of(
        and_(coarse.runs.ever_held(rule), not_(coarse.is_zero(end))) for rule, end in model.end_rules.items()
    )
    return coarse.is_possible(and_(coarse.nothing_stops, coarse.may_succeed, may_fail))


def _are_alike(one: RunEncoding, other: RunEncoding) -> Term:
    """A step that runs in both has the same result, and the outside world is the same throughout."""
    results = (
        implies(and_(mine.ran, theirs.ran), all_of(map(equal, mine.variables, theirs.variables)))
        for mine, theirs in zip(one.outcomes.values(), other.outcomes.values(), strict=True)
    )
    facts = map(equal, one.states.facts.at_start.values(), other.states.facts.at_start.values())
    no_stops = (not_(outcome.stopped) for outcome in other.outcomes.values())
    return and_(*results, *facts, *no_stops, one.has_constant_facts, other.has_constant_facts)


def _finding(line: int, question: str, run: Replay, contrast: Replay) -> ChainFinding:
    pairs = zip(run.trace, contrast.trace, strict=False)
    racing = next((f"'{a.step}' or '{b.step}' finishes" for a, b in pairs if a.step != b.step), None)
    cause = f"whether {racing} first" if racing else "when a delay runs out"
    return ChainFinding(
        "race",
        Severity.WARNING,
        line,
        f"{question} depends on {cause}.{describe_assumptions(run)}",
        run,
        contrast=contrast,
    )
