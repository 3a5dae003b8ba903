"""Step in: stop or alter a live run, abandon an instance, send an event."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection

from chainflow.api.context import find_run, open_store
from chainflow.api.runs.report import RunReport, read_report
from chainflow.engine.handlers.nested import finish_parent_step
from chainflow.engine.launch.identity import describe
from chainflow.engine.runtime import notifications, repository
from chainflow.engine.runtime.driver import utc_now
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.state import operator_commands
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.engine.state.run import LiveRun
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.errors import BadInput, Refused, StepFailed
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.protocols.states import COMPLETED, RunState
from chainflow.steps.values import storable
from chainflow.store.database import Store
from chainflow.store.queries import audit_log, commands, events, instances, runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

ANSWER_SECONDS = 30
DELIVERY_SECONDS = 10
_POLL_SECONDS = 0.05


def step_in(
    folder: Folder,
    reference: str | int,
    act: OperatorCommand,
    warn: Callable[[str], None],
    *,
    patience: float = 0,
) -> RunReport:
    """Stop or alter. `patience` is how long to wait for what was told to stop."""
    with open_store(folder) as store:
        with store.read() as tx:
            run_id = live_run(tx, reference).id
        if perform(store, run_id, act):
            deliver(OutboxSender(store, folder, Workspace(folder).settings.spec.channels), warn)
        give_up = time.monotonic() + patience
        while True:
            with store.read() as tx:
                found = read_report(tx, run_id, utc_now())
            if time.monotonic() >= give_up or found.dead or not _is_stopping(found):
                return found
            time.sleep(_POLL_SECONDS * 2)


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
            repository.close_unowned(tx, last, f"abandoned by {user}", now)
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


def live_run(tx: Connection, reference: str | int) -> RunRecord:
    run = find_run(tx, reference)
    if run.ended_at:
        again = (
            ""
            if run.state is RunState.SUCCEEDED or run.parent_id
            else f" To go on: chainflow restart {run.id}"
        )
        raise Refused(f"run {run.id} is over: it is {run.state}.{again}")
    return run


def perform(store: Store, run_id: int, act: OperatorCommand, *, requeue: bool = False) -> bool:
    """Through the run's driver if it has one. Returns whether a notification was queued here."""
    with store.write() as tx:
        record = live_run(tx, run_id)
        if not is_driven(tx, record, utc_now()):
            return _perform_here(tx, record, act, requeue)
        request = commands.add(tx, run_id, asdict(act))
    refusal = _answer_to(store, request, record)
    if refusal is None:
        return perform(store, run_id, act, requeue=requeue)
    if refusal:
        raise (BadInput if refusal.startswith(operator_commands.BAD_INPUT) else Refused)(
            refusal.removeprefix(operator_commands.BAD_INPUT)
        )
    return False


def deliver(courier: OutboxSender, warn: Callable[[str], None]) -> None:
    for letter in courier.finish(DELIVERY_SECONDS):
        warn(
            f"'{letter.title}' has not reached {letter.channel}: {letter.undelivered_reason}"
            "\nIt is kept, and the scheduler or the next run tries again. See: chainflow notify list"
        )


def _answer_to(store: Store, request: int, record: RunRecord) -> str | None:
    """None if the driver let go of the run before it saw the request."""
    give_up, is_theirs = time.monotonic() + ANSWER_SECONDS, True
    try:
        while is_theirs and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
            with store.read() as tx:
                if commands.get_answer(tx, request) is not None:
                    break
                is_theirs = is_driven(tx, find_run(tx, record.id), utc_now())
    finally:
        with store.write() as tx:
            answer = commands.withdraw(tx, request)
    if answer is None and is_theirs:
        raise Refused(
            f"the process that drives run {record.id} has not answered in {ANSWER_SECONDS} seconds, so nothing was"
            f" done. It may be suspended. To find it: chainflow show {record.id}"
        )
    return answer


def _perform_here(tx: Connection, record: RunRecord, act: OperatorCommand, requeue: bool) -> bool:
    """No rule is evaluated, since no process is there to do what it decides."""
    now, root_record = utc_now(), repository.root_of(tx, record)
    stops_all = act.verb == "stop" and not act.steps
    if root_record.driver_id and not (requeue and not act.steps) and not (stops_all and not record.parent_id):
        raise Refused(
            f"run {root_record.id} has lost its process. First: chainflow resume {root_record.id},"
            f" or chainflow restart {root_record.id}"
        )
    if root_record.driver_id and requeue:
        audit_log.write(tx, [record.entry(now, "RESUME", user_name=act.user, info=act.reason)])
        return False  # A scheduler takes up every dead run.
    root = repository.claim_unowned(tx, root_record, now)
    family = root.run_tree()
    run = next(member for member in family if member.id == record.id)
    if stops_all:
        run.log(now, "STOP", user_name=act.user, info=act.reason)
        _close(run, act.by_whom("stopped"))
    else:
        operator_commands.apply(act, run, now)
    for member in family:
        for step in member.to_interrupt:
            if step in member.children:
                _close(member.children[step], act.by_whom("stopped"))
    for member in reversed(family):
        member.process_completions(now)
    if requeue:
        root.record.state, root.changes.run = RunState.QUEUED, True
    queued = [notifications.announce(tx, member, repository.save(tx, member), now) for member in family]
    return any(queued)


def _close(run: LiveRun, reason: str) -> None:
    now = utc_now()
    repository.close(run, reason, now)
    if run.parent:
        finish_parent_step(run, run.parent, now)


def _is_stopping(found: RunReport) -> bool:
    steps = (step for step in found.steps if step.state not in COMPLETED)
    return found.run.pending_final_state is not None or any(step.stopping for step in steps)
