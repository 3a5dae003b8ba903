"""Find the rows that are old and no longer needed, and delete them a batch at a time."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    bindparam,
    delete,
    exists,
    func,
    select,
    update,
)

from chainflow.protocols.approvals import APPROVE, REJECT, VOID
from chainflow.protocols.records import RunRecord
from chainflow.store.queries.instance_summaries import keep_lateness
from chainflow.store.queries.instances import ABANDONED
from chainflow.store.schema.alerts import outbox, watches
from chainflow.store.schema.catalog import firings, jobs
from chainflow.store.schema.columns import metadata
from chainflow.store.schema.history import (
    definitions,
    drivers,
    events,
    instances,
    log,
    request_keys,
    run_steps,
    runs,
    verdicts,
)
from chainflow.store.schema.needs import run_needs
from chainflow.store.schema.rows import run_from_row
from chainflow.store.schema.sign_in import personal_tokens, web_sessions

# A transaction deletes about this many steps or other rows, so that a live run never waits long for the store.
BATCH = 2000
_DIGEST_LENGTH = 64

RunIds = Select[*tuple[Any, ...]]


class RowSet(NamedTuple):
    """A row set is the rows of one table that meet a condition."""

    table: Table
    where: ColumnElement[bool]

    def count(self, tx: Connection) -> int:
        return tx.execute(select(func.count()).select_from(self.table).where(self.where)).scalar_one()

    def batch(self, tx: Connection) -> list[dict[str, Any]]:
        """Return the keys of one batch of the rows. This is separate from `delete`, since it needs no lock."""
        keys = select(*self.table.primary_key).where(self.where).limit(BATCH)
        return [dict(row) for row in tx.execute(keys).mappings()]

    def delete(self, tx: Connection, keys: Sequence[dict[str, Any]]) -> None:
        by_key = (column == bindparam(column.name) for column in self.table.primary_key)
        tx.execute(delete(self.table).where(*by_key), keys)

    def delete_all(self, tx: Connection) -> int:
        return tx.execute(delete(self.table).where(self.where)).rowcount


def old_runs(tx: Connection, before: datetime, after_id: int) -> list[RunRecord]:
    """Return the next batch of outermost runs that may be purged, in order, with all the runs nested in them."""
    size = select(func.count()).where(run_steps.c.run_id == runs.c.id).scalar_subquery()
    candidates = _old_roots(before).add_columns(size).where(runs.c.id > after_id).order_by(runs.c.id)
    roots: list[int] = []
    room = BATCH
    for run_id, steps in tx.execute(candidates.limit(BATCH // 10)).all():
        if room > 0:
            roots.append(run_id)
            room -= steps
    tree = _with_nested(select(runs.c.id).where(runs.c.id.in_(roots)))
    rows = tx.execute(select(runs).where(runs.c.id.in_(tree)).order_by(runs.c.id))
    return [run_from_row(row) for row in rows.mappings()]


def delete_runs(tx: Connection, batch: Collection[RunRecord], before: datetime) -> int:
    """Delete the runs, except those whose instance was reopened since the batch was read. Return how many."""
    unchanged = _old_roots(before).where(runs.c.id.in_([run.id for run in batch if not run.parent_id]))
    roots = tx.scalars(unchanged).all()
    deleted = runs.c.id.in_(_with_nested(select(runs.c.id).where(runs.c.id.in_(roots))))
    count = RowSet(runs, deleted).count(tx)
    keep_lateness(tx, select(runs.c.instance_id).where(runs.c.id.in_(roots)))
    # Only a nested instance can lack an outcome here, and nothing will restart it now.
    values = {"purged": True, "outcome": func.coalesce(instances.c.outcome, ABANDONED)}
    tx.execute(
        update(instances).where(instances.c.id.in_(select(runs.c.instance_id).where(deleted))).values(values)
    )
    # What an instance's last success used is kept, so that a correction still finds it.
    is_last_success = exists().where(
        instances.c.id == run_needs.c.instance_id, instances.c.success_run_id == run_needs.c.run_id
    )
    tx.execute(
        delete(run_needs).where(run_needs.c.run_id.in_(select(runs.c.id).where(deleted)), ~is_last_success)
    )
    tx.execute(delete(runs).where(deleted))
    return count


def step_contexts(tx: Connection, run_ids: Sequence[int]) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield the run, the epoch and the context of each of these runs' steps that has both."""
    ids = bindparam("ids", run_ids, expanding=True, literal_execute=True, type_=runs.c.id.type)
    query = select(run_steps.c.run_id, run_steps.c.epoch, run_steps.c.context).where(
        run_steps.c.run_id.in_(ids)
    )
    return ((run_id, epoch, context) for run_id, epoch, context in tx.execute(query) if epoch and context)


def unfinished_step_contexts(tx: Connection) -> Iterator[dict[str, Any]]:
    """Yield the contexts of the steps in all runs of unfinished instances."""
    is_unfinished = instances.c.outcome.is_(None) & instances.c.parent_id.is_(None)
    roots = select(runs.c.id).join_from(runs, instances).where(is_unfinished)
    return filter(
        None, tx.scalars(select(run_steps.c.context).where(run_steps.c.run_id.in_(_with_nested(roots))))
    )


def epochs_in_use(tx: Connection, remaining: RunIds, among: Collection[str]) -> set[str]:
    """Return those of the epochs that a step of a remaining run has. No index has them, so this is one scan."""
    query = select(run_steps.c.epoch).where(run_steps.c.run_id.in_(remaining), run_steps.c.epoch.is_not(None))
    return {epoch for epoch in tx.scalars(query.execution_options(yield_per=BATCH)) if epoch in among}


def count_kept_instances(tx: Connection, before: datetime) -> int:
    """Count the instances whose runs are old enough to purge, but are kept because they are unfinished."""
    has_old_run = exists().where(runs.c.instance_id == instances.c.id, runs.c.ended_at < before)
    is_unfinished = instances.c.outcome.is_(None) & instances.c.parent_id.is_(None)
    return RowSet(instances, is_unfinished & has_old_run).count(tx)


def remaining_runs(before: datetime, *, dry_run: bool) -> RunIds:
    """Select the runs that exist or, in a dry run, those that the purge would leave."""
    every = select(runs.c.id)
    return every.where(runs.c.id.not_in(_with_nested(_old_roots(before)))) if dry_run else every


def old_history(before: datetime, remaining: RunIds) -> tuple[RowSet, ...]:
    """Return the old log entries, firings, events, keys, tokens and deadlines. None can be needed again."""
    is_decision = log.c.operation.in_([APPROVE, REJECT, VOID])
    return (
        RowSet(
            log, (log.c.at < before) & ~is_decision & ~remaining.where(runs.c.id == log.c.run_id).exists()
        ),
        _old_firings(before, remaining),
        RowSet(events, events.c.taken_at < before),
        *(
            RowSet(table, table.c.expires_at < before)
            for table in (request_keys, personal_tokens, web_sessions)
        ),
        # The deadlines of firings that never ran. The others go with their runs.
        RowSet(
            watches,
            watches.c.run_id.is_(None) & watches.c.next_alert_at.is_(None) & (watches.c.due_at < before),
        ),
    )


def old_messages(before: datetime) -> RowSet:
    """Return the messages that were delivered or dropped before then. An undelivered one stays, however old."""
    return RowSet(outbox, outbox.c.closed_at < before)


def idle_drivers(before: datetime, alive: Collection[str]) -> RowSet:
    """Return the drivers that are long dead and own no live run."""
    owners = select(runs.c.driver_id).where(runs.c.ended_at.is_(None), runs.c.driver_id.is_not(None))
    return RowSet(
        drivers, (drivers.c.lease_ends_at < before) & drivers.c.id.not_in(alive) & drivers.c.id.not_in(owners)
    )


def unused_definitions(tx: Connection, remaining: RunIds) -> tuple[RowSet, RowSet]:
    """Return the unused definitions and verdicts. One is in use if a row names it, or one in use nests it."""
    children = {
        row.digest: row.children for row in tx.execute(select(definitions.c.digest, definitions.c.children))
    }
    wanted = list(tx.scalars(remaining.with_only_columns(runs.c.digest).distinct()))
    for table in metadata.tables.values():
        if "digest" in table.c and table not in (runs, definitions, verdicts):
            wanted += tx.scalars(select(table.c.digest).where(table.c.digest.is_not(None)))
    used: set[str] = set()
    while wanted:
        if (digest := wanted.pop()) not in used:
            used.add(digest)
            wanted += children.get(digest, {}).values()
    # Written into the statement, since a database takes only so many parameters.
    kept = bindparam(
        "used", sorted(used), expanding=True, literal_execute=True, type_=definitions.c.digest.type
    )
    proved = func.substr(verdicts.c.digest, 1, _DIGEST_LENGTH)
    return RowSet(definitions, definitions.c.digest.not_in(kept)), RowSet(verdicts, proved.not_in(kept))


def _old_firings(before: datetime, remaining: RunIds) -> RowSet:
    """Return the old firings that their job has moved past, which is what keeps them from firing again."""
    may_fire_again = exists().where(
        jobs.c.name == firings.c.job_name,
        jobs.c.schedule.is_not(None),
        jobs.c.fired_until.is_(None) | (jobs.c.fired_until <= firings.c.planned_at),
    )
    has_run = remaining.where(runs.c.id == firings.c.run_id).exists()
    return RowSet(
        firings, (firings.c.planned_at < before) & firings.c.due_at.is_(None) & ~has_run & ~may_fire_again
    )


def _old_roots(before: datetime) -> RunIds:
    """Select the old outermost runs of finished instances.

    An unfinished instance keeps every run: a restart reads the last, and `once` and `start_limit` read them all.
    """
    is_finished = instances.c.outcome.is_not(None)
    query = select(runs.c.id).join_from(runs, instances)
    # Not `parent_id IS NULL`, whose index would have every batch sort the whole history.
    return query.where(instances.c.parent_id.is_(None), runs.c.ended_at < before, is_finished)


def _with_nested(roots: RunIds) -> RunIds:
    tree, nested = roots.correlate(None).cte(recursive=True, nesting=True), runs.alias()
    tree = tree.union_all(select(nested.c.id).where(nested.c.parent_id == tree.c.id))
    return select(tree.c.id)
