"""What is on queues and workers when a run that has lost its driver is to be closed."""

from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.state.outcomes import cancel_unstarted_attempt, record_outcome
from chainflow.engine.state.run import LiveRun
from chainflow.executors.remote_state import RemoteAttemptState
from chainflow.protocols.errors import Refused, listing
from chainflow.protocols.records import RunRecord
from chainflow.store import pg_notify
from chainflow.store.backends.base import is_postgres
from chainflow.store.queries import remote_attempts, runs


def revoke_remote_attempts(tx: Connection, run: LiveRun, now: datetime) -> None:
    """Keep the results that have come in, and have the workers kill the rest."""
    for placement in remote_attempts.of_run(tx, run.id):
        name, news = placement.step_name, RemoteAttemptState.from_json(placement.report)
        if remote_attempts.remove_unclaimed(tx, placement.id):
            cancel_unstarted_attempt(run, name, now)
            continue
        remote_attempts.remove(tx, placement)
        pg_notify.notify(tx, placement.worker_id)
        run.update(name, news.update, now)
        if news.outcome:
            record_outcome(run, name, news.outcome, now)


def refuse_while_on_workers(tx: Connection, run: RunRecord) -> None:
    """A restart would run those steps a second time, beside the first or in ignorance of its result."""
    if is_postgres(tx) and not run.ended_at and (steps := _placed_steps(tx, run)):
        raise Refused(
            f"run {run.id} has lost its process, but had handed {listing(steps)} to the workers."
            f" To go on with it: chainflow resume {run.id}; to end it first: chainflow stop {run.id}"
        )


def _placed_steps(tx: Connection, run: RunRecord) -> list[str]:
    nested = (step for child in runs.live_children(tx, run.id) for step in _placed_steps(tx, child))
    return [*(placement.step_name for placement in remote_attempts.of_run(tx, run.id)), *nested]
