"""Carry a timestamp that is finer than the microseconds of Python's datetime."""

from datetime import UTC, datetime, timedelta, tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# In ISO text, the microseconds end here.
_FRACTION_END = len("2026-01-31 12:00:00.000000")


class NanoTimestamp(str):
    """ISO text with nine digits of a second. It is text to every writer but that of Parquet."""

    @property
    def to_the_microsecond(self) -> datetime:
        return datetime.fromisoformat(self)

    @property
    def nanoseconds(self) -> int:
        return int(self[_FRACTION_END : _FRACTION_END + 3])


def from_nanoseconds(count: int, zone: tzinfo | None) -> datetime | NanoTimestamp:
    """Return the time so many nanoseconds after 1970 began, as a datetime if one can hold it."""
    microseconds, rest = divmod(count, 1000)
    moment = _EPOCH + microseconds * _MICROSECOND
    moment = moment.astimezone(zone) if zone else moment.replace(tzinfo=None)
    if not rest:
        return moment
    text = moment.isoformat(" ", "microseconds")
    return NanoTimestamp(f"{text[:_FRACTION_END]}{rest:03}{text[_FRACTION_END:]}")


def to_nanoseconds(value: datetime | NanoTimestamp) -> int:
    moment, rest = (
        (value, 0) if isinstance(value, datetime) else (value.to_the_microsecond, value.nanoseconds)
    )
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND * 1000 + rest
