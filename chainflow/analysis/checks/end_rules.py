"""Find END rules that end a run in a way that their author cannot have meant.

Each check first asks the coarse query whether the problem is possible at all, and may then try a few obvious
runs. Only after that does it search through every order of the steps. No witness here needs a stop.
"""

from collections import defaultdict
from collections.abc import Iterator

from chainflow.analysis.encoding.smt import Term, any_of, at_most, not_
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.explain import assumptions_of, if_clause, quote_steps
from chainflow.protocols.states import StepStatus
from chainflow.rules.decide import EndDecision, end_code
from chainflow.rules.explain import deciding_parts
from chainflow.rules.syntax import And, CodeCompare, CodeIn, End, Rule, Start, StateIn, StepTest

_MAX_GUESSES = 3


def ends_at_start(model: ChainModel) -> Iterator[ChainFinding]:
    """Report an END that holds at the start. Facts count as unknown: an END for an empty day is no mistake."""
    run = Replay(model.rule_set) if model.facts else model.happy_run
    if not run.events and (end := run.decision.end) and end.rule in model.end_rules:
        met = deciding_parts(model.conditions[end.rule], run.snapshot.__getitem__, met=True)
        message = "this END is true when the run begins, so no step ever starts."
        if part := next((part for part in met if part.step), None):
            message += (
                f" {part.wanted} holds before '{part.step}' has started: test that it has COMPLETED too."
            )
        yield ChainFinding("ends-at-start", Severity.WARNING, end.rule.line, message, model.happy_run)


def never_succeeds(session: AnalysisSession) -> Iterator[ChainFinding]:
    """Report a chain in which no run can succeed. One whose happy run stalls is left to the verdict."""
    run = session.model.happy_run
    if not run.decision.end or run.has_succeeded:
        return
    may_succeed = session.coarse.is_possible(session.coarse.may_succeed)
    if may_succeed and session.timed.is_possible(session.timed.termination.succeeds):
        return
    message = (
        "no run can succeed: if every step that starts succeeds, this END fails it. A rule may be missing."
    )
    yield _warning("never-succeeds", run, message)


def cuts_off(session: AnalysisSession) -> Iterator[ChainFinding]:
    """Report an END that cuts off an active step. Failing early is a choice, so it counts only for `once` steps."""
    model = session.model
    working = [step for step in model.rule_set.steps if _must_finish(model, step)]
    once_steps = [step for step in working if model.step(step).once]
    successes = [rule for rule, end in model.end_rules.items() if _can_be_zero(rule, end)]
    awaited = set.intersection(*(_awaited(model, rule) for rule in successes)) if successes else set(working)
    if not (suspects := [step for step in working if step not in awaited]) and not once_steps:
        return
    coarse = session.coarse
    any_runs = any_of(coarse.runs.outcomes[step].ran for step in suspects)
    if not once_steps and not coarse.is_possible(coarse.may_succeed, any_runs):
        return

    def cut_off_in(run: Replay) -> list[str]:
        candidates = (suspects if run.has_succeeded else []) + once_steps if run.decision.end else []
        return [step for step in dict.fromkeys(candidates) if step in run.snapshot.active]

    guesses = map(model.run_with_slow_step, [*once_steps[:_MAX_GUESSES], *suspects[-_MAX_GUESSES:]])
    obvious = next(filter(cut_off_in, guesses), None)
    if run := obvious or _witness(session, session.timed.termination.cuts_off(suspects, once_steps)):
        how = "and report success" if run.has_succeeded else "in the midst of work that is done only once"
        message = f"this END can cut off {quote_steps(cut_off_in(run))} {how}, {if_clause(model, run)}."
        yield _warning("cuts-off", run, message)


def ends_disagree(session: AnalysisSession) -> Iterator[ChainFinding]:
    """Report two END rules that can hold at once with different codes."""
    model = session.model
    groups: dict[End, list[Rule]] = {}
    for rule, end in model.end_rules.items():
        groups.setdefault(end, []).append(rule)
    if not (simultaneous := _simultaneous_ends(model)):
        return
    coarse = session.coarse
    ever = {end: coarse.define(coarse.any_held(rules)) for end, rules in groups.items()}
    several = any_of(not_(at_most(1, [ever[end] for end in ends])) for ends in simultaneous)
    if not coarse.is_possible(coarse.nothing_stops, several):
        return
    if run := _witness(session, session.timed.termination.ends_disagree(groups)):
        code = _ending(run).code
        true_ends = (rule for rule in model.end_rules if rule in run.snapshot.true_ends)
        loser = next(rule for rule in true_ends if end_code(model.end_rules[rule], run.snapshot) != code)
        message = (
            f"this END and the one on line {loser.line} can hold at once with different codes,"
            f" {if_clause(model, run)}. Here {code} wins, as the first that is not 0; Oracle may take either."
        )
        yield _warning("ends-disagree", run, message)


def hidden_failure(session: AnalysisSession) -> Iterator[ChainFinding]:
    """Report a run that succeeds after a failure, unless a handler of that failure has completed."""
    model, coarse = session.model, session.coarse
    any_fails = any_of(outcome.failed for outcome in coarse.runs.outcomes.values())
    if (solution := coarse.find(coarse.may_succeed, any_fails)) is None:
        return
    handlers = failure_handlers(model)
    unhandled = [step for step in model.happy_run.started_by if not handlers[step]]
    hinted = [step for step in unhandled if solution[coarse.runs.outcomes[step].failed]]
    guesses = (
        model.run_with({step: failure})
        for step in [*unhandled[:1], *hinted[:_MAX_GUESSES]]
        if (failure := model.step(step).failure)
    )
    obvious = next((run for run in guesses if run.has_succeeded and model.deviations(run)), None)
    if run := obvious or _witness(session, session.timed.termination.hides_failure(handlers)):
        message = (
            f"the run can report success {if_clause(model, run)}. Let a failure lead to END 1 or, if"
            " this is intended, write 'silence: [hidden-failure]'."
        )
        yield _warning("hidden-failure", run, message)


def failure_handlers(model: ChainModel) -> dict[str, list[str]]:
    """Return each step's handlers: the steps, other than notifications, that rules start on its failure."""
    handlers: dict[str, list[str]] = {step: [] for step in model.rule_set.steps}
    handled: defaultdict[Rule, set[str]] = defaultdict(set)
    for rule, literals in model.literals.items():
        for test, wanted in literals:
            if isinstance(test, StepTest) and _tests_for_failure(test, wanted, model.step(test.step).success):
                handled[rule].add(test.step)
    for handler, rules in model.start_rules.items():
        if not model.step(handler).notifies:
            for step in {step for rule in rules for step in handled[rule]} - {handler}:
                handlers[step].append(handler)
    return handlers


def _tests_for_failure(test: StepTest, wanted: bool, success: StepStatus) -> bool:
    if test.holds(success) is wanted:
        return False
    is_of_a_code = isinstance(test, CodeCompare | CodeIn)
    return is_of_a_code or test.holds(StepStatus.failed()) is wanted


def _can_be_zero(rule: Rule, end: End) -> bool:
    """Return whether the END can give code 0, which `load FAILED -> END load.ERROR_CODE` cannot."""
    needed = rule.condition.operands if isinstance(rule.condition, And) else (rule.condition,)
    tests = (t for t in needed if isinstance(t, StateIn | CodeCompare | CodeIn) and t.step == end.code_of)
    return not end.code and all(test.holds(StepStatus.succeeded()) for test in tests)


def _must_finish(model: ChainModel, step: str) -> bool:
    """Return false for a wait, a step that a rule stops, and a watchdog that starts only after a delay."""
    at_once = (isinstance(rule.action, Start) and not rule.action.delay for rule in model.start_rules[step])
    return any(at_once) and not model.step(step).waits and not model.stop_rules[step]


def _awaited(model: ChainModel, rule: Rule) -> set[str]:
    """Return the steps that have completed whenever the rule holds, with those that they waited for in turn."""
    pending = list(model.awaited_by(rule))
    awaited, followed = set(pending), set[tuple[Rule, ...]]()
    for step in pending:
        if (rules := tuple(model.start_rules[step])) and rules not in followed:
            followed.add(rules)
            earlier = frozenset.intersection(*(model.awaited_by(rule) for rule in rules)) - awaited
            awaited |= earlier
            pending += earlier
    return awaited


def _simultaneous_ends(model: ChainModel) -> list[tuple[End, ...]]:
    """Return the sets of ENDs that can come true at one evaluation: the first, or the one after some step."""
    if any(model.monotonicity[rule].is_volatile for rule in model.end_rules):
        by_evaluation = [dict.fromkeys(model.end_rules.values())]
    else:
        after: defaultdict[str | None, dict[End, None]] = defaultdict(dict)
        for rule, end in model.end_rules.items():
            monotonicity = model.monotonicity[rule]
            for step in [*sorted(monotonicity.made_true_by), *([] if monotonicity.awaits else [None])]:
                after[step][end] = None
        by_evaluation = list(after.values())
    return list(dict.fromkeys(tuple(ends) for ends in by_evaluation if len(ends) > 1))


def _witness(session: AnalysisSession, wanted: Term) -> Replay | None:
    return session.timed.witness(wanted, session.timed.nothing_stops)


def _ending(run: Replay) -> EndDecision:
    if run.decision.end is None:
        raise AssertionError(f"the solver's run does not end: {run.events}")
    return run.decision.end


def _warning(code: str, run: Replay, message: str) -> ChainFinding:
    return ChainFinding(code, Severity.WARNING, _ending(run).rule.line, message + assumptions_of(run), run)
