"""A driver or a worker sends a supervisor these messages, besides tasks and replies."""

import time
from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum, auto
from typing import NamedTuple


class StopSignal(StrEnum):
    """STOP asks a step to end within its grace period, and KILL ends it at once."""

    STOP = auto()
    KILL = auto()


class PreloadHost(NamedTuple):
    """A new supervisor is to fork a host now, which imports these modules while it waits for its first task."""

    modules: Sequence[str]


class RetireHost(NamedTuple):
    """The run that an idle supervisor's host has served needs it no more."""


class Lease(NamedTuple):
    """A lease says when the supervisor must kill its attempt, since another machine may then be given it."""

    # By `time.monotonic`, which all the processes of a machine share.
    ends_at: float

    @classmethod
    def of(cls, span: timedelta) -> "Lease":
        return cls(time.monotonic() + span.total_seconds())
