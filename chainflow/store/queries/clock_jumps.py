"""Find what a clock that was ahead has left in the store. `limit` is the latest time that could truly have come."""

from datetime import datetime

from sqlalchemy import Connection, exists, select

from chainflow.store.schema.catalog import firings, jobs
from chainflow.store.schema.history import runs


def jobs_ahead(tx: Connection, limit: datetime) -> dict[str, datetime]:
    """Return the enabled jobs that wait for such a clock's time to fire or to restart a run, each with that time."""
    job = jobs.c
    has_fired_early = exists().where(firings.c.job_name == job.name, firings.c.planned_at > limit)
    may_fire = job.max_runs.is_(None) | (job.firings_run < job.max_runs) | has_fired_early
    to_fire = select(job.name, job.fired_until).where(
        job.enabled, job.schedule.is_not(None), job.fired_until > limit, may_fire
    )
    to_restart = (
        select(firings.c.job_name, runs.c.ended_at)
        .join_from(firings, runs, runs.c.id == firings.c.run_id)
        .where(firings.c.job_name.in_(select(job.name).where(job.restart_at > limit)))
        .where(firings.c.due_at > limit, runs.c.ended_at > limit)
    )
    return dict(sorted((name, at) for query in (to_restart, to_fire) for name, at in tx.execute(query)))
