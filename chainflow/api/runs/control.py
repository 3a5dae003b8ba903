"""Act on runs from outside: stop or alter a live run, abandon an instance, or send an event."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from chainflow.api.context import Context
from chainflow.api.runs.event_names import unawaited_warning
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.needs import waive_needs
from chainflow.api.runs.report import RunReport, read_report, with_explanation
from chainflow.api.serialize import Hidden, Key
from chainflow.engine.launch.identity import describe
from chainflow.engine.needs.waiting import pass_turn
from chainflow.engine.runtime import recovery, repository
from chainflow.engine.runtime.command_delivery import send_command
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.state.operator_commands import OperatorCommand, alteration
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused, StepFailed
from chainflow.protocols.records import LogEntry
from chainflow.protocols.states import COMPLETED, RunState
from chainflow.protocols.text import MAX_KEY_BYTES
from chainflow.steps.values import storable
from chainflow.store.backends.base import ValueRefused
from chainflow.store.queries import audit_log, events, instances, runs

DELIVERY_SECONDS = 10
_POLL_SECONDS = 0.1


class SentEvent(NamedTuple):
    """Identifies an event that has been stored."""

    id: Annotated[int, Key("event")]
    name: str
    key: str
    warning: Hidden[str | None]


def stop_run(
    context: Context,
    reference: str | int,
    steps: Sequence[str],
    *,
    reason: str | None,
    warn: Callable[[str], None],
    wait_seconds: float,
) -> RunReport:
    """Stop these steps, or with none the whole run, and wait up to `wait_seconds` for them to end."""
    command = OperatorCommand(verb="stop", user=context.user, reason=reason, steps=steps)
    return _send(context, reference, command, warn, wait_seconds)


def alter_run(
    context: Context,
    reference: str | int,
    steps: Sequence[str],
    state: str | None,
    flags: Mapping[str, bool],
    *,
    redo: bool,
    waive: Sequence[str] = (),
    reason: str | None,
    warn: Callable[[str], None],
) -> RunReport:
    """Set the state or the flags of steps in a live run, or waive its needs. `state` is as a person types it."""
    if waive and not steps:
        run_id = waive_needs(context, reference, waive, reason)
        with context.read() as tx:
            return with_explanation(tx, context.folder, read_report(tx, run_id, utc_now()))
    if waive:
        raise BadInput("a need belongs to the whole run, so --waive goes without steps. Alter those first.")
    return _send(
        context, reference, alteration(context.user, steps, state, flags, redo=redo, reason=reason), warn
    )


def abandon_run(context: Context, reference: str | int, reason: str | None) -> RunReport:
    """Give up the instance of a run, so that it is never restarted and holds no other back."""
    with context.write() as tx:
        named, now = find_run(tx, reference), utc_now()
        instance = instances.get(tx, named.instance_id)
        (last,) = runs.latest(tx, instance_id=instance.id)
        name = describe(instance.chain_name, instance.identity)
        if last.parent_id:
            raise Refused(f"run {last.id} is nested. Abandon run {repository.root_of(tx, last).id} instead.")
        if instance.outcome:
            past = (
                "has already succeeded" if instance.outcome == RunState.SUCCEEDED else "is already abandoned"
            )
            raise Refused(f"{name} {past}.")
        if is_driven(tx, last, now):
            raise Refused(f"{name} is running, as run {last.id}. Stop it first: chainflow stop {last.id}")
        if not last.ended_at:
            recovery.close_unowned(tx, last, f"abandoned by {context.user}", now)
        instances.finish(tx, instance.id, instances.ABANDONED)
        pass_turn(tx, last)
        audit_log.write(tx, [last.entry(now, "ABANDON", user_name=context.user, info=reason)])
        return read_report(tx, last.id, now)


def send_event(context: Context, name: str, key: str, payload: Any) -> SentEvent:
    """Store an event, which is kept until a wait or a job takes it."""
    try:
        storable([name, key, payload], "the event")
        with context.open_store() as store:
            # Beforehand, since the run that takes it may be over a moment later.
            with store.read() as tx:
                warning = unawaited_warning(tx, context, name)
            with store.write() as tx:
                now, info = utc_now(), name + (f" with key {key}" if key else "")
                audit_log.write(tx, [LogEntry(at=now, operation="EVENT", user_name=context.user, info=info)])
                return SentEvent(events.send(tx, name, key, payload, context.user, now), name, key, warning)
    except StepFailed as error:
        raise BadInput(str(error)) from None
    except ValueRefused as error:
        raise BadInput(
            f"{error} Keep an event's name and key to {MAX_KEY_BYTES:,} bytes together, and put the rest in --data."
        ) from None


def deliver_outbox(sender: OutboxSender, warn: Callable[[str], None]) -> None:
    """Wait a little for queued notifications to be delivered, and warn of those that are not."""
    for message in sender.finish(DELIVERY_SECONDS):
        warn(
            f"'{message.title}' has not reached {message.channel}: {message.undelivered_reason}"
            "\nIt is kept, and the scheduler or the next run tries again. See: chainflow notify list"
        )


def _send(
    context: Context,
    reference: str | int,
    command: OperatorCommand,
    warn: Callable[[str], None],
    wait_seconds: float = 0,
) -> RunReport:
    with context.open_store() as store:
        with store.read() as tx:
            run_id = find_run(tx, reference).id
        if send_command(store, run_id, command):
            deliver_outbox(
                OutboxSender(store, context.folder, context.workspace.settings.spec.channels), warn
            )
        give_up = time.monotonic() + wait_seconds
        while True:
            with store.read() as tx:
                report = read_report(tx, run_id, utc_now())
            if time.monotonic() >= give_up or report.dead or not _is_stopping(report):
                return report
            time.sleep(_POLL_SECONDS)


def _is_stopping(report: RunReport) -> bool:
    steps = (step for step in report.steps if step.state not in COMPLETED)
    return report.run.pending_final_state is not None or any(step.stopping for step in steps)
