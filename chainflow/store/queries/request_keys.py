"""Remember the requests that came with a key. A key is stored by the transaction that does its work, or not at all."""

import json
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from chainflow.protocols.errors import Refused
from chainflow.store.schema.history import request_keys

LIFETIME = timedelta(days=7)


class RequestKey(NamedTuple):
    """Holds a key as somebody has sent it, with the digest of the request that it came with."""

    sender: str
    key: str
    request: str


class Receipt(NamedTuple):
    """Says what a transaction has done. It is enough to finish the request and answer it, should its server die."""

    message: str
    # The run to report on, and those that have yet to get a driver.
    run_id: int | None = None
    to_drive: Sequence[int] = ()
    # More keys of the answer.
    details: Mapping[str, Any] = {}


class UsedKey(NamedTuple):
    """Says what came of a key: a refusal, or else a receipt and, a moment later, an answer."""

    request: str
    receipt: Receipt | None
    answer: dict[str, Any] | None
    refusal: str | None


def find(tx: Connection, key: RequestKey, now: datetime) -> UsedKey | None:
    query = select(request_keys).filter_by(sender=key.sender, key=key.key)
    if (row := tx.execute(query.where(request_keys.c.expires_at > now)).first()) is None:
        return None
    receipt = row.receipt and Receipt(*json.loads(row.receipt))
    return UsedKey(row.request, receipt, row.answer and json.loads(row.answer), row.refusal)


def check_unused(tx: Connection, key: RequestKey, now: datetime) -> None:
    if find(tx, key, now):
        raise Refused("a request with this key has been dealt with already.")


def use(tx: Connection, key: RequestKey, outcome: Receipt | Refused, now: datetime) -> None:
    """Store the key with what came of it, and delete those that have expired. Raises Refused if it has been used."""
    check_unused(tx, key, now)
    tx.execute(delete(request_keys).where(request_keys.c.expires_at <= now))
    columns = {"receipt": _text(outcome)} if isinstance(outcome, Receipt) else {"refusal": str(outcome)}
    tx.execute(insert(request_keys), key._asdict() | columns | {"expires_at": now + LIFETIME})


def save_answer(tx: Connection, key: RequestKey, answer: Mapping[str, Any]) -> dict[str, Any]:
    """Store the answer unless the key has one, and return the one that it has now."""
    unanswered = update(request_keys).filter_by(sender=key.sender, key=key.key, answer=None)
    tx.execute(unanswered.values(answer=_text(answer)))
    stored = select(request_keys.c.answer).filter_by(sender=key.sender, key=key.key)
    first: dict[str, Any] = json.loads(tx.execute(stored).scalar_one())
    return first


def _text(value: object) -> str:
    return json.dumps(value, default=lambda item: item.isoformat() if isinstance(item, date) else str(item))
