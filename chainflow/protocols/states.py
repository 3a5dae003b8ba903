"""Define the states of steps and runs, and the error codes that chainflow itself gives."""

import re
from enum import StrEnum
from typing import NamedTuple, Self

from chainflow.protocols.errors import BadInput

TIMED_OUT = 124
REJECTED = 125
CANNOT_EXECUTE = 126
NOT_FOUND = 127
SIGNALLED = 128
# The rest are Oracle's numbers for the same events.
STOPPED_CODE = 1013
PROGRAM_DISABLED = 27367
NO_USABLE_CODE = 27435


class StepState(StrEnum):
    """The states of a step, named as in Oracle's scheduler."""

    NOT_STARTED = "NOT_STARTED"
    SCHEDULED = "SCHEDULED"
    RUNNING = "RUNNING"
    RETRY_SCHEDULED = "RETRY SCHEDULED"
    PAUSED = "PAUSED"
    STALLED = "STALLED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    STOPPED = "STOPPED"


COMPLETED = frozenset({StepState.SUCCEEDED, StepState.FAILED, StepState.STOPPED})
# An active step will complete without anyone's help, so it keeps its run from stalling.
ACTIVE = frozenset({StepState.SCHEDULED, StepState.RUNNING, StepState.RETRY_SCHEDULED})


class RunState(StrEnum):
    """The states of a run."""

    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    CHAIN_STALLED = "CHAIN_STALLED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    STOPPED = "STOPPED"


class StepStatus(NamedTuple):
    """All that a rule can see of a step. Only a completed step has a code and an exit status."""

    state: StepState = StepState.NOT_STARTED
    error_code: int | None = None
    exit_status: str | None = None

    @classmethod
    def succeeded(cls, exit_status: str | None = None) -> Self:
        return cls(StepState.SUCCEEDED, 0, exit_status or "COMPLETED")

    @classmethod
    def failed(cls, error_code: int = 1, exit_status: str | None = None) -> Self:
        return cls(StepState.FAILED, error_code, exit_status or "FAILED")

    @classmethod
    def stopped(cls) -> Self:
        return cls(StepState.STOPPED, STOPPED_CODE, "STOPPED")


def read_result(text: str) -> StepStatus:
    """Parse SUCCEEDED, FAILED, or FAILED with a code, as an operator types them. Raises BadInput."""
    if text.strip().upper() == "SUCCEEDED":
        return StepStatus.succeeded()
    if failed := re.fullmatch(r"\s*FAILED(?:[\s:=]+([1-9][0-9]{0,8}))?\s*", text, re.IGNORECASE):
        return StepStatus.failed(int(failed[1] or 1))
    raise BadInput(f"'{text}' is not a result. Write SUCCEEDED, FAILED, or FAILED:CODE with a code above 0.")


def write_result(status: StepStatus) -> str:
    return f"FAILED:{status.error_code}" if status.error_code else "SUCCEEDED"


class Verdict(StrEnum):
    """The possible results of trying to prove that a chain's runs end."""

    PROVED = "proved"
    STALLS_IF_STOPPED = "stalls_if_stopped"
    STALLS = "stalls"
    UNDECIDED = "undecided"
    INVALID = "invalid"
