"""The mailbox through which an operator reaches a run that another process drives."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from chainflow.store.schema.history import requests, runs

_WAITING = (
    select(requests.c.id, requests.c.run_id, requests.c.act)
    .where(
        requests.c.answer.is_(None),
        select(runs.c.driver_id).where(runs.c.id == requests.c.run_id).scalar_subquery()
        == bindparam("driver"),
    )
    .order_by(requests.c.id)
)


class PendingCommand(NamedTuple):
    id: int
    run_id: int
    command: dict[str, Any]


def add(tx: Connection, run_id: int, act: dict[str, Any]) -> int:
    return int(
        tx.execute(insert(requests).returning(requests.c.id), {"run_id": run_id, "act": act}).scalar_one()
    )


def pending_for(tx: Connection, driver_id: str) -> list[PendingCommand]:
    return [PendingCommand(*row) for row in tx.execute(_WAITING, {"driver": driver_id})]


def set_answer(tx: Connection, request_id: int, refusal: str) -> bool:
    """An empty refusal means that it was done. False if the request is gone."""
    return (
        tx.execute(update(requests).where(requests.c.id == request_id).values(answer=refusal)).rowcount == 1
    )


def get_answer(tx: Connection, request_id: int) -> str | None:
    found: str | None = tx.scalar(select(requests.c.answer).where(requests.c.id == request_id))
    return found


def withdraw(tx: Connection, request_id: int) -> str | None:
    """Returns its answer, if one came in time."""
    found: str | None = tx.scalar(
        delete(requests).where(requests.c.id == request_id).returning(requests.c.answer)
    )
    return found
