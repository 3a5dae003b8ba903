"""Define and read the `user_scheduler_*` views, which have Oracle's columns first and our own after them.

They are dropped before a migration and created again after it, so a change here needs a new revision.
"""

from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, time
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Date, FromClause, Select, Text, cast, func, select, sql

from chainflow.store.backends.base import has_privilege
from chainflow.store.schema.columns import is_among
from chainflow.store.schema.history import instances
from chainflow.store.views import catalog, history

PREFIX = "user_scheduler_"
# These can grow for ever, so a reader asks for their newest rows. Each has a column that numbers them, and a date.
HISTORIES = {
    "job-run-details": ("log_id", "log_date"),
    "job-log": ("log_id", "log_date"),
    "instances": ("run_id", "business_date"),
    "events": ("event_id", "sent_date"),
    "approvals": ("decision_id", "decision_date"),
}


QUERIES = {
    "running-chains": history.running_chains_view,
    "job-run-details": history.job_run_details_view,
    "chain-rules": catalog.chain_rules_view,
    "chain-steps": catalog.chain_steps_view,
    "chains": catalog.chains_view,
    "jobs": catalog.jobs_view,
    "programs": catalog.programs_view,
    "job-log": history.job_log_view,
    "instances": history.instances_view,
    "events": history.events_view,
    "approvals": history.approvals_view,
}


@cache
def _query_of(name: str) -> Select[*tuple[Any, ...]]:
    """Return a view's query, which takes longer to build than to run for a few rows."""
    return QUERIES[name]()


@cache
def _stored_view(name: str) -> FromClause:
    return sql.table(sql_name(name), *(sql.column(c.name, c.type) for c in _query_of(name).selected_columns))


@cache
def _subquery_of(name: str) -> FromClause:
    return _query_of(name).order_by(None).subquery()


def _is_viewer(tx: Connection) -> bool:
    return not has_privilege(tx, "SELECT", "runs")


def source(tx: Connection, name: str) -> FromClause:
    """Return a view to select from: the stored one for a user who may read no tables, and else its query."""
    return _stored_view(name) if _is_viewer(tx) else _subquery_of(name)


def sql_name(name: str) -> str:
    return PREFIX + name.replace("-", "_")


def create_all(tx: Connection) -> None:
    for name, query in QUERIES.items():
        body = query().compile(tx, compile_kwargs={"literal_binds": True})
        tx.exec_driver_sql(f"CREATE VIEW {sql_name(name)} AS {body}")


def drop_all(tx: Connection) -> None:
    for name in QUERIES:
        tx.exec_driver_sql(f"DROP VIEW IF EXISTS {sql_name(name)}")


def columns(name: str) -> list[str]:
    return list(QUERIES[name]().selected_columns.keys())


def rows(
    tx: Connection,
    name: str,
    where: Mapping[str, str] | None = None,
    newest: int | None = None,
    days: tuple[date | None, date | None] = (None, None),
    named: Collection[str] | None = None,
) -> list[dict[str, Any]]:
    """Return a view's rows in order. `where` compares as text, ignoring case; `newest` limits how many.

    `days` gives the first and the last date of a history's rows, in local time. `named` lists the values to look
    for in the first column.
    """
    is_viewer = _is_viewer(tx)
    query = select(_stored_view(name)) if is_viewer else _query_of(name)
    if named is not None:
        query = query.where(is_among(query.selected_columns[0], named))
    for key, value in (where or {}).items():
        found = query.selected_columns[key]
        is_id = key.endswith("_id") and value.isdecimal() and len(value) < 19
        query = query.where(
            found == int(value) if is_id else func.lower(cast(found, Text)) == func.lower(value)
        )
    if name in HISTORIES:
        number, dated = (query.selected_columns[column] for column in HISTORIES[name])
        query = query.where(*_between(dated, *days))
        if newest:
            # The view's own number for an instance would have to be worked out for every row.
            order = instances.c.id if name == "instances" and not is_viewer else number
            query = query.order_by(None).order_by(order.desc()).limit(newest)
            return [dict(row) for row in reversed(tx.execute(query).mappings().all())]
    return [dict(row) for row in tx.execute(query.limit(newest or None)).mappings()]


def _between(
    column: ColumnElement[Any], first: date | None, last: date | None
) -> Iterator[ColumnElement[bool]]:
    def bound(day: date, of_day: time) -> date:
        return day if isinstance(column.type, Date) else datetime.combine(day, of_day).astimezone()

    if first:
        yield column >= bound(first, time.min)
    if last:
        yield column <= bound(last, time.max)
