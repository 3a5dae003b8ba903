"""Tell a run in plain words, and point at the rule that a stalled one left waiting."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import Subject
from chainflow.analysis.monotonicity import literals
from chainflow.analysis.simulation.replay import Completion, DelayOver, FactChange, ImpossibleRun, Replay
from chainflow.analysis.stalls.causes import Cause
from chainflow.protocols.errors import listing
from chainflow.protocols.states import TIMED_OUT, StepState, StepStatus, Verdict
from chainflow.rules.explain import unmet_parts
from chainflow.rules.syntax import CodeCompare, CodeIn, OutsideFact, Rule, StepTest

_DEAD_END = "Nothing is left running, and no rule starts a step or ends the run."
_MOST_FACTS_TRIED = 20
_MOST_JOINED = 5


def stall_finding(subject: Subject, cause: Cause) -> ChainFinding:
    run = cause.run
    if not run.trace and not subject.facts:
        message = "no rule starts a step when the run begins, so it stalls at once."
        return ChainFinding("stall", Severity.ERROR, 0, message, run)
    if not subject.ends:
        return ChainFinding(
            "stall", Severity.ERROR, 0, "no rule ends the run, so it stalls after its last step.", run
        )

    ways = " in more ways than these, such as" if cause.has_more else ""
    message = f"the run can stall{ways} {circumstances(subject, run)}. {_DEAD_END}{premises(run)}"
    if cause.alike:
        mishap = "failure" if cause.alike[0].state is StepState.FAILED else "stop"
        steps = listing([gap.step for gap in cause.alike])
        message += f" No rule handles the {mishap} of these {len(cause.alike):,} steps: {steps}."
    line = _line_to_blame(subject, run, [step for step, _ in subject.mishaps(run) or run.trace])
    if subject.needs_outside_stop(run):
        return ChainFinding("stall-if-stopped", Severity.WARNING, line, message, run)
    return ChainFinding("stall", Severity.ERROR, line, message, run)


def circumstances(subject: Subject, run: Replay) -> str:
    """A clause that begins with "if" or "even if"."""
    if not (mishaps := subject.mishaps(run)):
        return "even if every step that starts succeeds"
    tests = (test for step, _ in mishaps for test in subject.tests[step])
    coded = {test.step for test in tests if isinstance(test, CodeCompare | CodeIn)}
    clauses = [_clause(subject, run, mishap, code_matters=mishap.step in coded) for mishap in mishaps]
    return f"if {_joined(clauses)}"


def premises(run: Replay) -> str:
    """Sentences on what else the run rests on, each after a space. A trace lists only completions."""
    return _facts(run) + _delays(run)


def named(steps: Sequence[str]) -> str:
    return _joined([f"'{step}'" for step in steps])


def _joined(parts: Sequence[str]) -> str:
    if len(parts) > _MOST_JOINED:
        return listing(parts, _MOST_JOINED)
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _clause(subject: Subject, run: Replay, mishap: Completion, *, code_matters: bool) -> str:
    (step, status), nature = mishap, subject.nature(mishap.step)
    if status.state is StepState.STOPPED:
        rule = run.told_to_stop_by.get(step)
        return (
            f"'{step}' is stopped by {f'the rule on line {rule.line}' if rule else 'an operator or a crash'}"
        )
    if status.state is StepState.STALLED:
        how = " after a stop" if nature.nested is Verdict.STALLS_IF_STOPPED else ""
        return f"the nested chain of '{step}' stalls{how}"
    if status.state is StepState.SUCCEEDED:
        return f"'{step}' succeeds with exit status '{status.exit_status}'"
    if nature.only_codes == (TIMED_OUT,):
        return f"'{step}' times out"
    details = [f"code {status.error_code}"] if code_matters else []
    if status.exit_status != StepStatus.failed().exit_status:
        details.append(f"exit status '{status.exit_status}'")
    return f"'{step}' fails with {' and '.join(details)}" if details else f"'{step}' fails"


def _facts(run: Replay) -> str:
    changed = {event.fact for event in run.events if isinstance(event, FactChange)}
    clauses = [
        f"{fact} is {str(truth).lower()}{' at first, and then changes' if fact in changed else ''}"
        for number, (fact, truth) in enumerate(run.initial_facts.items())
        if fact in changed or number >= _MOST_FACTS_TRIED or _rests_on(run, fact)
    ]
    return f" This rests on outside facts: {_joined(clauses)}." if clauses else ""


def _rests_on(run: Replay, fact: OutsideFact) -> bool:
    flipped = run.initial_facts | {fact: not run.initial_facts[fact]}
    try:
        return Replay(run.snapshot.rule_set, run.events, flipped).decision != run.decision
    except ImpossibleRun:
        return True


def _delays(run: Replay) -> str:
    sentences, upcoming = [], ""
    for event in reversed(run.events):
        if isinstance(event, Completion):
            upcoming = event.step
        elif isinstance(event, DelayOver) and upcoming not in ("", event.step):
            sentences.append(f" The delay of '{event.step}' runs out before '{upcoming}' completes.")
    return "".join(reversed(sentences))


def _line_to_blame(subject: Subject, run: Replay, suspects: list[str]) -> int:
    """The first rule that wanted something else of a suspect or of a fact, or else the one that started the last."""
    among = set(suspects)

    def waiting_for(is_sought: Callable[[StepTest | OutsideFact], bool]) -> Iterator[Rule]:
        for rule, tests in subject.literals.items():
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
