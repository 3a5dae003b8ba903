"""Take over a run whose driver has died or let go of it, so as to carry it on or to close it."""

import time
from datetime import datetime
from functools import lru_cache

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.runtime import repository, run_events
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.state.outcomes import cancel_unstarted_attempt, close_run_tree, record_outcome
from chainflow.engine.state.run import LiveRun
from chainflow.executors.processes import kill_owned_by
from chainflow.executors.remote_state import RemoteAttemptState
from chainflow.protocols.errors import Refused, listing
from chainflow.protocols.records import QUARANTINE, RunRecord
from chainflow.protocols.secrets import Revealer
from chainflow.protocols.states import RunState
from chainflow.protocols.text import shortened
from chainflow.protocols.wording import (
    run_action,
)
from chainflow.store import pg_notify
from chainflow.store.backends.base import is_postgres
from chainflow.store.queries import remote_attempts, runs

_KILLS_LAST_SECONDS = 2
_LONGEST_REASON = 500


def is_orphan(tx: Connection, run: RunRecord, now: datetime) -> bool:
    """Tell whether an outermost run needs a driver: it is queued, or its own has died."""
    is_wanted = (run.state is RunState.QUEUED and not run.waits_for) or run.driver_id is not None
    return is_wanted and not (run.parent_id or run.ended_at or is_driven(tx, run, now))


def claim_run_tree(
    tx: Connection, record: RunRecord, chain: Chain, owner: str | None, revealer: Revealer | None = None
) -> LiveRun | None:
    """Give a run and those nested in it a new owner, and kill what the old one left running.

    Returns None if another process was quicker.
    """
    before = record.driver_id
    if not runs.change_owner(tx, record, owner):
        return None
    if before and before != owner and not record.parent_id:
        _kill_leftovers(before, int(time.monotonic()) // _KILLS_LAST_SECONDS)
    run = repository.load(tx, record, chain, revealer)
    for nested in runs.live_children(tx, record.id) if chain.children else ():
        step = str(nested.parent_step)
        if child := claim_run_tree(
            tx, nested, repository.chain_of(tx, nested, chain.child(step)), owner, revealer
        ):
            run.attach_child(step, child)
    return run


def claim_unowned(tx: Connection, record: RunRecord, now: datetime) -> LiveRun:
    """Take a run for the length of this transaction, with no driver. Raises Refused."""
    if run := claim_run_tree(tx, record, repository.chain_of(tx, record), None):
        for member in run.run_tree():
            _revoke_remote_attempts(tx, member, now)
        return run
    raise Refused(f"another process has just taken up run {record.id}. See: {run_action('show', record.id)}")


def close_unowned(tx: Connection, record: RunRecord, reason: str, now: datetime) -> None:
    """End a run that has stalled, is queued or has lost its driver. Nobody is notified."""
    died = "its process died; " if record.driver_id else ""
    for run in close_run_tree(claim_unowned(tx, record, now), died + reason, now):
        run_events.handle(tx, run, repository.save(tx, run).events, now, notify=False)


def fail_run_tree(tx: Connection, root: LiveRun, cause: str, now: datetime) -> list[LiveRun]:
    """End a run that its driver cannot carry on, without the results that may be the cause. Return the whole tree."""
    for member in root.run_tree():
        _revoke_remote_attempts(tx, member, now, keep_results=False)
    reason = shortened(
        root.revealer.revealed.mask(f"chainflow could not carry it on: {cause}"), _LONGEST_REASON
    )
    return close_run_tree(root, reason, now, failed=True)


def quarantine(tx: Connection, record: RunRecord, error: Exception) -> None:
    """Leave a run that cannot even be ended to a person. If it had a driver, it counts as dead from now on."""
    # Only the kind of error, since the run's secrets may not be at hand to be masked.
    record.reason = f"its driver cannot take it up, and has logged why: {type(error).__name__}"
    record.driver_id = record.driver_id and QUARANTINE
    runs.save(tx, record)
    for nested in runs.live_children(tx, record.id):
        quarantine(tx, nested, error)


def refuse_while_on_workers(tx: Connection, run: RunRecord) -> None:
    """Refuse a restart that would run steps again beside their remote attempts, or in ignorance of their results."""
    if is_postgres(tx) and not run.ended_at and (steps := _remote_steps(tx, run)):
        raise Refused(
            f"run {run.id} has lost its process, but had handed {listing(steps)} to the workers."
            f" To go on with it: {run_action('resume', run.id)}; to end it first: {run_action('stop', run.id)}"
        )


def _remote_steps(tx: Connection, run: RunRecord) -> list[str]:
    nested = (step for child in runs.live_children(tx, run.id) for step in _remote_steps(tx, child))
    return [*(attempt.step_name for attempt in remote_attempts.of_run(tx, run.id)), *nested]


@lru_cache(maxsize=8)
def _kill_leftovers(driver_id: str, period: int) -> None:
    """Kill what a dead driver left running. This reads every process, so it is done once for a batch of its runs."""
    kill_owned_by(f"{driver_id}/")


def _revoke_remote_attempts(
    tx: Connection, run: LiveRun, now: datetime, *, keep_results: bool = True
) -> None:
    """Record the results that have come in, and have the workers kill the rest."""
    for attempt in remote_attempts.of_run(tx, run.id):
        name, state = attempt.step_name, RemoteAttemptState.from_json(attempt.report)
        if remote_attempts.remove_unclaimed(tx, attempt.id):
            cancel_unstarted_attempt(run, name, now)
            continue
        remote_attempts.remove(tx, attempt)
        pg_notify.notify(tx, attempt.worker_id)
        if keep_results:
            run.update(name, state.update, now)
            if state.outcome:
                record_outcome(run, name, state.outcome, now)
