"""Remember which deadlines have been warned of, so that no restart and no second scheduler does it again."""

from collections.abc import Collection
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import Connection, bindparam, delete, insert, select

from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.schema.alerts import warnings

# Long enough for the clocks of all machines to be past the deadline.
_KEPT_FOR = timedelta(days=1)


class WarningState(StrEnum):
    """Says what a deadline's owner was last told."""

    # Something further up needs a person.
    HELD_UP = "held up"
    # That has been mended in time.
    RECOVERED = "recovered"
    LATE = "late"


def get(tx: Connection, deadline: DeadlineRecord) -> WarningState | None:
    state = tx.scalar(
        select(warnings.c.state).filter_by(occasion=deadline.occasion, step_name=deadline.step_name)
    )
    return WarningState(state) if state else None


def of_coming_deadlines(tx: Connection, now: datetime) -> dict[tuple[str, str], WarningState]:
    """Return the state of each deadline that has yet to pass, by its occasion and its step."""
    rows = tx.execute(select(warnings).where(warnings.c.due_at > now))
    return {(row.occasion, row.step_name): WarningState(row.state) for row in rows}


def put(tx: Connection, deadline: DeadlineRecord, state: WarningState, now: datetime) -> None:
    key = {"occasion": deadline.occasion, "step_name": deadline.step_name}
    tx.execute(delete(warnings).where(warnings.c.due_at < now - _KEPT_FOR))
    tx.execute(delete(warnings).filter_by(**key))
    tx.execute(insert(warnings), key | {"due_at": deadline.due_at, "state": state.value})


def forget(tx: Connection, occasions: Collection[str]) -> None:
    query = delete(warnings).where(warnings.c.occasion == bindparam("key"))
    if occasions:
        tx.execute(query, [{"key": occasion} for occasion in occasions])
