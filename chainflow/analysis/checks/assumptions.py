"""Report what the proof has to assume, and what a chain's definitions say will go wrong."""

from collections.abc import Iterator

from pydantic import TypeAdapter

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import listing
from chainflow.protocols.states import PROGRAM_DISABLED, Verdict
from chainflow.rules.facts import queries_of
from chainflow.rules.polling import could_hold
from chainflow.rules.syntax import Condition, outside_facts

_MAX_LISTED = 4


def check_steps(chain: Chain, model: ChainModel) -> Iterator[ChainFinding]:
    """Report waits with no time limit, disabled programs, and nested chains that stall behind OTHERWISE."""
    steps = {name: step for name, step in chain.steps.items() if not step.skip}
    endless = {
        name: f"'{name}' waits for {step.action} with no time limit, perhaps for ever. Give it a 'timeout'."
        for name, step in steps.items()
        if step.only_waits and not step.timeout and not model.stop_rules[name]
    }
    disabled = {
        name: f"'{name}' will fail with code {PROGRAM_DISABLED}, since its program '{step.program}' is disabled."
        for name, step in steps.items()
        if step.program and not _is_enabled(chain.programs.get(step.program, {}))
    }
    # Without OTHERWISE, a nested stall that matters is reported as this chain's own.
    stalling = {
        name: f"the nested chain of '{name}' can stall, and OTHERWISE then ends this run. Validate {child.file}."
        for name, child in chain.children.items()
        if model.otherwise and model.step(name).nested is Verdict.STALLS
    }
    yield from _step_findings("endless-wait", endless)
    yield from _step_findings("disabled-program", disabled)
    yield from _step_findings("nested-stall", stalling)


def no_interval(model: ChainModel) -> Iterator[ChainFinding]:
    """Report a rule that reads a query or the clock in a chain with no evaluation interval."""
    if (rules := model.polled_rules) and not model.rule_set.polls:
        fact = next(fact for fact in outside_facts(rules[0].condition) if fact.is_polled)
        message = (
            f"{fact} is read only when the run begins and when a step completes, so a change in between goes"
            " unseen. To wait for it, give the chain an 'evaluation_interval'."
        )
        message += sql_wait_hint(model.conditions[rules[0]])
        yield ChainFinding("no-interval", Severity.WARNING, rules[0].line, message)


def endless_poll(session: AnalysisSession) -> Iterator[ChainFinding]:
    """Report a rule for which a run can poll for ever."""
    model = session.model
    if not model.rule_set.polls or not model.polled_rules:
        return
    runs = session.coarse.runs
    if run := session.coarse.witness(runs.never_ends, runs.is_polling):
        waiting = (rule for rule in run.snapshot.polled_rules if run.snapshot.would_act(rule))
        rule = next(rule for rule in waiting if could_hold(model.conditions[rule], run.snapshot))
        message = "the run polls for this rule with no time limit. The proof takes it that the wait comes to an end."
        message += sql_wait_hint(model.conditions[rule])
        yield ChainFinding("endless-poll", Severity.NOTE, rule.line, message, run)


def sql_wait_hint(condition: Condition) -> str:
    """Return a sentence to append, if the condition has a subquery that a step could wait for instead."""
    if not any(map(queries_of, outside_facts(condition))):
        return ""
    return (
        " To wait with a time limit, use a step instead: {wait: {sql: QUERY, connection: NAME}, timeout: 2h}"
    )


def _is_enabled(program: dict[str, object]) -> bool:
    return "enabled" not in program or TypeAdapter(bool).validate_python(program["enabled"])


def _step_findings(code: str, messages: dict[str, str]) -> Iterator[ChainFinding]:
    steps = list(messages)
    rest = f" The same goes for {listing(steps[1:])}." if len(steps) > _MAX_LISTED else ""
    for step in steps[:1] if rest else steps:
        yield ChainFinding(code, Severity.WARNING, 0, messages[step] + rest, key=("steps", step))
