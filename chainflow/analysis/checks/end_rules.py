"""Ways in which a run ends, but not as its author can have meant.

Each check first asks the cheap outline whether the trouble is conceivable, and may then try a few obvious runs.
Only after that does it search through every order of the steps. No witness here needs a stop.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from chainflow.analysis.encoding.smt import TRUE, Term, and_, any_of, at_most, equal, not_, or_
from chainflow.analysis.encoding.termination import Course
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import Subject
from chainflow.analysis.session import Study
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.explain import circumstances, named, premises
from chainflow.protocols.states import NO_USABLE_CODE, StepStatus
from chainflow.rules.decide import EndDecision
from chainflow.rules.explain import deciding_parts
from chainflow.rules.syntax import And, CodeCompare, CodeIn, End, OutsideFact, Rule, Start, StateIn, StepTest

_MOST_GUESSES = 3


def ends_at_start(subject: Subject) -> Iterator[ChainFinding]:
    """With every outside fact unknown, since an END for a day with nothing to do is no mistake."""
    run = Replay(subject.rule_set) if subject.facts else subject.happy_run
    if not run.events and (end := run.decision.end) and end.rule in subject.ends:
        met = deciding_parts(subject.conditions[end.rule], run.snapshot.__getitem__, met=True)
        message = "this END is true when the run begins, so no step ever starts."
        if part := next((part for part in met if part.step), None):
            message += (
                f" {part.wanted} holds before '{part.step}' has started: test that it has COMPLETED too."
            )
        yield ChainFinding("ends-at-start", Severity.WARNING, end.rule.line, message, subject.happy_run)


def never_succeeds(study: Study) -> Iterator[ChainFinding]:
    """A chain whose plainest run does not end at all is left to the verdict."""
    run = study.subject.happy_run
    if not run.decision.end or run.has_succeeded:
        return
    if study.outline.is_possible(study.outline.may_succeed) and study.timed.is_possible(
        study.timed.course.succeeds
    ):
        return
    message = (
        "no run can succeed: if every step that starts succeeds, this END fails it. A rule may be missing."
    )
    yield _warning("never-succeeds", run, message)


def cuts_off(study: Study) -> Iterator[ChainFinding]:
    """Giving up at the first failure is a choice, so an END that fails counts only for a `once` step."""
    subject = study.subject
    workers = [step for step in subject.rule_set.steps if _is_meant_to_finish(subject, step)]
    precious = [step for step in workers if subject.nature(step).once]
    successes = [rule for rule, end in subject.ends.items() if _can_be_zero(rule, end)]
    awaited = (
        set.intersection(*(_awaited(subject, rule) for rule in successes)) if successes else set(workers)
    )
    if not (suspects := [step for step in workers if step not in awaited]) and not precious:
        return
    outline = study.outline
    any_runs = any_of(outline.runs.outcomes[step].ran for step in suspects)
    if not precious and not outline.is_possible(and_(outline.may_succeed, any_runs)):
        return

    def cut_off_in(run: Replay) -> list[str]:
        at_stake = (suspects if run.has_succeeded else []) + precious if run.decision.end else []
        return [step for step in dict.fromkeys(at_stake) if step in run.snapshot.active]

    guesses = map(subject.run_with_straggler, [*precious[:_MOST_GUESSES], *suspects[-_MOST_GUESSES:]])
    if run := next(filter(cut_off_in, guesses), None) or _run_that_cuts_off(study, suspects, precious):
        how = "and report success" if run.has_succeeded else "in the midst of work that is done only once"
        message = f"this END can cut off {named(cut_off_in(run))} {how}, {circumstances(subject, run)}."
        yield _warning("cuts-off", run, message)


def _run_that_cuts_off(study: Study, suspects: list[str], precious: list[str]) -> Replay | None:
    course = study.timed.course

    def is_any_active(steps: list[str]) -> Term:
        return any_of(and_(course.started(step), not_(course.has_result(step))) for step in steps)

    return _witness(study, or_(and_(course.succeeds, is_any_active(suspects)), is_any_active(precious)))


def ends_disagree(study: Study) -> Iterator[ChainFinding]:
    subject = study.subject
    groups: dict[End, list[Rule]] = {}
    for rule, end in subject.ends.items():
        groups.setdefault(end, []).append(rule)
    if not (rivals := _rivals(subject)):
        return
    runs = study.outline.runs
    ever = {end: runs.formula.named(any_of(map(runs.ever_held, rules))) for end, rules in groups.items()}
    several = any_of(not_(at_most(1, [ever[end] for end in ends])) for ends in rivals)
    if not study.outline.is_possible(and_(study.outline.nothing_stops, several)):
        return
    course = study.timed.course
    holding = {end: any_of(course.true_ends[rule] for rule in rules) for end, rules in groups.items()}
    clashes = (and_(holding[a], holding[b], _differ(course, a, b)) for a, b in combinations(holding, 2))
    if run := _witness(study, any_of(clashes)):
        code, winner = _ending(run)
        true_ends = (rule for rule in subject.ends if rule in run.snapshot.true_ends)
        loser = next(rule for rule in true_ends if _code(subject.ends[rule], run) != code)
        message = (
            f"this END and the one on line {loser.line} can hold at once with different codes,"
            f" {circumstances(subject, run)}. Here {code} wins, as the first that is not 0; Oracle may take either."
        )
        yield ChainFinding("ends-disagree", Severity.WARNING, winner.line, message + premises(run), run)


def hidden_failure(study: Study) -> Iterator[ChainFinding]:
    """A failure is not hidden if a rule answers it with a step that does work, and that step completes."""
    subject, outline = study.subject, study.outline
    any_fails = any_of(outcome.failed for outcome in outline.runs.outcomes.values())
    if (model := outline.find(and_(outline.may_succeed, any_fails))) is None:
        return
    remedies = remedies_in(subject)
    unhandled = [step for step in subject.happy_run.started_by if not remedies[step]]
    hinted = [step for step in unhandled if model[outline.runs.outcomes[step].failed]]
    guesses = (
        subject.run_with({step: failure})
        for step in [*unhandled[:1], *hinted[:_MOST_GUESSES]]
        if (failure := subject.nature(step).failure)
    )
    obvious = next((run for run in guesses if run.has_succeeded and subject.mishaps(run)), None)
    if run := obvious or _run_that_hides_a_failure(study, remedies):
        message = (
            f"the run can report success {circumstances(subject, run)}. Let a failure lead to END 1 or, if"
            " this is intended, write 'silence: [hidden-failure]'."
        )
        yield _warning("hidden-failure", run, message)


def _run_that_hides_a_failure(study: Study, remedies: dict[str, list[str]]) -> Replay | None:
    course = study.timed.course
    unanswered = (
        and_(outcome.failed, course.has_result(step), not_(any_of(map(course.has_result, remedies[step]))))
        for step, outcome in course.runs.outcomes.items()
    )
    return _witness(study, and_(course.succeeds, any_of(unanswered)))


def remedies_in(subject: Subject) -> dict[str, list[str]]:
    """For each step, those that a rule starts on a test that its failure can meet and its success cannot."""
    remedies: dict[str, list[str]] = {step: [] for step in subject.rule_set.steps}
    answered = {
        rule: {
            test.step
            for test, wanted in literals
            if not isinstance(test, OutsideFact)
            and _answers_failure(test, wanted, subject.nature(test.step).success)
        }
        for rule, literals in subject.literals.items()
    }
    for remedy, rules in subject.starters.items():
        if not subject.nature(remedy).notifies:
            for step in {step for rule in rules for step in answered[rule]} - {remedy}:
                remedies[step].append(remedy)
    return remedies


def _answers_failure(test: StepTest, wanted: bool, success: StepStatus) -> bool:
    if test.holds(success) is wanted:
        return False
    is_of_a_code = isinstance(test, CodeCompare | CodeIn)
    return is_of_a_code or test.holds(StepStatus.failed()) is wanted


def _can_be_zero(rule: Rule, end: End) -> bool:
    """Not so `load FAILED -> END load.ERROR_CODE`."""
    needed = rule.condition.operands if isinstance(rule.condition, And) else (rule.condition,)
    tests = (test for test in needed if isinstance(test, StateIn | CodeCompare | CodeIn))
    return not end.code and all(
        test.holds(StepStatus.succeeded()) for test in tests if test.step == end.code_of
    )


def _is_meant_to_finish(subject: Subject, step: str) -> bool:
    """Not so a wait, a step that a rule stops, or a watchdog that starts only after a delay."""
    at_once = (
        rule for rule in subject.starters[step] if isinstance(rule.action, Start) and not rule.action.delay
    )
    return any(at_once) and not subject.nature(step).waits and not subject.stoppers[step]


def _awaited(subject: Subject, rule: Rule) -> set[str]:
    """Steps that have their results whenever the rule holds."""
    pending = list(subject.trends[rule].awaits)
    awaited, followed = set(pending), set[tuple[Rule, ...]]()
    for step in pending:
        if (rules := tuple(subject.starters[step])) and rules not in followed:
            followed.add(rules)
            earlier = frozenset.intersection(*(subject.trends[rule].awaits for rule in rules)) - awaited
            awaited |= earlier
            pending += earlier
    return awaited


def _rivals(subject: Subject) -> list[tuple[End, ...]]:
    """The sets of ENDs that can come true at one evaluation: the first, or the one after some step."""
    if any(subject.trends[rule].is_volatile for rule in subject.ends):
        by_occasion = [dict.fromkeys(subject.ends.values())]
    else:
        after: defaultdict[str | None, dict[End, None]] = defaultdict(dict)
        for rule, end in subject.ends.items():
            trend = subject.trends[rule]
            for step in [*sorted(trend.raised_by), *([] if trend.awaits else [None])]:
                after[step][end] = None
        by_occasion = list(after.values())
    return list(dict.fromkeys(tuple(ends) for ends in by_occasion if len(ends) > 1))


def _differ(course: Course, first: End, second: End) -> Term:
    """Of a step's code it is enough to know whether it is 0."""
    if first.code_of is None and second.code_of is None:
        return TRUE
    return not_(equal(course.is_zero(first), course.is_zero(second)))


def _code(end: End, run: Replay) -> int:
    code = end.code if end.code_of is None else run.snapshot[end.code_of].error_code
    return NO_USABLE_CODE if code is None else code


def _witness(study: Study, wanted: Term) -> Replay | None:
    return study.timed.witness(and_(wanted, study.timed.nothing_stops))


def _ending(run: Replay) -> EndDecision:
    if run.decision.end is None:
        raise AssertionError(f"the solver's run does not end: {run.events}")
    return run.decision.end


def _warning(code: str, run: Replay, message: str) -> ChainFinding:
    return ChainFinding(code, Severity.WARNING, _ending(run).rule.line, message + premises(run), run)
