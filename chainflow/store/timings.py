"""How long the steps of a chain's latest runs took."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from chainflow.protocols.states import StepState
from chainflow.store.schema.history import run_steps


class StepTiming(NamedTuple):
    run_id: int
    name: str
    state: StepState
    error_code: int | None
    exit_status: str | None
    attempts: int
    epoch: str | None
    started_at: datetime
    ended_at: datetime | None
    counters: dict[str, int] | None


def step_timings(tx: Connection, run_ids: Collection[int]) -> list[StepTiming]:
    """Oldest first. Kept, skipped and assumed steps had no attempt, so they are left out, as are parts."""
    query = select(*(run_steps.c[name] for name in StepTiming._fields)).where(
        run_steps.c.run_id.in_(run_ids), run_steps.c.part_of.is_(None), run_steps.c.attempts > 0
    )
    return [StepTiming(*row) for row in tx.execute(query.order_by(run_steps.c.run_id))]
