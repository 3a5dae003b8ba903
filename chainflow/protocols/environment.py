"""Read the time and the user's name. Only the edges of the program call these; the rest is handed their results."""

import getpass
import os
import time
from contextlib import suppress
from datetime import UTC, datetime


def utc_now() -> datetime:
    return datetime.now(UTC)


def steady_now() -> datetime:
    """Return a moment that only serves to measure spans, and that setting the wall clock does not move."""
    return datetime.fromtimestamp(time.monotonic(), UTC)


def user_name() -> str:
    with suppress(OSError, KeyError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return f"uid {os.getuid()}"
