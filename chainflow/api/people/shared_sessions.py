"""Begin and end the sessions of the two shared tokens.

Such a cookie is signed, and is stored only once it has signed out. So whoever is on call can still sign in to a server
whose disk is full, or that may only read its store.
"""

import hmac
import secrets
from datetime import UTC, datetime, timedelta

from chainflow.api.context import Context
from chainflow.api.people.tokens import digest_of
from chainflow.protocols.people import Role
from chainflow.store.queries import web_sessions
from chainflow.store.queries.web_sessions import SessionRecord

# Long enough for a screen on the wall.
SHARED_SESSION = timedelta(days=30)


def begin(role: Role, key: str, now: datetime) -> str:
    """Return the cookie of a new session, which holds only on a server with the same key."""
    content = f"{role}.{(now + SHARED_SESSION).timestamp():.0f}.{secrets.token_hex(16)}"
    return f"{content}.{_signature(content, key)}"


def role_of(context: Context, cookie: str, key: str | None, now: datetime) -> Role | None:
    """Return the role of a session that has not ended. The key is None if the shared tokens are switched off."""
    if (session := _verified(cookie, key, now)) is None:
        return None
    with context.open_store(anywhere=True) as store, store.read() as tx:
        has_signed_out = web_sessions.find(tx, digest_of(cookie), now) is not None
    return None if has_signed_out else Role(str(session.shared_role))


def end(context: Context, cookie: str, key: str | None, now: datetime) -> None:
    if session := _verified(cookie, key, now):
        with context.write() as tx:
            if web_sessions.find(tx, digest_of(cookie), now) is None:
                web_sessions.add(tx, digest_of(cookie), session, now)


def _verified(cookie: str, key: str | None, now: datetime) -> SessionRecord | None:
    content, _, signature = cookie.rpartition(".")
    if not (key and cookie.isascii() and hmac.compare_digest(signature, _signature(content, key))):
        return None
    role, seconds, _ = content.split(".")
    expires_at = datetime.fromtimestamp(int(seconds), UTC)
    return SessionRecord(expires_at, shared_role=role) if expires_at > now else None


def _signature(content: str, key: str) -> str:
    return hmac.new(key.encode(), f"session {content}".encode(), "sha256").hexdigest()
