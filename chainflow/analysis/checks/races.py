"""Two runs that differ only in which step finishes first, and yet go different ways."""

from collections.abc import Iterator

from chainflow.analysis.encoding.run import Detail, Runs
from chainflow.analysis.encoding.smt import Term, all_of, and_, any_of, equal, implies, is_true, not_
from chainflow.analysis.encoding.termination import Course
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.session import Study
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.explain import premises


def races(study: Study) -> Iterator[ChainFinding]:
    """One succeeds and the other fails; or one starts a step that in the other no rule would ever start."""
    if not _is_conceivable(study):
        return
    subject, detail = study.subject, Detail(is_timed=True)
    inquiry = study.inquiry(detail)
    formula, one = inquiry.runs.formula, inquiry.course
    other = Course(Runs(subject, formula, study.time_left, detail))
    alike = formula.named(and_(inquiry.nothing_stops, _are_alike(one.runs, other.runs)))

    opposite = and_(alike, one.succeeds, other.fails)
    if (model := inquiry.find(opposite)) is not None:
        model = inquiry.simplest(model, opposite)
        good, bad = one.runs.replay(model), other.runs.replay(model)
        if not good.has_succeeded or bad.decision.end is None or bad.has_succeeded:
            raise AssertionError(f"the solver's runs do not part: {good.events} and {bad.events}")
        code, rule = bad.decision.end
        yield _finding(rule.line, f"whether the run succeeds, or fails here with code {code},", bad, good)
    elif not _starts_are_monotone(study):
        only_in_one = {
            step: formula.named(and_(one.started(step), not_(outcome.ran)))
            for step, outcome in other.runs.outcomes.items()
        }
        uneven = and_(alike, any_of(only_in_one.values()))
        if (model := inquiry.find(uneven)) is not None:
            model = inquiry.simplest(model, uneven)
            run = one.runs.replay(model)
            step = next(step for step in run.started_by if is_true(only_in_one[step], model))
            yield _finding(
                run.started_by[step].line, f"whether '{step}' starts", run, other.runs.replay(model)
            )


def _starts_are_monotone(study: Study) -> bool:
    trends = study.subject.trends
    return all(trends[rule].is_monotone for rules in study.subject.starters.values() for rule in rules)


def _is_conceivable(study: Study) -> bool:
    """With monotone rules, the same rules come to hold in any order, so only two ENDs can race."""
    subject = study.subject
    if not _starts_are_monotone(study) or not all(subject.trends[rule].is_monotone for rule in subject.ends):
        return True
    if any(
        end.code_of and end.code_of not in subject.trends[rule].awaits for rule, end in subject.ends.items()
    ):
        return True
    if all(end.code == 0 and end.code_of is None for end in subject.ends.values()):
        return False
    outline = study.outline
    may_fail = any_of(
        and_(outline.runs.ever_held(rule), not_(outline.is_zero(end))) for rule, end in subject.ends.items()
    )
    return outline.is_possible(and_(outline.nothing_stops, outline.may_succeed, may_fail))


def _are_alike(one: Runs, other: Runs) -> Term:
    """A step that runs in both has the same result, and the outside world is the same throughout."""
    results = (
        implies(and_(mine.ran, theirs.ran), all_of(map(equal, mine.variables, theirs.variables)))
        for mine, theirs in zip(one.outcomes.values(), other.outcomes.values(), strict=True)
    )
    facts = map(equal, one.history.readings.at_start.values(), other.history.readings.at_start.values())
    no_stops = (not_(outcome.stopped) for outcome in other.outcomes.values())
    return and_(*results, *facts, *no_stops, one.is_steady, other.is_steady)


def _finding(line: int, question: str, run: Replay, contrast: Replay) -> ChainFinding:
    pairs = zip(run.trace, contrast.trace, strict=False)
    rivals = next((f"'{a.step}' or '{b.step}' finishes" for a, b in pairs if a.step != b.step), None)
    cause = f"whether {rivals} first" if rivals else "when a delay runs out"
    return ChainFinding(
        "race",
        Severity.WARNING,
        line,
        f"{question} depends on {cause}.{premises(run)}",
        run,
        contrast=contrast,
    )
