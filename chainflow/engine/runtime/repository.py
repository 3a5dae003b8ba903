"""A run together with the runs nested in it: read them back, save them, or close them with no driver."""

from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.runtime.recall import revoke_remote_attempts
from chainflow.engine.state.outcomes import mark_interrupted
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.executors.processes import kill_owned_by
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import Refused
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import STOPPED_CODE, RunState, StepStatus
from chainflow.store.queries import audit_log, definitions, instances, jobs, remote_attempts, runs


def root_of(tx: Connection, run: RunRecord) -> RunRecord:
    parent = runs.get(tx, run.parent_id) if run.parent_id else None
    return root_of(tx, parent) if parent else run


def claim_run_tree(
    tx: Connection, record: RunRecord, owner: str | None, chain: Chain | None = None
) -> LiveRun | None:
    """Change the family's owner, and end what a dead one left running. None if another process was quicker."""
    before = record.driver_id
    if not runs.change_owner(tx, record, owner):
        return None
    if before and before != owner and not record.parent_id:
        kill_owned_by(f"{before}/")
    chain = chain if chain and chain.digest == record.digest else definitions.pinned(tx, record.digest)
    run = LiveRun(
        record, chain, runs.steps_of(tx, record.id), runs.attempts_of(tx, record.id, only_live=True)
    )
    for nested in runs.live_children(tx, record.id) if chain.children else ():
        step = str(nested.parent_step)
        if child := claim_run_tree(tx, nested, owner, chain.children[step]):
            run.children[step], child.parent = child, run
    return run


def claim_unowned(tx: Connection, record: RunRecord, now: datetime) -> LiveRun:
    if run := claim_run_tree(tx, record, None):
        for member in run.run_tree():
            revoke_remote_attempts(tx, member, now)
        return run
    raise Refused(f"another process has just taken up run {record.id}. See: chainflow show {record.id}")


def save(tx: Connection, run: LiveRun) -> Changes:
    changes, run.changes, record = run.changes, Changes(), run.record
    runs.add_steps(tx, changes.parts)
    runs.save_steps(tx, changes.steps.values())
    for attempt in changes.erased:
        remote_attempts.delete_attempt_record(tx, run.id, attempt.step_name, attempt.number)
    runs.save_attempts(tx, changes.ended, changes.begun.values())
    audit_log.write(tx, changes.log)
    if changes.run:
        runs.save(tx, record)
    if changes.run and record.state is RunState.SUCCEEDED:
        instances.finish(
            tx, record.instance_id, record.state, has_nested=bool(run.chain.children or record.restart_of)
        )
    if changes.run and record.ended_at and record.job_name and not record.parent_id:
        jobs.record_run_end(tx, record)
    return changes


def close_unowned(tx: Connection, record: RunRecord, reason: str, now: datetime) -> None:
    """End a run that has stalled, is queued or has lost its process."""
    died = "its process died; " if record.driver_id else ""
    for run in close(claim_unowned(tx, record, now), died + reason, now):
        save(tx, run)


def close(root: LiveRun, reason: str, now: datetime) -> list[LiveRun]:
    """With no process left, there is nothing to wait for. Returns the runs that it ended."""
    family = root.run_tree()
    for run in reversed(family):
        for name in list(run.attempts):
            if not run.definition(name).needs_process:
                run.end_attempt(name, Outcome(StepStatus.stopped()), now)
            elif name not in run.parts:
                mark_interrupted(run, name, now)
        run.stop(reason, now)
        # Even if END had fired: that run never finished, and whoever closes it must be able to go on from it.
        run.record.pending_final_state, run.record.error_code = RunState.STOPPED, STOPPED_CODE
        run.process_completions(now)
    return family
