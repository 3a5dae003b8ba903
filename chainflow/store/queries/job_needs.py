"""Store what the jobs with `trigger: needs` follow, the successes that they have yet to see, and their dates."""

from collections.abc import Collection, Mapping
from datetime import date, datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from chainflow.protocols.records import RunRecord
from chainflow.store.queries import jobs
from chainflow.store.schema.needs import job_dates, job_needs, job_successes

_FOLLOWERS = select(job_needs.c.job_name).where(job_needs.c.chain_name == bindparam("chain"))
_SUCCESSES_OF_JOB = job_successes.c.job_name == bindparam("job")
_SUCCESSES = select(
    job_successes.c.chain_name, job_successes.c.business_date, job_successes.c.ended_at
).where(_SUCCESSES_OF_JOB)
_DATES_OF_JOB = job_dates.c.job_name == bindparam("job")
_IS_UNFIRED = job_dates.c.fired_at.is_(None)
_TO_CHECK = select(job_dates.c.business_date, job_dates.c.check_at).where(
    _DATES_OF_JOB, _IS_UNFIRED, job_dates.c.check_at.is_not(None)
)
_FIRED = select(job_dates.c.business_date).where(
    _DATES_OF_JOB, ~_IS_UNFIRED, job_dates.c.business_date.between(bindparam("first"), bindparam("last"))
)
_DELETE_DATE = delete(job_dates).where(_DATES_OF_JOB, job_dates.c.business_date == bindparam("day"))


class Success(NamedTuple):
    """Says that a chain which a job follows has succeeded for a date."""

    chain: str
    date: date
    at: datetime


def set_followed(tx: Connection, chains_by_job: Mapping[str, Collection[str]], now: datetime) -> None:
    """Say which chains each job follows from now on, and have it check again the dates that it has not fired for."""
    tx.execute(delete(job_needs))
    pairs = {(chain.casefold(), job) for job, chains in chains_by_job.items() for chain in chains}
    if pairs:
        tx.execute(insert(job_needs), [{"chain_name": chain, "job_name": job} for chain, job in pairs])
    tx.execute(delete(job_successes).where(job_successes.c.job_name.not_in(select(job_needs.c.job_name))))
    tx.execute(update(job_dates).where(_IS_UNFIRED).values(check_at=now))
    for job in chains_by_job:
        jobs.mark_due(tx, job)


def queue_success(tx: Connection, run: RunRecord, day: date, now: datetime) -> list[str]:
    """Queue a run's success for the jobs that follow its chain, and return their names."""
    names = list(tx.scalars(_FOLLOWERS, {"chain": run.chain_name.casefold()}))
    row = {"run_id": run.id, "chain_name": run.chain_name, "business_date": day, "ended_at": now}
    for name in names:
        tx.execute(insert(job_successes), row | {"job_name": name})
        jobs.mark_due(tx, name)
    return names


def take_successes(tx: Connection, job: str) -> list[Success]:
    """Remove and return what `queue_success` has queued for the job."""
    if found := [Success(*row) for row in tx.execute(_SUCCESSES, {"job": job})]:
        tx.execute(delete(job_successes).where(_SUCCESSES_OF_JOB), {"job": job})
    return found


def dates_to_check(tx: Connection, job: str) -> dict[date, datetime]:
    return {day: since for day, since in tx.execute(_TO_CHECK, {"job": job})}  # noqa: C416


def fired_between(tx: Connection, job: str, first: date, last: date) -> set[date]:
    return set(tx.scalars(_FIRED, {"job": job, "first": first, "last": last}))


def last_fired_before(tx: Connection, job: str, day: date) -> date | None:
    query = select(func.max(job_dates.c.business_date)).where(_DATES_OF_JOB, ~_IS_UNFIRED)
    found: date | None = tx.scalar(query.where(job_dates.c.business_date < day), {"job": job})
    return found


def put_dates(tx: Connection, job: str, fired_at: Mapping[date, datetime | None]) -> None:
    """Record for each date when the job fired for it, or None if it has yet to."""
    if fired_at:
        tx.execute(_DELETE_DATE, [{"job": job, "day": day} for day in fired_at])
        rows = [{"job_name": job, "business_date": day, "fired_at": at} for day, at in fired_at.items()]
        tx.execute(insert(job_dates), rows)
