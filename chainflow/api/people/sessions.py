"""Tell who is behind a personal token or a cookie, and begin and end people's sessions.

The store only says who has signed in, and how. What they may do is read from the settings each time, so that an edit
holds from the next request on, on every server.
"""

import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.people.tokens import digest_of
from chainflow.definitions.people import PersonName, listed_name, listed_person
from chainflow.definitions.settings import SettingsFile
from chainflow.definitions.sign_in import SignIn
from chainflow.protocols.errors import ChainflowError, InvalidDefinition, Refused
from chainflow.protocols.people import Person
from chainflow.protocols.records import LogEntry
from chainflow.store.queries import audit_log, personal_tokens, web_sessions
from chainflow.store.queries.personal_tokens import TokenRecord
from chainflow.store.queries.web_sessions import SessionRecord
from chainflow.workspace.people import current_settings

# A provider's claims are as old as the session, so it lasts little more than a shift.
PERSONAL_SESSION = timedelta(hours=12)


class PeopleUnknown(ChainflowError):
    """The settings have a mistake. It may lie in the very edit that was to remove someone, so no person is let in."""


def sign_in_settings(context: Context) -> SettingsFile:
    try:
        return current_settings(context.folder)
    except InvalidDefinition:
        # The problems quote the file, and we do not know yet who is asking.
        raise PeopleUnknown(
            "chainflow.yaml has a mistake, so no person is let in until it is mended. To see it: chainflow validate"
        ) from None


def person_of_token(context: Context, token: str, now: datetime) -> Person | None:
    with context.read() as tx:
        record = _unexpired_token(tx, token, now)
    return listed_person(sign_in_settings(context).people, record.person) if record else None


def person_of_session(context: Context, cookie: str, now: datetime) -> Person | None:
    with context.read() as tx:
        session = web_sessions.find(tx, digest_of(cookie), now)
    if session is None or session.person is None:
        return None
    settings = sign_in_settings(context)
    if session.token_id:
        return listed_person(settings.people, session.person)
    if settings.sign_in and settings.sign_in.source_of_names == session.provider:
        return settings.sign_in.person(session.person, session.claims, settings.people)
    return None


def begin_token_session(context: Context, token: str, now: datetime) -> str | None:
    """Return the cookie of a new session, or None if this personal token lets nobody in."""
    # A wrong token should not get as far as the store's lock.
    if (person := person_of_token(context, token, now)) is None:
        return None
    with context.write() as tx:
        if (record := _unexpired_token(tx, token, now)) is None:
            return None
        expires_at = min(now + PERSONAL_SESSION, record.expires_at)
        session = SessionRecord(expires_at, person=person.name, token_id=record.id)
        return _begin(tx, session, f"with token {record.id}", now)


def begin_provider_session(
    context: Context, provider: SignIn, claims: Mapping[str, Any], now: datetime
) -> str:
    """Return the cookie of a new session for claims that have been verified. Raises Refused if they give no role."""
    name, people = _name_in(claims, provider.name_claim), sign_in_settings(context).people
    # Without claims to fall back on, the session of a listed person ends with their entry.
    values = {} if listed_name(people, name) else provider.mapped_values(claims)
    if (person := provider.person(name, values, people)) is None:
        raise Refused(
            f"The provider knows you as {name}, but you have no role here."
            " Ask whoever looks after this server to give you one in chainflow.yaml."
        )
    session = SessionRecord(
        now + PERSONAL_SESSION, person=person.name, provider=provider.source_of_names, claims=values
    )
    with context.write() as tx:
        return _begin(tx, session, f"through {provider.issuer}", now)


def end_session(context: Context, cookie: str, now: datetime) -> None:
    with context.open_store() as store:
        with store.read() as tx:
            session = web_sessions.find(tx, digest_of(cookie), now)
        if session is None or session.person is None:
            return
        with store.write() as tx:
            web_sessions.remove(tx, [digest_of(cookie)])
            audit_log.write(tx, [LogEntry(at=now, operation="SIGN_OUT", user_name=session.person)])


def _begin(tx: Connection, session: SessionRecord, how: str, now: datetime) -> str:
    cookie = secrets.token_urlsafe(32)
    web_sessions.add(tx, digest_of(cookie), session, now)
    audit_log.write(tx, [LogEntry(at=now, operation="SIGN_IN", user_name=session.person, info=how)])
    return cookie


def _unexpired_token(tx: Connection, token: str, now: datetime) -> TokenRecord | None:
    record = personal_tokens.find(tx, digest_of(token))
    return record if record and record.expires_at > now else None


def _name_in(claims: Mapping[str, Any], claim: str) -> str:
    try:
        name: str = TypeAdapter(PersonName).validate_python(claims.get(claim))
    except ValidationError:
        raise Refused(
            f"The provider has sent no name that can be used, in the claim '{claim}'."
            " Ask whoever looks after this server to check 'name_claim' and 'scopes' in chainflow.yaml."
        ) from None
    # Some providers send the word as text.
    if claim == "email" and claims.get("email_verified") not in (True, "true"):
        raise Refused(
            f"The provider does not say that it has verified the address {name}, so that could be anybody's."
            " Verify it there, and sign in again."
        )
    return name
