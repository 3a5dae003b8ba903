"""Fail a run that has waited for a need longer than its `timeout`."""

from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.runtime import recovery, repository, run_events
from chainflow.engine.runtime.effects import RunEffects
from chainflow.protocols.errors import listing
from chainflow.protocols.formats import write_duration
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import TIMED_OUT
from chainflow.store.queries import run_needs


def fail_if_overdue(tx: Connection, record: RunRecord, now: datetime) -> RunEffects | None:
    """End the run if its time is up, and return what follows from that."""
    if record.wait_until is None or record.wait_until > now:
        return None
    missing = [str(need.needed) for need in run_needs.of_run(tx, record.id) if need.is_missing]
    waited = write_duration(record.wait_until - record.created_at)
    run = recovery.claim_unowned(tx, record, now)
    run.fail(f"timed out after waiting {waited} for {listing(missing, 10)}", now, TIMED_OUT)
    run.process_completions(now)
    return run_events.handle(tx, run, repository.save(tx, run).events, now)
