"""Step in: stop or alter a live run, abandon an instance, send an event."""

import time
from collections.abc import Callable
from typing import Any

from chainflow.api.context import open_store
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.report import RunReport, read_report
from chainflow.engine.launch.identity import describe
from chainflow.engine.runtime import recovery, repository
from chainflow.engine.runtime.command_delivery import send_command
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused, StepFailed
from chainflow.protocols.records import LogEntry
from chainflow.protocols.states import COMPLETED, RunState
from chainflow.steps.values import storable
from chainflow.store.queries import audit_log, events, instances, runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

DELIVERY_SECONDS = 10
_POLL_SECONDS = 0.1


def step_in(
    folder: Folder,
    reference: str | int,
    command: OperatorCommand,
    warn: Callable[[str], None],
    *,
    patience: float = 0,
) -> RunReport:
    """Stop or alter. `patience` is how long to wait for what was told to stop."""
    with open_store(folder) as store:
        with store.read() as tx:
            run_id = find_run(tx, reference).id
        if send_command(store, run_id, command):
            deliver(OutboxSender(store, folder, Workspace(folder).settings.spec.channels), warn)
        give_up = time.monotonic() + patience
        while True:
            with store.read() as tx:
                report = read_report(tx, run_id, utc_now())
            if time.monotonic() >= give_up or report.dead or not _is_stopping(report):
                return report
            time.sleep(_POLL_SECONDS)


def abandon(folder: Folder, reference: str | int, user: str, reason: str | None) -> RunReport:
    with open_store(folder) as store, store.write() as tx:
        named, now = find_run(tx, reference), utc_now()
        instance = instances.get(tx, named.instance_id)
        (last,), name = (
            runs.latest(tx, instance_id=instance.id),
            describe(instance.chain_name, instance.identity),
        )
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
            recovery.close_unowned(tx, last, f"abandoned by {user}", now)
        instances.finish(tx, instance.id, instances.ABANDONED)
        audit_log.write(tx, [last.entry(now, "ABANDON", user_name=user, info=reason)])
        return read_report(tx, last.id, now)


def send_event(folder: Folder, name: str, key: str, payload: Any, user: str) -> int:
    try:
        storable([name, key, payload], "the event")
        (name + key).encode()
    except (StepFailed, UnicodeError) as error:
        raise BadInput(str(error)) from None
    with open_store(folder) as store, store.write() as tx:
        now, info = utc_now(), name + (f" with key {key}" if key else "")
        audit_log.write(tx, [LogEntry(at=now, operation="EVENT", user_name=user, info=info)])
        return events.send(tx, name, key, payload, user, now)


def deliver(sender: OutboxSender, warn: Callable[[str], None]) -> None:
    for message in sender.finish(DELIVERY_SECONDS):
        warn(
            f"'{message.title}' has not reached {message.channel}: {message.undelivered_reason}"
            "\nIt is kept, and the scheduler or the next run tries again. See: chainflow notify list"
        )


def _is_stopping(report: RunReport) -> bool:
    steps = (step for step in report.steps if step.state not in COMPLETED)
    return report.run.pending_final_state is not None or any(step.stopping for step in steps)
