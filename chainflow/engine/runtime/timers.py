"""Tell a driver's runs when their delays and time limits end."""

import heapq
from collections.abc import Mapping
from datetime import datetime, timedelta

from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun


class RunTimers:
    """Holds the timers of all runs. One that its run no longer needs still goes off, and is then ignored."""

    def __init__(self, runs: Mapping[int, LiveRun]) -> None:
        self._runs = runs
        self._heap: list[tuple[datetime, int, str]] = []

    @property
    def next_at(self) -> datetime | None:
        return self._heap[0][0] if self._heap else None

    def take_from(self, run: LiveRun) -> None:
        """Keep the timers that the run has set since the last call."""
        while run.timers:
            due_at, step = run.timers.popleft()
            heapq.heappush(self._heap, (due_at, run.id, step))

    def fire(self, tick: Tick) -> None:
        while self._heap and self._heap[0][0] <= tick.now:
            _, run_id, step = heapq.heappop(self._heap)
            if (run := self._runs.get(run_id)) and tick.lock_for_update(run):
                run.on_timer(step, tick.now)

    def shift(self, step: timedelta, tick: Tick) -> None:
        """Move the ends of delays and time limits with a wall clock that was set, so that they keep their length."""
        for run in self._runs.values():
            if run.has_timers and tick.lock_for_update(run):
                run.shift_timers(step)
        self._heap.clear()
