"""What a driver or a worker tells a supervisor besides handing it a task, and what it may hear back."""

import time
from datetime import timedelta
from enum import StrEnum, auto
from typing import NamedTuple


class StopSignal(StrEnum):
    STOP = auto()
    KILL = auto()


class Lease(NamedTuple):
    """From then on the attempt may be given to another machine, so nothing of it may be left here."""

    # By `time.monotonic`, which all the processes of a machine share.
    ends_at: float

    @classmethod
    def of(cls, span: timedelta) -> "Lease":
        return cls(time.monotonic() + span.total_seconds())
