"""Which times of day an expression selects."""

from collections.abc import Sequence
from functools import lru_cache

from chainflow.calendars.expression import ClockTime, FreqExpression


def selected_times(expression: FreqExpression) -> Sequence[int]:
    """The seconds since midnight that every clause allows, in order. A missing clause allows all."""
    return _times(expression.hours, expression.minutes, expression.seconds, expression.times)


@lru_cache(maxsize=128)
def _times(
    by_hour: Sequence[int], by_minute: Sequence[int], by_second: Sequence[int], by_time: Sequence[ClockTime]
) -> Sequence[int]:
    hours, minutes, seconds = (
        set(by_hour or range(24)),
        set(by_minute or range(60)),
        set(by_second or range(60)),
    )
    if by_time:
        times = {
            hour * 3600 + time.minute * 60 + time.second
            for time in by_time
            for hour in hours
            if time.hour in (None, hour) and time.minute in minutes and time.second in seconds
        }
    else:
        times = {
            hour * 3600 + minute * 60 + second for hour in hours for minute in minutes for second in seconds
        }
    return tuple(sorted(times))
