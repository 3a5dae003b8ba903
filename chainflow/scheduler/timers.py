"""Wake the scheduler at each job's next time. APScheduler only says which job is due; the store says if it fired."""

from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from chainflow.definitions.timetable import Timetable


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, timetable: Timetable, since: datetime) -> None:
        self._timetable = timetable
        self._since = since

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        # From now, not from the last firing: APScheduler would otherwise visit every time that was slept through.
        return self._timetable.next_after(max(previous_fire_time, now) if previous_fire_time else self._since)


class JobTimers:
    """This keeps one timer for each scheduled job, and calls `wake` whenever one goes off."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._due: deque[str] = deque()
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # A timer only sets a flag, so it needs no pool of threads.
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
        self._scheduler.start()

    def set(self, timetables: Mapping[str, Timetable], since: datetime) -> None:
        """Replace all the timers."""
        self._scheduler.pause()
        self._scheduler.remove_all_jobs()
        for name, timetable in timetables.items():
            self._scheduler.add_job(self._on_due, _Trigger(timetable, since), args=[name], id=name)
        self._scheduler.resume()

    def take_due(self) -> list[str]:
        """Return the jobs whose timers have gone off since the last call."""
        return [self._due.popleft() for _ in range(len(self._due))]

    def close(self) -> None:
        self._scheduler.shutdown()

    def _on_due(self, name: str) -> None:
        self._due.append(name)
        self._wake()
