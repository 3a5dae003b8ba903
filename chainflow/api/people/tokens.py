"""Create, list and revoke personal tokens. A token says who is asking, and the settings say what they may do."""

import hashlib
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.definitions.people import PersonEntry, listed_name, listed_person
from chainflow.protocols.errors import BadInput, InvalidDefinition, counted, suggest
from chainflow.protocols.formats import read_duration
from chainflow.protocols.people import name_key
from chainflow.protocols.records import LogEntry
from chainflow.store.queries import audit_log, personal_tokens, web_sessions
from chainflow.store.queries.personal_tokens import TokenRecord
from chainflow.workspace.people import current_settings

# It lets a scanner of repositories find a token, and us keep one out of a message.
TOKEN_PREFIX = "chainflow_"
LONGEST_LIFETIME = timedelta(days=366)
LONGEST_NOTE = 200


class NewToken(NamedTuple):
    """Holds a token at the one moment when its secret is known."""

    token: str
    id: str
    person: str
    expires_at: datetime


class TokenSummary(NamedTuple):
    """Describes a token without its secret."""

    id: str
    person: str
    # VALID, EXPIRED, or LOCKED_OUT while the settings give its person no role.
    state: str
    created_by: str
    created_at: datetime
    expires_at: datetime
    note: str | None


class Revocation(NamedTuple):
    """Gives the ids of the tokens that were revoked, and the number of sessions that were ended."""

    revoked: list[str]
    sessions: int


def digest_of(secret: str) -> str:
    """Hash a token or a cookie. Each is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create_token(context: Context, name: str, lifetime: str, note: str | None, now: datetime) -> NewToken:
    expires_at = now + _read_lifetime(lifetime)
    if note and len(note) > LONGEST_NOTE:
        raise BadInput(f"a note has at most {LONGEST_NOTE} characters, but this has {len(note):,}.")
    person = _name_with_role(current_settings(context.folder).people, name.strip())
    record = TokenRecord(secrets.token_hex(6), person, note or None, context.user, now, expires_at)
    token = TOKEN_PREFIX + secrets.token_hex(32)
    info = f"token {record.id} for {person}, until {expires_at.isoformat(timespec='seconds')}"
    with context.write() as tx:
        personal_tokens.add(tx, record, digest_of(token))
        audit_log.write(tx, [LogEntry(at=now, operation="TOKEN_CREATE", user_name=context.user, info=info)])
    return NewToken(token, record.id, person, expires_at)


def list_tokens(context: Context, now: datetime) -> list[TokenSummary]:
    people: Mapping[str, PersonEntry] = {}
    # A server takes no personal token while the settings have a mistake.
    with suppress(InvalidDefinition):
        people = current_settings(context.folder).people

    def state(token: TokenRecord) -> str:
        if token.expires_at <= now:
            return "EXPIRED"
        return "VALID" if listed_person(people, token.person) else "LOCKED_OUT"

    with context.read() as tx:
        return [TokenSummary(**each._asdict(), state=state(each)) for each in personal_tokens.get_all(tx)]


def revoke_tokens(context: Context, wanted: str, now: datetime) -> Revocation:
    """Revoke one token, given its id or itself. Given a name, end all of that person's tokens and sessions."""
    wanted = wanted.strip()
    with context.write() as tx:
        every, given = personal_tokens.get_all(tx), personal_tokens.find(tx, digest_of(wanted))
        tokens = [t for t in every if t == given or name_key(wanted) in (t.id, name_key(t.person))]
        infos = [f"token {token.id} of {token.person}" for token in tokens]
        sessions = sum(personal_tokens.remove(tx, token.id) for token in tokens)
        if others := web_sessions.remove_of_person(tx, wanted):
            infos.append(f"{counted(others, 'session')} of {wanted}")
        if not infos:
            shown = "that" if TOKEN_PREFIX in wanted else f"'{wanted}'"
            raise BadInput(
                f"{shown} is no token, and nobody who has a token or a session. To see the tokens: chainflow token list"
            )
        audit_log.write(
            tx, [LogEntry(at=now, operation="TOKEN_REVOKE", user_name=context.user, info=i) for i in infos]
        )
    return Revocation([token.id for token in tokens], sessions + others)


def _read_lifetime(text: str) -> timedelta:
    try:
        lifetime = read_duration(text)
    except ValueError as error:
        raise BadInput(f"--expires: {error}") from None
    if not timedelta(0) < lifetime <= LONGEST_LIFETIME:
        raise BadInput(
            f"--expires: a token lasts a while, and at most {LONGEST_LIFETIME.days}d, but got '{text}'."
        )
    return lifetime


def _name_with_role(people: Mapping[str, PersonEntry], name: str) -> str:
    if (listed := listed_name(people, name)) is None:
        advice = (
            suggest(name, people, "people")
            if people
            else "Add them there, like people: {NAME: {role: viewer}}"
        )
        raise BadInput(f"chainflow.yaml has no person '{name}'. {advice}")
    if people[listed].role == "none":
        raise BadInput(f"{listed} is locked out. Give them a role in chainflow.yaml first.")
    return listed
