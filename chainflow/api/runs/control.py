"""Act on runs from outside: stop or alter a live run, or abandon an instance."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from chainflow.api.context import Context
from chainflow.api.runs.lookup import find_run_to_act_on
from chainflow.api.runs.needs import waive_needs
from chainflow.api.runs.report import RunReport, read_report, with_explanation
from chainflow.engine.launch.guards import last_run_mark
from chainflow.engine.launch.identity import describe
from chainflow.engine.needs.waiting import pass_turn
from chainflow.engine.runtime import recovery, repository
from chainflow.engine.runtime.command_delivery import send_command
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.state.operator_commands import OperatorCommand, alteration
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.guards import check_guard
from chainflow.protocols.states import COMPLETED, RunState
from chainflow.protocols.wording import (
    Control,
    run_action,
)
from chainflow.store.queries import audit_log, instances, runs
from chainflow.store.queries.request_keys import Receipt

DELIVERY_SECONDS = 10
_POLL_SECONDS = 0.1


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
    return apply_command(context, reference, command, warn, wait_seconds)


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
            return with_explanation(tx, context, read_report(tx, context, run_id, utc_now()))
    if waive:
        raise BadInput(
            f"a need belongs to the whole run, so {Control.WAIVE} goes without steps. Alter those first."
        )
    return apply_command(
        context, reference, alteration(context.user, steps, state, flags, redo=redo, reason=reason), warn
    )


def abandon_run(
    context: Context, reference: str | int, reason: str | None, guard: str | None = None
) -> RunReport:
    """Give up the instance of a run, so that it is never restarted and holds no other back."""
    with context.write() as tx:
        named, now = find_run_to_act_on(tx, context, reference), utc_now()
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
        if guard is not None:
            check_guard(guard, [last_run_mark(tx, last)], f"{name}, whose latest run is {last.id},")
        if is_driven(tx, last, now):
            raise Refused(
                f"{name} is running, as run {last.id}. Stop it first: {run_action('stop', last.id)}"
            )
        if not last.ended_at:
            recovery.close_unowned(tx, last, f"abandoned by {context.user}", now)
        instances.finish(tx, instance.id, instances.ABANDONED)
        pass_turn(tx, last)
        audit_log.write(tx, [last.entry(now, "ABANDON", user_name=context.user, info=reason)])
        context.record_work(tx, Receipt(abandoned_message(named.id), last.id))
        return read_report(tx, context, last.id, now)


def abandoned_message(run_id: int) -> str:
    return f"Abandoned the instance of run {run_id}."


def deliver_outbox(sender: OutboxSender, warn: Callable[[str], None]) -> None:
    """Wait a little for queued notifications to be delivered, and warn of those that are not."""
    for message in sender.finish(DELIVERY_SECONDS):
        warn(
            f"'{message.title}' has not reached {message.channel}: {message.undelivered_reason}"
            "\nIt is kept, and the scheduler or the next run tries again. See: chainflow notify list"
        )


def apply_command(
    context: Context,
    reference: str | int,
    command: OperatorCommand,
    warn: Callable[[str], None],
    wait_seconds: float = 0,
) -> RunReport:
    """Have a command carried out, and wait up to `wait_seconds` for what it stops to end."""
    command = replace(command, request_key=context.request_key)
    with context.open_store() as store:
        with store.read() as tx:
            run_id = find_run_to_act_on(tx, context, reference).id
        if send_command(store, run_id, command, requeue=command.then_resume):
            deliver_outbox(
                OutboxSender(store, context.folder, context.workspace.settings.spec.channels), warn
            )
        give_up = time.monotonic() + wait_seconds
        while True:
            with store.read() as tx:
                report = read_report(tx, context, run_id, utc_now())
            if time.monotonic() >= give_up or report.dead or not _is_stopping(report):
                return report
            time.sleep(_POLL_SECONDS)


def _is_stopping(report: RunReport) -> bool:
    steps = (step for step in report.steps if step.state not in COMPLETED)
    return report.run.pending_final_state is not None or any(step.stopping for step in steps)
