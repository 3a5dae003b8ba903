"""Queue the notifications that a run's events and its `notify` steps call for."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from chainflow.definitions.notifications import Level, Message, Subscriptions
from chainflow.engine.state.events import RuleKeepsFailing, RunEnded, RunStalled
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import masked_values
from chainflow.notify import events
from chainflow.notify.notice import Notice, attribution_values, command_line
from chainflow.protocols.errors import listing
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.protocols.text import shortened
from chainflow.rules.explain import recorded_facts, unmet_rules

_EVENTS: dict[RunState, tuple[str, Level]] = {
    RunState.FAILED: ("failed", "error"),
    RunState.CHAIN_STALLED: ("stalled", "error"),
    RunState.STOPPED: ("stopped", "warning"),
    RunState.SUCCEEDED: ("succeeded", "success"),
}
# A step has one of these unless it reports its own, so they say nothing of the run.
_ORDINARY = frozenset({"COMPLETED", "FAILED", "STOPPED"})
_MOST_LISTED = 3
_LONGEST_LINE = 1000


def queue_for_event(tx: Connection, run: LiveRun, cause: RunEnded | RunStalled, now: datetime) -> bool:
    """Tell the subscribers that the run has ended or stalled. Return whether anything was queued."""
    record = run.record
    # A run that stalled may have gone on within the same tick.
    if record.state not in _EVENTS or not (sections := _subscriptions(run)):
        return False
    # A run ends once, but may stall again and again.
    key = f"{record.generation} {record.id} {cause.at.timestamp() if isinstance(cause, RunStalled) else ''}"
    queued = False
    for event, messages, default, facts in _subscribed_events(run, sections):
        values = _message_values(run) | facts | masked_values(run)
        queued |= events.publish(
            tx,
            messages,
            default,
            values,
            about=run.chain.attribution,
            event=event,
            key=key,
            now=now,
            run_id=run.id,
        )
    return queued


def queue_for_rule_error(tx: Connection, run: LiveRun, cause: RuleKeepsFailing, now: datetime) -> bool:
    """Tell those who would hear of a stall that a rule cannot be evaluated."""
    since = cause.since.astimezone(run.record.planned.tzinfo).isoformat(" ", "seconds")
    opening = [
        f"A rule of run {run.id} has been unable to fire since {since}.",
        shortened(cause.reason, _LONGEST_LINE),
    ]
    commands = [
        f"To see the run: {command_line('show', run.id)}",
        f"Once the cause is mended, to try the rule at once: {command_line('resume', run.root.id)}",
    ]
    body = paragraphs(opening, run_details(run), commands)
    default = Notice(f"{run.chain.name} cannot evaluate a rule (run {run.id})", body, "error")
    return _queue_as_stall(tx, run, default, f"rule {cause.since.timestamp()}", {"error": cause.reason}, now)


def queue_for_wait_error(tx: Connection, run: LiveRun, step: str, error: str, now: datetime) -> bool:
    """Tell those who would hear of a stall that a wait's query or server keeps failing, once for each attempt."""
    wait = run.definition(step).wait
    if wait and wait.file:
        subject, trouble = "files on a server that does not answer", "reach the server"
    else:
        subject, trouble = "a query that keeps failing", "run the query"
    opening = [
        f"Step {step} of run {run.id} waits for {subject}. It goes on trying.",
        shortened(error, _LONGEST_LINE),
    ]
    body = paragraphs(opening, run_details(run), [f"To see the run: {command_line('show', run.id)}"])
    default = Notice(f"{run.chain.name} cannot {trouble} of {step} (run {run.id})", body, "error")
    occasion = f"wait {run.steps[step].position} {run.steps[step].attempts}"
    return _queue_as_stall(tx, run, default, occasion, {"step": step, "error": error}, now)


def _queue_as_stall(
    tx: Connection, run: LiveRun, default: Notice, occasion: str, facts: dict[str, str], now: datetime
) -> bool:
    """Queue a notice for the subscribers to `stalled` of this run, and of each run that it is nested in."""
    return _queue_up_the_tree(
        tx, run, "stalled", lambda section: section.stalled, default, occasion, facts, now
    )


def queue_for_approval(
    tx: Connection, run: LiveRun, default: Notice, occasion: str, facts: dict[str, str], now: datetime
) -> bool:
    """Queue a request for the subscribers to `approval` or, if it has none, for the channels of `stalled`."""
    is_subscribed = any(section.approval for each in run.with_parents() for section in _subscriptions(each))

    def pick(section: Subscriptions) -> Iterable[Message]:
        if is_subscribed:
            return section.approval
        return (Message.model_construct(to=message.to) for message in section.stalled)

    return _queue_up_the_tree(tx, run, "approval", pick, default, occasion, facts, now)


def _queue_up_the_tree(
    tx: Connection,
    run: LiveRun,
    event: str,
    pick: Callable[[Subscriptions], Iterable[Message]],
    default: Notice,
    occasion: str,
    facts: dict[str, str],
    now: datetime,
) -> bool:
    key, queued = f"{run.record.generation} {run.id} {occasion}", False
    for each in reversed(run.with_parents()):
        if messages := [message for section in _subscriptions(each) for message in pick(section)]:
            values = _message_values(each) | facts | masked_values(each)
            queued |= events.publish(
                tx,
                messages,
                default,
                values,
                about=each.chain.attribution,
                event=event,
                key=key,
                now=now,
                run_id=run.id,
            )
    return queued


def queue_step_message(tx: Connection, run: LiveRun, step_name: str, key: str, now: datetime) -> bool:
    """Queue a `notify` step's message, once for this key. Raises BadInput if a template fails."""
    message = run.chain.steps[step_name].notify
    assert message is not None
    body = paragraphs(
        [f"Run {run.id} has reached the step {step_name}.", *_describe_failures(run)], run_details(run)
    )
    default = Notice(f"{run.chain.name}: {step_name} (run {run.id})", body, "info")
    about = run.chain.attribution
    values = {"event": "step", **attribution_values(about), **_message_values(run), **masked_values(run)}
    notice = default.attributed(about).with_template(message, values)
    return events.enqueue(tx, message.to, notice, event="step", key=key, now=now, run_id=run.id)


def _subscriptions(run: LiveRun) -> list[Subscriptions]:
    record = run.record
    # A nested run bears the name of its parent's job, whose subscribers hear from the parent.
    return events.subscriptions(
        run.chain, [record.job_name] if record.job_name and not record.parent_id else []
    )


def _subscribed_events(
    run: LiveRun, sections: list[Subscriptions]
) -> Iterator[tuple[str, list[Message], Notice, dict[str, Any]]]:
    """Yield each event that somebody has asked for, with its default wording and the facts that are its own."""
    event, level = _EVENTS[run.record.state]
    if messages := [message for section in sections for message in getattr(section, event)]:
        culprits = [step.name for step in run.culprits()] if level == "error" else []
        where = (
            f" {'at' if event == 'failed' else 'after'} {listing(culprits, _MOST_LISTED)}" if culprits else ""
        )
        yield (
            event,
            messages,
            Notice(f"{run.chain.name} {event}{where} (run {run.id})", describe_run(run), level),
            {},
        )
    for section in sections if run.record.ended_at else ():
        for status, subscribed in section.exit_status.items():
            steps = [step.name for step in run.steps.values() if _reported(step, status)]
            if steps or status.upper() == str(run.record.exit_status).upper():
                opening = [f"{listing(steps)} reported {status}."] if steps else []
                title = f"{run.chain.name} ended with {status} (run {run.id})"
                default = Notice(title, paragraphs(opening, [describe_run(run)]), "warning")
                facts = {"exit_status": status} | ({"step": steps[0]} if steps else {})
                yield f"exit status {status.upper()}", list(subscribed), default, facts


def _reported(step: StepRecord, status: str) -> bool:
    """Tell whether the step reported this status in this run. A kept result was announced by its own run."""
    own = (step.exit_status or "").upper()
    return own == status.upper() and own not in _ORDINARY and step.kept_from is None


def _message_values(run: LiveRun) -> dict[str, Any]:
    """Return what a message's templates see besides what a step's do. None is ever missing."""
    record, first = run.record, next(iter(run.culprits()), None)
    own_reason = None if record.state is RunState.SUCCEEDED else record.reason
    return {
        "chain": record.chain_name,
        "job": record.job_name or "",
        "step": first.name if first else "",
        "error": (first and (first.error or first.note)) or own_reason or "",
        "error_code": (first.error_code if first else record.error_code) or 0,
        "exit_status": record.exit_status or "",
    }


def describe_run(run: LiveRun) -> str:
    """Write the body of a message about a run that has ended or stalled."""
    record = run.record
    code = f" with code {record.error_code}" if record.state is RunState.FAILED else ""
    reason = f": {record.reason}" if record.reason and record.state is not RunState.SUCCEEDED else "."
    outcome = shortened(f"Run {run.id} {_EVENTS[record.state][0]}{code}{reason}", _LONGEST_LINE)
    unmet = (
        list(_describe_unmet_rules(run))
        if record.state is RunState.CHAIN_STALLED and not _is_paused(run)
        else []
    )
    return paragraphs(
        [*_describe_failures(run), outcome, *unmet], run_details(run), list(_next_commands(run))
    )


def _describe_failures(run: LiveRun) -> Iterator[str]:
    culprits = run.culprits()
    for step in culprits[:_MOST_LISTED]:
        outcome = f"failed with code {step.error_code}" if step.state is StepState.FAILED else "was stopped"
        why = step.error or step.note
        yield shortened(f"Step {step.name} {outcome}" + (f": {why}" if why else "."), _LONGEST_LINE)
    if len(culprits) > _MOST_LISTED:
        yield f"The same goes for {listing([step.name for step in culprits[_MOST_LISTED:]])}."


def _describe_unmet_rules(run: LiveRun) -> Iterator[str]:
    rule_set = run.chain.rule_set
    facts = recorded_facts(rule_set, run.record.facts)
    for rule, parts in unmet_rules(rule_set, lambda name: run.steps[name].status, facts)[:_MOST_LISTED]:
        needs = listing([str(part.wanted) for part in parts], _MOST_LISTED)
        yield shortened(f"The rule on line {rule.line} needs {needs}.", _LONGEST_LINE)


def run_details(run: LiveRun) -> list[str]:
    record = run.record
    facts = {
        "Job": record.job_name,
        "Part of": record.parent_id and f"run {record.parent_id}, as its step {record.parent_step}",
        "Parameters": ", ".join(f"{name}={value}" for name, value in record.params.items()),
        "Planned": record.planned.isoformat(" ", "seconds"),
    }
    return [shortened(f"{name}: {fact}", _LONGEST_LINE) for name, fact in facts.items() if fact]


def _next_commands(run: LiveRun) -> Iterator[str]:
    record = run.record
    for step in run.culprits():
        if step.started_at and run.chain.steps[step.name].needs_process:
            yield f"To see the log: {command_line('logs', run.id, step.name)}"
            break
    yield f"To see the run: {command_line('show', run.id)}"
    if record.parent_id or record.state is RunState.SUCCEEDED:
        return
    if _is_paused(run):
        yield f"To go on: {command_line('resume', run.id)}"
    elif run.chain.spec.restartable:
        yield f"To try again from there: {command_line('restart', run.id)}"


def _is_paused(run: LiveRun) -> bool:
    return not run.record.ended_at and any(step.state is StepState.PAUSED for step in run.steps.values())


def paragraphs(*groups: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in groups if lines)
