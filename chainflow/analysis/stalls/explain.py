"""Explain a stall in plain words, and point at the rule that it left waiting."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import ChainModel
from chainflow.analysis.simulation.replay import Completion, DelayOver, FactChange, ImpossibleRun, Replay
from chainflow.analysis.stalls.causes import Cause
from chainflow.protocols.errors import listing
from chainflow.protocols.states import TIMED_OUT, StepState, StepStatus, Verdict
from chainflow.rules.explain import unmet_parts
from chainflow.rules.syntax import CodeCompare, CodeIn, OutsideFact, Rule, StepTest, literals

_DEAD_END = "Nothing is left running, and no rule starts a step or ends the run."
_MAX_FACTS_TRIED = 20
_MAX_JOINED = 5


def stall_finding(model: ChainModel, cause: Cause) -> ChainFinding:
    """Return the finding that explains this cause of a stall."""
    run = cause.run
    if not run.trace and not model.facts:
        message = "no rule starts a step when the run begins, so it stalls at once."
        return ChainFinding("stall", Severity.ERROR, 0, message, run)
    if not model.end_rules:
        message = "no rule ends the run, so it stalls after its last step."
        return ChainFinding("stall", Severity.ERROR, 0, message, run)

    ways = " in more ways than these, such as" if cause.has_more else ""
    message = f"the run can stall{ways} {if_clause(model, run)}. {_DEAD_END}{assumptions_of(run)}"
    if cause.similar:
        deviation = "failure" if cause.similar[0].state is StepState.FAILED else "stop"
        steps = listing([result.step for result in cause.similar])
        message += f" No rule handles the {deviation} of these {len(cause.similar):,} steps: {steps}."
    line = _line_to_blame(model, run, [step for step, _ in model.deviations(run) or run.trace])
    if model.needs_outside_stop(run):
        return ChainFinding("stall-if-stopped", Severity.WARNING, line, message, run)
    return ChainFinding("stall", Severity.ERROR, line, message, run)


def if_clause(model: ChainModel, run: Replay) -> str:
    """Describe the run's deviations, in a clause that begins with "if" or "even if"."""
    if not (deviations := model.deviations(run)):
        return "even if every step that starts succeeds"
    tests = (test for step, _ in deviations for test in model.tests[step])
    coded = {test.step for test in tests if isinstance(test, CodeCompare | CodeIn)}
    clauses = [_describe_deviation(model, run, each, code_matters=each.step in coded) for each in deviations]
    return f"if {_joined(clauses)}"


def assumptions_of(run: Replay) -> str:
    """Describe the facts and delays that the run depends on, in sentences that each begin with a space."""
    return describe_facts(run) + _describe_delays(run)


def quote_steps(steps: Sequence[str]) -> str:
    return _joined([f"'{step}'" for step in steps])


def _joined(parts: Sequence[str]) -> str:
    if len(parts) > _MAX_JOINED:
        return listing(parts, _MAX_JOINED)
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _describe_deviation(model: ChainModel, run: Replay, deviation: Completion, *, code_matters: bool) -> str:
    (step, status), step_model = deviation, model.step(deviation.step)
    if status.state is StepState.STOPPED:
        rule = run.told_to_stop_by.get(step)
        cause = f"the rule on line {rule.line}" if rule else "an operator or a crash"
        return f"'{step}' is stopped by {cause}"
    if status.state is StepState.STALLED:
        how = " after a stop" if step_model.nested is Verdict.STALLS_IF_STOPPED else ""
        return f"the nested chain of '{step}' stalls{how}"
    if status.state is StepState.SUCCEEDED:
        return f"'{step}' succeeds with exit status '{status.exit_status}'"
    if step_model.failure_codes == (TIMED_OUT,):
        return f"'{step}' times out"
    details = [f"code {status.error_code}"] if code_matters else []
    if status.exit_status != StepStatus.failed().exit_status:
        details.append(f"exit status '{status.exit_status}'")
    return f"'{step}' fails with {' and '.join(details)}" if details else f"'{step}' fails"


def describe_facts(run: Replay) -> str:
    """Name the outside facts that the run depends on, in a sentence that begins with a space."""
    changed = {event.fact for event in run.events if isinstance(event, FactChange)}
    clauses = [
        f"{fact} is {str(truth).lower()}{' at first, and then changes' if fact in changed else ''}"
        for number, (fact, truth) in enumerate(run.initial_facts.items())
        if fact in changed or number >= _MAX_FACTS_TRIED or _depends_on(run, fact)
    ]
    return f" This rests on outside facts: {_joined(clauses)}." if clauses else ""


def _depends_on(run: Replay, fact: OutsideFact) -> bool:
    flipped = run.initial_facts | {fact: not run.initial_facts[fact]}
    try:
        return Replay(run.snapshot.rule_set, run.events, flipped).decision != run.decision
    except ImpossibleRun:
        return True


def _describe_delays(run: Replay) -> str:
    sentences, upcoming = [], ""
    for event in reversed(run.events):
        if isinstance(event, Completion):
            upcoming = event.step
        elif isinstance(event, DelayOver) and upcoming not in ("", event.step):
            sentences.append(f" The delay of '{event.step}' runs out before '{upcoming}' completes.")
    return "".join(reversed(sentences))


def _line_to_blame(model: ChainModel, run: Replay, suspects: list[str]) -> int:
    """Return the line of the first rule that waits for a suspect or a fact, or else that started the last one."""
    among = set(suspects)

    def waiting_for(is_sought: Callable[[StepTest | OutsideFact], bool]) -> Iterator[Rule]:
        for rule, tests in model.literals.items():
            if any(is_sought(test) for test, _ in tests):
                unmet = unmet_parts(rule, run.snapshot.__getitem__, run.snapshot.facts)
                if any(is_sought(test) for part in unmet for test, _ in literals(part.wanted)):
                    yield rule

    blamed = chain(
        waiting_for(lambda test: not isinstance(test, OutsideFact) and test.step in among),
        waiting_for(lambda test: isinstance(test, OutsideFact)),
        (run.started_by[step] for step in suspects[-1:]),
    )
    return next((rule.line for rule in blamed), 0)
