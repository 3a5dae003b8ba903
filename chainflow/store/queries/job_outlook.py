"""Count the jobs that are to fire, and name those that an overview mentions, without reading them all."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select, true

from chainflow.store import views
from chainflow.store.schema.columns import is_among


class JobCounts(NamedTuple):
    """Counts the jobs that are enabled and not completed, those with a next firing, and those whose is overdue."""

    active: int
    coming: int
    overdue: int
    overdue_since: datetime | None


def count(tx: Connection, chains: Collection[str] | None, overdue_before: datetime) -> JobCounts:
    job = views.source(tx, "jobs").c
    # A job with a next firing has not completed, and to know that takes no look at its last run.
    is_active = (job.enabled == "TRUE") & (job.next_run_date.is_not(None) | (job.state != "COMPLETED"))
    overdue = case((job.next_run_date < overdue_before, job.next_run_date))
    counts = (
        func.count(case((is_active, 1))),
        func.count(job.next_run_date),
        func.count(overdue),
        func.min(overdue),
    )
    return JobCounts(*tx.execute(select(*counts).where(_is_of(job.job_action, chains))).one())


def soonest(tx: Connection, chains: Collection[str] | None, most: int) -> list[str]:
    job = views.source(tx, "jobs").c
    query = select(job.job_name).where(job.next_run_date.is_not(None), _is_of(job.job_action, chains))
    return list(tx.scalars(query.order_by(job.next_run_date, job.job_name).limit(most)))


def held_up(tx: Connection, overdue_before: datetime | None) -> list[str]:
    """Return the jobs that are broken or blocked, and so have no next firing, or that are overdue."""
    job = views.source(tx, "jobs").c
    is_held = case((job.next_run_date.is_(None), job.state.in_(["BROKEN", "BLOCKED"])), else_=False)
    query = select(job.job_name).where(
        is_held | (job.next_run_date < overdue_before) if overdue_before else is_held
    )
    return list(tx.scalars(query))


def _is_of(chain: ColumnElement[str], chains: Collection[str] | None) -> ColumnElement[bool]:
    return true() if chains is None else is_among(chain, chains)
