"""Queue what the scheduler's transactions are to do, and hold back what fails, so that nothing waits for it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from chainflow.engine.runtime.faults import ErrorLog
from chainflow.scheduler.tick import SchedulerTick
from chainflow.store.backends.base import StoreOutage

# So many actions go into one transaction, and it ends early once it has opened so many runs. A crowd of jobs that are
# due at midnight then keeps nobody else from the store.
MOST_AT_ONCE = 50
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(minutes=1)


class SchedulerAction(NamedTuple):
    """Something to be done in a scheduler's transaction. Whoever offers it does so again until it has been done."""

    # It names the action in the log, and tells it from all others: "job nightly".
    subject: str
    perform: Callable[[SchedulerTick], object]


class _Hold(NamedTuple):
    since: datetime
    pause: timedelta


class ActionQueue:
    """Keeps each action once, in the order in which they came."""

    def __init__(self) -> None:
        self._actions: dict[str, SchedulerAction] = {}
        self._holds: dict[str, _Hold] = {}
        self._errors = ErrorLog(logging.getLogger("chainflow.scheduler"))

    def __bool__(self) -> bool:
        return bool(self._actions)

    def add(self, actions: Iterable[SchedulerAction], now: datetime, most: int | None = None) -> None:
        """Queue the first `most` of the actions that are not being held back."""
        for action in islice(self._not_held(actions, now), most):
            self._actions[action.subject] = action

    def lift_holds(self) -> None:
        self._holds.clear()

    def commit_some(
        self, transaction: Callable[[], AbstractContextManager[SchedulerTick]], now: datetime
    ) -> None:
        """Do the next actions in one transaction. If one fails, hold it back and leave the rest for the next call.

        An error of the store itself is raised, and empties the queue.
        """
        done: list[str] = []
        current: SchedulerAction | None = None
        try:
            with transaction() as tick:
                for current in islice(self._actions.values(), MOST_AT_ONCE):
                    current.perform(tick)
                    done.append(current.subject)
                    if len(tick.opened) >= MOST_AT_ONCE:
                        break
                current = None
                # Before the commit, since what follows it may queue them again.
                for subject in done:
                    del self._actions[subject]
        except Exception as error:
            if current is None or isinstance(error, StoreOutage):
                self._actions.clear()
                raise
            self._hold_back(current.subject, error, now)
        else:
            for subject in done:
                self._holds.pop(subject, None)

    def _not_held(self, actions: Iterable[SchedulerAction], now: datetime) -> Iterator[SchedulerAction]:
        for action in actions:
            hold = self._holds.get(action.subject)
            if not (hold and hold.since <= now < hold.since + hold.pause):
                yield action

    def _hold_back(self, subject: str, error: Exception, now: datetime) -> None:
        del self._actions[subject]
        before = self._holds.get(subject)
        self._holds[subject] = _Hold(now, min(2 * before.pause, _LONGEST_PAUSE) if before else _FIRST_PAUSE)
        self._errors.write(f"{subject} met an error, and is tried again within a minute", error)
