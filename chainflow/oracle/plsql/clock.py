"""Track values in which nothing is unknown but the time at which the script is run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo

from chainflow.oracle.plsql.source import SourceSpan, Text, TextPiece, Unknown
from chainflow.oracle.plsql.syntax import Value

# These stand for zones that only the database knows. Compare them with `is`.
SERVER_ZONE = timezone(timedelta(), "server")
SESSION_ZONE = timezone(timedelta(), "session")

CLOCKS: dict[str, tzinfo | None] = {
    "SYSDATE": None,
    "CURRENT_DATE": None,
    "LOCALTIMESTAMP": None,
    "CURRENT_TIMESTAMP": SESSION_ZONE,
    "SYSTIMESTAMP": SERVER_ZONE,
}
# Ends a formula that grows in a loop.
_MAX_OPERATIONS = 60


@dataclass(frozen=True, eq=False)
class ClockUnknown(Unknown):
    """An unknown value that is a function of the time at which the script is run."""

    value_at: Callable[[datetime], Value]
    operations: int = 1


def clock_value(name: str, span: SourceSpan) -> Text:
    return _depending_on_clock(span, lambda now: now.replace(tzinfo=CLOCKS[name]), 1)


def derived(operation: Callable[[list[Value]], Value], operands: Sequence[Value], span: SourceSpan) -> Text:
    """Return the unknown result of an operation, with its formula if only the clock is unknown in it."""
    pieces = (piece for each in operands if isinstance(each, Text) for piece in each.pieces)
    unknowns = [piece.unknown for piece in pieces if piece.unknown]
    size = 1 + sum(u.operations if isinstance(u, ClockUnknown) else _MAX_OPERATIONS for u in unknowns)
    if size > _MAX_OPERATIONS:
        return Text.unknown_at(span)
    return _depending_on_clock(span, lambda now: operation([value_at(each, now) for each in operands]), size)


def value_at(value: Value, now: datetime) -> Value:
    """Return what the value would be if the script ran at that time. Other unknowns stay."""
    if not isinstance(value, Text) or not isinstance(value.unknown, ClockUnknown):
        return value
    if len(value.pieces) == 1:
        return value.unknown.value_at(now)
    pieces: list[TextPiece] = []
    for piece in value.pieces:
        known = piece.unknown.value_at(now) if isinstance(piece.unknown, ClockUnknown) else None
        pieces += known.pieces if isinstance(known, Text) else [piece]
    return Text(tuple(pieces))


def _depending_on_clock(span: SourceSpan, formula: Callable[[datetime], Value], size: int) -> Text:
    reason = f"the value of {span.snippet} is known only when the script runs"
    return Text.placeholder(ClockUnknown(span, reason, formula, size))
