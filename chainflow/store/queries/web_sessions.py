"""Keep the live sessions of people and the ended ones of shared tokens, each under the digest of its cookie."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from chainflow.protocols.people import name_key
from chainflow.store.schema.columns import is_among
from chainflow.store.schema.sign_in import web_sessions


class SessionRecord(NamedTuple):
    """Says how somebody has signed in, and until when that holds."""

    expires_at: datetime
    shared_role: str | None = None
    person: str | None = None
    token_id: str | None = None
    provider: str | None = None
    claims: Mapping[str, Sequence[str]] = {}


def add(tx: Connection, digest: str, session: SessionRecord, now: datetime) -> None:
    """Store a session, and delete those that have expired."""
    tx.execute(delete(web_sessions).where(web_sessions.c.expires_at <= now))
    tx.execute(
        insert(web_sessions), session._asdict() | {"digest": digest, "claims": json.dumps(session.claims)}
    )


def find(tx: Connection, digest: str, now: datetime) -> SessionRecord | None:
    """Return the session that has this digest, unless it has expired."""
    query = select(*(web_sessions.c[name] for name in SessionRecord._fields))
    row = tx.execute(query.where(web_sessions.c.digest == digest, web_sessions.c.expires_at > now)).first()
    return SessionRecord(*row)._replace(claims=json.loads(row.claims)) if row else None


def remove(tx: Connection, digests: Collection[str]) -> None:
    tx.execute(delete(web_sessions).where(is_among(web_sessions.c.digest, digests)))


def remove_of_person(tx: Connection, name: str) -> int:
    """Delete a person's sessions, and return how many there were."""
    rows = tx.execute(select(web_sessions).where(web_sessions.c.person.is_not(None)))
    digests = [row.digest for row in rows if name_key(row.person) == name_key(name)]
    remove(tx, digests)
    return len(digests)
