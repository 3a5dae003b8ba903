"""Read the time and the user's name. Only the edges of the program call these; the rest is handed their results."""

import getpass
import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

# The clocks of the machines that share a store may differ by this much before one counts as wrong.
_CLOCK_TOLERANCE = timedelta(minutes=5)

# It holds the personal token of whoever uses the command line or Python. No step inherits it.
TOKEN_VARIABLE = "CHAINFLOW_TOKEN"

# How many steps a scheduler lets work at once, unless it is told otherwise.
SCHEDULER_SLOTS = 32

# A moment that has come by any clock, however it is set.
AT_ONCE = datetime(1970, 1, 1, tzinfo=UTC)


def utc_now() -> datetime:
    return datetime.now(UTC)


def steady_now() -> datetime:
    """Return a moment that only serves to measure spans, and that setting the wall clock does not move."""
    return datetime.fromtimestamp(time.monotonic(), UTC)


def latest_plausible(now: datetime) -> datetime:
    """Return the latest time at which something can have happened already, by any clock that is right."""
    return now + _CLOCK_TOLERANCE


def is_ahead(moment: datetime | None, now: datetime) -> bool:
    """Tell whether a moment that should be past can only have come from a clock that was ahead."""
    return moment is not None and moment > latest_plausible(now)


def user_name() -> str:
    with suppress(OSError, KeyError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return f"uid {os.getuid()}"
