"""An operator's commands wait here for the process that drives their run."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from chainflow.store.backends.base import insert_and_get_id
from chainflow.store.schema.history import requests, runs

_PENDING = (
    select(requests.c.id, requests.c.run_id, requests.c.act)
    .where(
        requests.c.answer.is_(None),
        select(runs.c.driver_id).where(runs.c.id == requests.c.run_id).scalar_subquery()
        == bindparam("driver"),
    )
    .order_by(requests.c.id)
)


class PendingCommand(NamedTuple):
    """This is a command that the run's driver has not answered yet."""

    id: int
    run_id: int
    command: dict[str, Any]


def add(tx: Connection, run_id: int, command: dict[str, Any]) -> int:
    return insert_and_get_id(tx, insert(requests), {"run_id": run_id, "act": command})


def pending_for(tx: Connection, driver_id: str) -> list[PendingCommand]:
    """Return the unanswered commands to this driver's runs, in order."""
    return [PendingCommand(*row) for row in tx.execute(_PENDING, {"driver": driver_id})]


def set_answer(tx: Connection, command_id: int, refusal: str) -> bool:
    """Store why the command was refused, or "" if it was carried out. Return False if it has been withdrawn."""
    answered = tx.execute(update(requests).filter_by(id=command_id).values(answer=refusal))
    return answered.rowcount == 1


def get_answer(tx: Connection, command_id: int) -> str | None:
    found: str | None = tx.scalar(select(requests.c.answer).where(requests.c.id == command_id))
    return found


def withdraw(tx: Connection, command_id: int) -> str | None:
    """Delete the command, and return its answer if one came in time."""
    answer = get_answer(tx, command_id)
    tx.execute(delete(requests).filter_by(id=command_id))
    return answer
