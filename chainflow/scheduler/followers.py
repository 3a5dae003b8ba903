"""Work out the firings that a job's success gives its followers, the jobs that it triggers.

A firing's work may also be done by a run that is not the job's, such as one started by hand. The firing is then
skipped, but is tied to that run, so that the followers fire once the instance has succeeded.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.launch.open import last_run_for
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.store.queries import firings, runs
from chainflow.store.queries.firings import Firing

FollowerFirings = Iterator[tuple[LoadedJob, Firing]]


def tie_to_instance(tx: Connection, job: LoadedJob, skipped: Firing) -> RunRecord | None:
    """Tie a firing to the last run of the instance that it could not start. Return the run if the tie is new."""
    run = None
    with suppress(BadInput):
        run = last_run_for(tx, job.run_request(skipped.planned_at, skipped.details))
    if run is None or firings.of_instance(tx, job.name, run.instance_id):
        return None
    # The job hears of the end of its own run in any case, and must not take a failure for this firing's.
    if run.job_name == job.name and run.state is not RunState.SUCCEEDED:
        return None
    firings.save(tx, replace(skipped, run_id=run.id, due_at=None))
    return run


def after_own_run(
    tx: Connection, job: str, followers: Sequence[LoadedJob], run: RunRecord
) -> FollowerFirings:
    """Yield the firings that follow a success of one of the job's own runs."""
    # A firing that has restarted somebody else's run has a planned time of its own.
    leader = firings.of_run(tx, job, run.id) if followers and run.restart_of else None
    for follower in followers:
        yield follower, _firing(follower, job, run, (leader or run).planned_at, run.ended_at)


def after_tied_run(
    tx: Connection, job: str, followers: Sequence[LoadedJob], run: RunRecord, due_at: datetime | None
) -> FollowerFirings:
    """Yield the firings that follow the success of a tied instance, for the followers that have had none for it."""
    if not (followers and (tied := firings.of_instance(tx, job, run.instance_id))):
        return
    successes = [each for each in runs.of_instance(tx, run.instance_id) if each.state is RunState.SUCCEEDED]
    times = {firing.planned_at for firing in tied} | {success.planned_at for success in successes}
    planned_at = max(firing.planned_at for firing in tied)
    causes = {_cause(job, success) for success in successes}
    for follower in followers:
        if not firings.has_any(tx, follower.name, times, causes):
            yield follower, _firing(follower, job, run, planned_at, max(planned_at, due_at or planned_at))


def _firing(
    follower: LoadedJob, job: str, run: RunRecord, planned_at: datetime, due_at: datetime | None
) -> Firing:
    """Return a follower's firing. It keeps the planned time of what it follows, and so its business date."""
    details = {"job": job, "run": run.id, "params": run.params, "exit_status": run.exit_status}
    return Firing(
        job_name=follower.name, planned_at=planned_at, cause=_cause(job, run), details=details, due_at=due_at
    )


def _cause(job: str, run: RunRecord) -> str:
    return f"run {run.id} of {job}"
