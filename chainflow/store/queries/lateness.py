"""Say in SQL what is late. The views, `show`, `status` and the grid all ask here.

A deadline is missed if it has passed before the work succeeded. That needs no process to notice it, and no later
success changes it. A run or an instance is late only by the deadline of a whole run, and not by that of a step.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, func, literal, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from chainflow.store.schema.alerts import watches
from chainflow.store.schema.columns import Instant
from chainflow.store.schema.history import instance_summaries, instances, runs

# A deadline follows its work from one run to the next. This is the run that has it now.
_holder = runs.alias("holder")


class _DatabaseNow(FunctionElement[datetime]):
    """This SQL function gives the time as an `Instant` column holds it."""

    type = Instant()
    inherit_cache = True


@compiles(_DatabaseNow, "sqlite")
def _now_in_sqlite(element: _DatabaseNow, compiler: SQLCompiler, **options: Any) -> str:
    return "strftime('%Y-%m-%d %H:%M:%f', 'now')"


@compiles(_DatabaseNow, "postgresql")
def _now_in_postgres(element: _DatabaseNow, compiler: SQLCompiler, **options: Any) -> str:
    return "now()"


def deadline_is_missed(now: datetime | None = None) -> ColumnElement[bool]:
    """Select whether a row of `watches` is missed. Without `now`, the database's clock counts."""
    moment = literal(now, Instant()) if now else _DatabaseNow()
    return watches.c.due_at < func.coalesce(watches.c.met_at, moment)


def run_is_late(run_id: ColumnElement[int], now: datetime | None = None) -> ColumnElement[bool]:
    """Select whether a run has had a missed deadline. One that was restarted before the deadline has not."""
    own, successor = runs.alias("own"), runs.alias("successor")
    was_restarted_in_time = exists().where(
        successor.c.instance_id == own.c.instance_id,
        successor.c.id.between(own.c.id + 1, _holder.c.id),
        successor.c.created_at <= watches.c.due_at,
    )
    return (
        _deadlines_of(own.c.instance_id)
        .where(own.c.id == run_id, _holder.c.id >= own.c.id, deadline_is_missed(now))
        .where(~was_restarted_in_time.correlate_except(successor))
        .correlate_except(own, _holder, watches)
        .exists()
    )


def instance_is_late(now: datetime | None = None) -> ColumnElement[bool]:
    """Select whether any run of an instance is or was late. The query must join `instance_summaries`."""
    missed = _deadlines_of(instances.c.id).where(deadline_is_missed(now)).correlate(instances)
    return instance_summaries.c.late.is_(True) | missed.exists()


def instance_deadline() -> ColumnElement[datetime]:
    """Select an instance's first deadline. The query must join `instance_summaries`."""
    first = _deadlines_of(instances.c.id).with_only_columns(func.min(watches.c.due_at)).correlate(instances)
    return func.coalesce(instance_summaries.c.due_at, first.scalar_subquery())


def is_late(tx: Connection, run_id: int, now: datetime) -> bool:
    return bool(tx.scalar(select(run_is_late(literal(run_id), now))))


def _deadlines_of(instance_id: ColumnElement[int]) -> Select[*tuple[Any, ...]]:
    return select(watches.c.id).where(
        _holder.c.instance_id == instance_id, watches.c.run_id == _holder.c.id, watches.c.step_name == ""
    )
