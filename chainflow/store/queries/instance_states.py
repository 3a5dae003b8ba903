"""Read how the instances of many chains stand over a span of dates, in a few queries however many there are."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import NamedTuple

from sqlalchemy import Connection, Text, bindparam, case, cast, func, select

from chainflow.needs.instances import InstanceRef
from chainflow.protocols.states import RunState
from chainflow.store.queries import lateness
from chainflow.store.queries.live_runs import LIVE_IDS
from chainflow.store.schema.alerts import watches
from chainflow.store.schema.catalog import firings, jobs
from chainflow.store.schema.history import instance_summaries, instances, runs
from chainflow.store.schema.needs import run_needs

# An old SQLite takes 999 parameters.
_MOST_NAMES = 900


class InstanceRow(NamedTuple):
    """This is an instance with its latest run. Its identity is left as JSON text, since most readers ignore it."""

    chain: str
    date: date
    identity: str
    outcome: str | None
    is_marked_stale: bool
    is_late: bool
    run_id: int | None
    # Only of an instance that has not succeeded.
    run_state: RunState | None
    driver_id: str | None


def between(
    tx: Connection, chains: Sequence[str], first: date, last: date, now: datetime
) -> list[InstanceRow]:
    instance, latest = instances.c, runs.alias("latest")
    latest_id = select(func.max(runs.c.id)).where(runs.c.instance_id == instance.id).scalar_subquery()
    query = (
        select(
            *(instance.chain_name, instance.business_date, cast(instance.identity, Text), instance.outcome),
            *(instance.stale.is_not(None), lateness.instance_is_late(now)),
            *(func.coalesce(latest.c.id, instance_summaries.c.run_id), latest.c.state, latest.c.driver_id),
        )
        .select_from(instances)
        .outerjoin(instance_summaries)
        .outerjoin(latest, latest.c.id == case((instance.outcome.is_(None), latest_id)))
        .where(instance.chain_name.in_(bindparam("names")), instance.business_date.between(first, last))
    )
    batches = (chains[start : start + _MOST_NAMES] for start in range(0, len(chains), _MOST_NAMES))
    return [InstanceRow._make(row) for names in batches for row in tx.execute(query, {"names": names}).all()]


def awaited(tx: Connection, first: date, last: date) -> list[InstanceRef]:
    """Return the instances that live runs wait for."""
    need = run_needs.c
    query = select(need.chain_name, need.business_date, need.params).where(
        *(need.run_id.in_(LIVE_IDS), need.met_by.is_(None), ~need.waived, need.problem.is_(None)),
        need.business_date.between(first, last),
    )
    found = (
        InstanceRef(chain, day, tuple(sorted(params.items()))) for chain, day, params in tx.execute(query)
    )
    return sorted(set(found))


def queued_firings(tx: Connection) -> set[tuple[str, float]]:
    """Return the chain and the planned time, as a timestamp, of each firing that waits to have its run opened."""
    query = select(jobs.c.chain_name, firings.c.planned_at).where(
        firings.c.job_name == jobs.c.name, firings.c.due_at.is_not(None), firings.c.run_id.is_(None)
    )
    return {(chain, planned.timestamp()) for chain, planned in tx.execute(query)}


def late_firings(tx: Connection, now: datetime) -> set[tuple[str, float]]:
    """Return the same of each firing that has missed its deadline without ever having a run."""
    query = select(watches.c.chain_name, watches.c.planned_at).where(
        watches.c.run_id.is_(None), watches.c.step_name == "", lateness.deadline_is_missed(now)
    )
    return {(chain, planned.timestamp()) for chain, planned in tx.execute(query)}
