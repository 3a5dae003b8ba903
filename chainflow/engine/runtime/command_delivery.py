"""Get an operator's command to its run: through the store if the run has a driver, and otherwise on the spot."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.engine.runtime import command_guards, recovery, repository, run_events
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state import operator_commands
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.engine.state.outcomes import close_run_tree, finish_parent_step
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.wording import (
    Surface,
    run_action,
    worded_for,
)
from chainflow.store.database import Store
from chainflow.store.queries import audit_log, commands, request_keys, runs
from chainflow.store.queries.commands import PendingCommand
from chainflow.store.queries.request_keys import Receipt, RequestKey

ANSWER_SECONDS = 30
_POLL_SECONDS = 0.05
# Begins the answer to a command that was mistaken rather than untimely.
_BAD_INPUT = "bad input: "


def read_live_run(tx: Connection, run_id: int) -> RunRecord:
    """Return a run that has not ended. Raises Refused."""
    if (run := runs.get(tx, run_id)) is None:
        raise Refused(f"run {run_id} is over, and has been purged.")
    if run.ended_at:
        can_restart = run.state is not RunState.SUCCEEDED and not run.parent_id
        advice = f" To go on: {run_action('restart', run.id)}" if can_restart else ""
        raise Refused(f"run {run.id} is over: it is {run.state}.{advice}")
    return run


def send_command(store: Store, run_id: int, command: OperatorCommand, *, requeue: bool = False) -> bool:
    """Have the command carried out, and return whether this process has queued a notification.

    With `requeue`, a run that has no driver is left for a scheduler. Raises Refused or BadInput.
    """
    with store.write() as tx:
        record = read_live_run(tx, run_id)
        if not is_driven(tx, record, utc_now()):
            has_notified = _apply_without_driver(tx, record, command, requeue, utc_now())
            _record_key(tx, command, run_id, repository.root_of(tx, record).id, utc_now())
            return has_notified
        command_id = commands.add(tx, run_id, asdict(command))
    refusal = _wait_for_answer(store, command_id, run_id)
    if refusal is None:
        return send_command(store, run_id, command, requeue=requeue)
    if refusal:
        raise (BadInput if refusal.startswith(_BAD_INPUT) else Refused)(refusal.removeprefix(_BAD_INPUT))
    return False


def poll_commands(
    driver_id: str, owned: Mapping[int, LiveRun], tx: Connection, now: datetime
) -> list[TickAction]:
    """Return the actions that answer the commands sent to a driver's runs."""
    return [partial(_answer, pending, owned) for pending in commands.pending_for(tx, driver_id)]


def apply_as_driver(command: OperatorCommand, run: LiveRun, tick: Tick) -> None:
    """Carry out a command on a run of the tick's driver. Raises Refused or BadInput, having changed nothing."""
    if not all(tick.lock_for_update(member) for member in run.run_tree()):
        raise Refused(f"run {run.id} is over, or has passed to another process.")
    operator_commands.apply(command, run, tick.now)
    for member in run.run_tree():
        if member.record.started_at and (member.changes.steps or command.resumes):
            member.request_evaluation()


def _answer(pending: PendingCommand, owned: Mapping[int, LiveRun], tick: Tick) -> None:
    """Carry out a command as its run's driver, and leave the answer for its sender."""
    # The sender may have given up waiting, and taken the command back.
    if (run := owned.get(pending.run_id)) and commands.set_answer(tick.tx, pending.id, ""):
        command = OperatorCommand(**pending.command)
        try:
            # A command must meet the run with every result that has come in.
            if tick.lock_for_update(run):
                run.process_completions(tick.now)
            with worded_for(Surface(command.surface)):
                # Beforehand, since no rollback undoes a change to a live run.
                if command.request_key:
                    request_keys.check_unused(tick.tx, RequestKey(*command.request_key), tick.now)
                command_guards.check_live_run(tick.tx, command, run)
                apply_as_driver(command, run, tick)
            _record_key(tick.tx, command, run.id, run.with_parents()[-1].id, tick.now)
        except Refused as refusal:
            commands.set_answer(tick.tx, pending.id, str(refusal))
        except BadInput as mistake:
            commands.set_answer(tick.tx, pending.id, f"{_BAD_INPUT}{mistake}")


def _record_key(tx: Connection, command: OperatorCommand, run_id: int, root_id: int, now: datetime) -> None:
    if command.request_key:
        summary = command.summary(run_id, root_id)
        receipt = Receipt(summary, root_id, [root_id]) if command.resumes else Receipt(summary, run_id)
        request_keys.use(tx, RequestKey(*command.request_key), receipt, now)


def _wait_for_answer(store: Store, command_id: int, run_id: int) -> str | None:
    """Return the driver's refusal, "" if it has agreed, or None if it let go of the run before it saw the command."""
    give_up, has_driver = time.monotonic() + ANSWER_SECONDS, True
    try:
        while has_driver and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
            with store.read() as tx:
                if commands.get_answer(tx, command_id) is not None:
                    break
                has_driver = (run := runs.get(tx, run_id)) is not None and is_driven(tx, run, utc_now())
    finally:
        with store.write() as tx:
            answer = commands.withdraw(tx, command_id)
    if answer is None and has_driver:
        raise Refused(
            f"the process that drives run {run_id} has not answered in {ANSWER_SECONDS} seconds, so nothing was"
            f" done. It may be suspended. To find it: {run_action('show', run_id)}"
        )
    return answer


def _apply_without_driver(
    tx: Connection, record: RunRecord, command: OperatorCommand, requeue: bool, now: datetime
) -> bool:
    """Change the run, but evaluate no rule, since no process is there to do what it decides."""
    root_record = repository.root_of(tx, record)
    stops_the_run = command.verb == "stop" and not command.steps
    if (
        root_record.driver_id
        and not (requeue and not command.steps)
        and not (stops_the_run and not record.parent_id)
    ):
        raise Refused(
            f"run {root_record.id} has lost its process. First: {run_action('resume', root_record.id)},"
            f" or {run_action('restart', root_record.id)}"
        )
    if root_record.driver_id and requeue:
        command_guards.check_stored_run(tx, command, record.id)
        audit_log.write(tx, [record.entry(now, "RESUME", user_name=command.user, info=command.reason)])
        return False  # A scheduler takes up every dead run.
    root = recovery.claim_unowned(tx, root_record, now)
    tree = root.run_tree()
    run = next(member for member in tree if member.id == record.id)
    command_guards.check_live_run(tx, command, run)
    if stops_the_run:
        run.log(now, "STOP", user_name=command.user, info=command.reason)
        _close(run, command.by_whom("stopped"), now)
    else:
        operator_commands.apply(command, run, now)
    for member in tree:
        for step in member.to_interrupt:
            if step in member.children:
                _close(member.children[step], command.by_whom("stopped"), now)
    for member in reversed(tree):
        member.process_completions(now)
    if requeue and not root_record.waits_for:
        root.requeue()
    effects = [run_events.handle(tx, member, repository.save(tx, member).events, now) for member in tree]
    return any(each.outbox_changed for each in effects)


def _close(run: LiveRun, reason: str, now: datetime) -> None:
    close_run_tree(run, reason, now)
    if run.parent:
        finish_parent_step(run, run.parent, now)
