"""Keep an unexpected error with the run or the action that caused it, so that all the others go on."""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.records import RunRecord
from chainflow.protocols.text import displayable

logger = logging.getLogger("chainflow.driver")

LEFT_UNDONE = "the driver has left something undone"
_LONGEST_REASON = 500
_QUIET_SECONDS = 60


class Remedy(Enum):
    """What a driver does with a run after an error."""

    # Read it back from the store, and go on.
    RETRY = auto()
    # End it as FAILED, without the results that could not be recorded.
    FAIL = auto()
    # Leave it to a person, since it cannot even be ended.
    QUARANTINE = auto()


# One for each error in a row. The error may have been a passing one, or another run's.
_REMEDIES = (Remedy.RETRY, Remedy.RETRY, Remedy.FAIL, Remedy.QUARANTINE)
_TRIES_OF_AN_ACTION = 2


class Fault(NamedTuple):
    remedy: Remedy
    error: Exception

    @property
    def cause(self) -> str:
        """Describe the error in one line that any store can hold."""
        kind = "" if isinstance(self.error, ChainflowError) else f"{type(self.error).__name__}: "
        return displayable(f"{kind}{self.error}".partition("\n")[0])


class Faults:
    """Counts the errors of one tick's tries, and decides what the next try does differently.

    A remedy takes effect only if its try is committed. So a run is given up only while the store works for the rest.
    """

    def __init__(self) -> None:
        self._errors: Counter[Hashable] = Counter()
        self._of_runs: dict[Hashable, Fault] = {}

    def blame_run(self, run: RunRecord, error: Exception) -> bool:
        """Count an error against an outermost run. Return False if no remedy is left."""
        key = _identity(run)
        self._errors[key] += 1
        if has_remedy := self._errors[key] <= len(_REMEDIES):
            self._of_runs[key] = Fault(_REMEDIES[self._errors[key] - 1], error)
        return has_remedy

    def blame_action(self, action: Hashable) -> bool:
        """Count an error against an action that concerned no run. Return whether it is to be tried again."""
        self._errors[action] += 1
        return self._errors[action] < _TRIES_OF_AN_ACTION

    def of_run(self, run: RunRecord) -> Fault | None:
        """Return why the run is to be given up, if it is."""
        fault = self._of_runs.get(_identity(run)) if self._of_runs else None
        return fault if fault and fault.remedy is not Remedy.RETRY else None


def shortened(reason: str) -> str:
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}..."


def _identity(run: RunRecord) -> Hashable:
    """Identify a run without its id, which it loses if the tick that opened it is rolled back."""
    return run.chain_name, run.created_at, run.planned_at, run.restart_of, tuple(run.params.items())


class ErrorLog:
    """Logs unexpected errors, and those from one place only once a minute."""

    def __init__(self) -> None:
        self._logged_at: dict[object, float] = {}

    def write(self, what: str, error: Exception) -> None:
        frames = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
        place, now = (what, type(error), frames[-1:]), time.monotonic()
        self._logged_at = {each: at for each, at in self._logged_at.items() if now - at < _QUIET_SECONDS}
        if place not in self._logged_at:
            self._logged_at[place] = now
            logger.error("%s: %s", what, error, exc_info=None if isinstance(error, ChainflowError) else error)
