"""Keep personal tokens, and find one by the digest of its secret."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from chainflow.store.schema.sign_in import personal_tokens, web_sessions


class TokenRecord(NamedTuple):
    """Holds all that is stored of a token, except its digest."""

    id: str
    person: str
    note: str | None
    created_by: str
    created_at: datetime
    expires_at: datetime


_RECORDS = select(*(personal_tokens.c[name] for name in TokenRecord._fields))


def add(tx: Connection, token: TokenRecord, digest: str) -> None:
    tx.execute(insert(personal_tokens), token._asdict() | {"digest": digest})


def find(tx: Connection, digest: str) -> TokenRecord | None:
    row = tx.execute(_RECORDS.where(personal_tokens.c.digest == digest)).first()
    return TokenRecord(*row) if row else None


def get_all(tx: Connection) -> list[TokenRecord]:
    return [TokenRecord(*row) for row in tx.execute(_RECORDS.order_by(personal_tokens.c.created_at))]


def remove(tx: Connection, token_id: str) -> int:
    """Delete a token and the sessions that were begun with it, and return how many those were."""
    tx.execute(delete(personal_tokens).filter_by(id=token_id))
    return tx.execute(delete(web_sessions).filter_by(token_id=token_id)).rowcount
