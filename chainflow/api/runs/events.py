"""Send an event, and say beforehand who waits for it."""

from datetime import datetime
from typing import Annotated, Any, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.event_names import check_event, unawaited_warning
from chainflow.api.serialize import Hidden, Key
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused, StepFailed
from chainflow.protocols.event_waits import NOTE_PREFIX, AwaitedEvent
from chainflow.protocols.guards import changed, guard_of, mark, marks_in
from chainflow.protocols.records import LogEntry
from chainflow.protocols.text import MAX_KEY_BYTES
from chainflow.protocols.wording import Control
from chainflow.steps.values import storable
from chainflow.store.backends.base import ValueRefused
from chainflow.store.queries import audit_log, events, runs
from chainflow.store.queries.request_keys import Receipt


class SentEvent(NamedTuple):
    """Identifies an event that has been stored."""

    id: Annotated[int, Key("event")]
    name: str
    key: str
    warning: Hidden[str | None]

    @property
    def message(self) -> str:
        return f"Sent {self.name}{f' with key {self.key}' if self.key else ''}. It is kept until it is taken."


class EventWaiter(NamedTuple):
    """Names a step that waits for an event. With no key, it takes any."""

    run: int
    chain: str
    step: str
    name: str
    key: str | None
    has_driver: Hidden[bool]


class EventPreview(NamedTuple):
    """Says who waits for an event, or for any if none is named, and which keys have been sent and not taken."""

    waiting: list[EventWaiter]
    untaken_keys: list[str]
    warnings: list[str]
    guard: str


def preview_event(context: Context, name: str) -> EventPreview:
    with context.read() as tx:
        context.permissions.check_action()
        if name:
            check_event(tx, context, name)
        waiting = [each for each in _waiters(tx, name, utc_now()) if context.permissions.sees(each.chain)]
        untaken = [key for each, key in events.unconsumed_names_and_keys(tx) if each == name.casefold()]
        warning = unawaited_warning(tx, context, name) if name else None
        # It begins with the latest event, so that any name and key can be checked against those that came later.
        marks = [str(events.last_id(tx)), *(_waiter_mark(each.name, each.key) for each in waiting)]
    return EventPreview(
        waiting, sorted(untaken), [warning] if warning else [], guard_of(dict.fromkeys(marks))
    )


def send_event(
    context: Context,
    name: str,
    key: str,
    payload: Any,
    *,
    guard: str | None = None,
    reason: str | None = None,
) -> SentEvent:
    """Store an event, which is kept until a wait or a job takes it."""
    try:
        storable([name, key, payload], "the event")
        with context.open_store() as store:
            # Beforehand, since the run that takes it may be over a moment later.
            with store.read() as tx:
                check_event(tx, context, name)
                warning = unawaited_warning(tx, context, name)
            with store.write() as tx:
                now, info = (
                    utc_now(),
                    name + (f" with key {key}" if key else "") + (f"; {reason}" if reason else ""),
                )
                if guard is not None:
                    _check_guard(tx, guard, name, key, now)
                audit_log.write(tx, [LogEntry(at=now, operation="EVENT", user_name=context.user, info=info)])
                sent = SentEvent(events.send(tx, name, key, payload, context.user, now), name, key, warning)
                context.record_work(tx, Receipt(sent.message), sent)
                return sent
    except StepFailed as error:
        raise BadInput(str(error)) from None
    except ValueRefused as error:
        raise BadInput(
            f"{error} Keep an event's name and key to {MAX_KEY_BYTES:,} bytes together, and put the rest in"
            f" {Control.DATA}."
        ) from None


def _check_guard(tx: Connection, guard: str, name: str, key: str, now: datetime) -> None:
    """Refuse an event that somebody has sent since, or that was shown to be waited for and no longer is."""
    last_id, *shown = marks_in(guard)
    if not (last_id.isdecimal() and len(last_id) < 19):
        raise changed(f"the event {name}")
    if sender := events.sender_after(tx, int(last_id), name, key):
        raise Refused(f"{sender} has sent this event since you looked, so it was not sent again.")
    was_awaited = _waiter_mark(name, key) in shown or _waiter_mark(name, None) in shown
    if was_awaited and not any(each.key in (key, None) for each in _waiters(tx, name, now)):
        raise changed(f"what waits for {name}")


def _waiter_mark(name: str, key: str | None) -> str:
    return mark("event", name.casefold(), key)


def _waiters(tx: Connection, name: str, now: datetime) -> list[EventWaiter]:
    found = []
    for run_id, step, note in runs.running_steps_noted(tx, NOTE_PREFIX):
        event = AwaitedEvent.from_note(note)
        if (not name or event.name.casefold() == name.casefold()) and (run := runs.get(tx, run_id)):
            found.append(EventWaiter(run_id, run.chain_name, step, *event, is_driven(tx, run, now)))
    return found
