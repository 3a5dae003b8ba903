"""Keep an unexpected error with the run or the action that caused it, so that all the others go on."""

import logging
import time
import traceback
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.records import RunRecord
from chainflow.protocols.text import displayable

LEFT_UNDONE = "the driver has left something undone"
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
# The errors of a run that gets no further are in a row if they are less than this apart.
_IN_A_ROW_SECONDS = 600


class Fault(NamedTuple):
    remedy: Remedy
    error: Exception

    @property
    def cause(self) -> str:
        """Describe the error in one line that any store can hold."""
        kind = "" if isinstance(self.error, ChainflowError) else f"{type(self.error).__name__}: "
        return displayable(f"{kind}{self.error}".partition("\n")[0])


class RecentErrors:
    """Counts the errors of runs from one tick to the next.

    A run that is read back looks for its files and asks its rules' queries anew. An error in handling the answer
    therefore comes again only in a later tick, and would otherwise be tried for ever.
    """

    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[int, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._counts)

    def count(self, key: Hashable) -> int:
        since = time.monotonic() - _IN_A_ROW_SECONDS
        self._counts = {each: entry for each, entry in self._counts.items() if entry[1] > since}
        return self._counts[key][0] if key in self._counts else 0

    def set(self, key: Hashable, count: int) -> None:
        self._counts[key] = count, time.monotonic()

    def forget(self, run: RunRecord) -> None:
        self._counts.pop(_identity(run), None)


class Faults:
    """Counts the errors of one tick's tries, and decides what the next try does differently.

    A remedy takes effect only if its try is committed. So a run is given up only while the store works for the rest.
    """

    def __init__(self, recent: RecentErrors | None = None) -> None:
        self._recent = RecentErrors() if recent is None else recent
        self._errors: dict[Hashable, int] = {}
        self._of_runs: dict[Hashable, Fault] = {}

    def __bool__(self) -> bool:
        return bool(self._errors)

    def blame_run(self, run: RunRecord, error: Exception) -> bool:
        """Count an error against an outermost run. Return False if no remedy is left."""
        key = _identity(run)
        self._errors[key] = (self._errors.get(key) or self._recent.count(key)) + 1
        if has_remedy := self._errors[key] <= len(_REMEDIES):
            self._of_runs[key] = Fault(_REMEDIES[self._errors[key] - 1], error)
        return has_remedy

    def blame_action(self, action: Hashable) -> bool:
        """Count an error against an action that concerned no run. Return whether it is to be tried again."""
        self._errors[action] = self._errors.get(action, 0) + 1
        return self._errors[action] < _TRIES_OF_AN_ACTION

    def of_run(self, run: RunRecord) -> Fault | None:
        """Return why the run is to be given up, if it is."""
        fault = self._of_runs.get(_identity(run)) if self._of_runs else None
        return fault if fault and fault.remedy is not Remedy.RETRY else None

    def remember(self) -> None:
        """Have later ticks count on from these errors, now that a try has been committed."""
        for key, fault in self._of_runs.items():
            self._recent.set(key, self._errors[key] if fault.remedy is Remedy.RETRY else 0)


def _identity(run: RunRecord) -> Hashable:
    """Identify a run without its id, which it loses if the tick that opened it is rolled back."""
    occasion = run.chain_name, run.job_name, run.planned_at, tuple(run.params.items())
    return occasion, run.created_at, run.restart_of


class ErrorLog:
    """Logs unexpected errors, and those from one place only once a minute."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._logged_at: dict[object, float] = {}

    def write(self, what: str, error: Exception) -> None:
        frames = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
        place, now = (what, type(error), frames[-1:]), time.monotonic()
        self._logged_at = {each: at for each, at in self._logged_at.items() if now - at < _QUIET_SECONDS}
        if place not in self._logged_at:
            self._logged_at[place] = now
            self._logger.error(
                "%s: %s", what, error, exc_info=None if isinstance(error, ChainflowError) else error
            )
