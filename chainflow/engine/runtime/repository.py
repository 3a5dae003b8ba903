"""Read a run from the store into memory, and save what has changed in it."""

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.protocols.records import RunRecord
from chainflow.protocols.secrets import Revealer
from chainflow.store.queries import approvals, audit_log, definitions, remote_attempts, runs


def root_of(tx: Connection, run: RunRecord) -> RunRecord:
    """Return the outermost run that this one is nested in, or else the run itself."""
    parent = runs.get(tx, run.parent_id) if run.parent_id else None
    return root_of(tx, parent) if parent else run


def chain_of(tx: Connection, run: RunRecord, known: Chain | None = None) -> Chain:
    """Return the definition that the run is pinned to, without reading it if it is the one that is `known`."""
    return known if known and known.digest == run.digest else definitions.pinned(tx, run.digest)


def load(tx: Connection, record: RunRecord, chain: Chain, revealer: Revealer | None) -> LiveRun:
    attempts = runs.attempts_of(tx, record.id, only_live=True)
    return LiveRun(record, chain, runs.steps_of(tx, record.id), attempts, revealer)


def save(tx: Connection, run: LiveRun) -> Changes:
    """Write the run's changes, and return them. Their events are still to be handled."""
    changes = run.take_changes()
    runs.add_steps(tx, changes.parts)
    runs.save_steps(tx, changes.steps.values())
    for attempt in changes.erased:
        remote_attempts.delete_attempt_record(tx, run.id, attempt.step_name, attempt.number)
    runs.save_attempts(tx, changes.ended, changes.begun.values())
    audit_log.write(tx, changes.log)
    for user in changes.starters:
        approvals.add_starter(tx, run.root.record.instance_id, user)
    if changes.run:
        runs.save(tx, run.record)
    return changes
