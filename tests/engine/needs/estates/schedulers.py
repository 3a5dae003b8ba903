"""Two schedulers, either of which can be killed: in this process with its clock put forward, or as real processes."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from tests.engine.needs.estates.random_estate import first_day

# The real ones have long passed their jobs' `end`, and fire only what has `trigger: needs`.
PAST, FUTURE = 2020, 2060


class InProcess:
    """They move only when they are told to, half a tick at a time, so a kill can come between any two transactions."""

    first_day = first_day(FUTURE)
    patience = 300

    def __init__(self, store, folder, random):
        self._store, self._folder, self._random = store, folder, random
        self._offset = (
            datetime.combine(self.first_day, datetime.min.time(), UTC) - timedelta(hours=1) - utc_now()
        )
        self._both = []

    @contextmanager
    def running(self):
        outer = self

        class Clock(datetime):
            @classmethod
            def now(cls, tz):
                return datetime.now(tz) + outer._offset

        with patch("chainflow.protocols.environment.datetime", Clock):
            try:
                self._both += [self._new(), self._new()]
                for scheduler in self._both:
                    scheduler.tick(utc_now())
                yield self
            finally:
                for scheduler in self._both:
                    scheduler.close()

    def move(self):
        self._offset += timedelta(seconds=1)
        scheduler = self._random.choice(self._both)
        self._random.choice([scheduler._fire_jobs, scheduler._drive_runs])(utc_now())

    def pass_time(self, span):
        self._offset += span

    def kill_one(self):
        """Closing one saves nothing, and its runs are then those of a dead driver."""
        self._both.pop(self._random.randrange(2)).close()
        self._both.append(self._new())

    def _new(self):
        return Scheduler(self._store, self._folder, 4, utc_now())


class RealProcesses:
    first_day = first_day(PAST)
    patience = 1500

    def __init__(self, daemons, random):
        self._daemons, self._random = daemons, random
        self._both = []

    @contextmanager
    def running(self):
        self._both += [self._daemons.scheduler(), self._daemons.start("scheduler")]
        try:
            yield self
        finally:
            self._daemons.project.end_processes()

    def move(self):
        time.sleep(0.04)

    def pass_time(self, span):
        pass

    def kill_one(self):
        victim = self._both.pop(self._random.randrange(2))
        victim.kill()
        victim.wait()
        self._both.append(self._daemons.start("scheduler"))
