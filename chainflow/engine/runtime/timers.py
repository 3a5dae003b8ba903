"""Tell a driver's runs when their delays and time limits end, which keep their length when the clock is set."""

import heapq
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import NamedTuple

from chainflow.engine.runtime.tick import MOST_RUNS_WOKEN, Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.environment import AT_ONCE


class _Move(NamedTuple):
    """A timer is moved only if it still is where it was, so that a tick which is tried again moves none twice."""

    before: datetime
    after: datetime


class RunTimers:
    """Holds the timers of all runs. One that its run no longer needs still goes off, and is then ignored."""

    def __init__(self, runs: Mapping[int, LiveRun]) -> None:
        self._runs = runs
        self._heap: list[tuple[datetime, int, str]] = []
        self._clock_step = timedelta()
        # By run and by name. No timer goes off until they have all been moved.
        self._moves: dict[int, dict[str, _Move]] = {}

    @property
    def next_at(self) -> datetime | None:
        if self._clock_step or self._moves:
            return AT_ONCE
        return self._heap[0][0] if self._heap else None

    def take_from(self, run: LiveRun) -> None:
        """Keep the timers that the run has set since the last call."""
        while run.timers:
            due_at, name = run.timers.popleft()
            heapq.heappush(self._heap, (due_at, run.id, name))

    def take_due(self, now: datetime) -> list[TickAction]:
        """Return the actions for the next few runs whose timers have gone off."""
        if self._clock_step or self._moves:
            return [self._move_some]
        actions: list[TickAction] = []
        woken: set[int] = set()
        while self._heap and self._heap[0][0] <= now and len(woken) < MOST_RUNS_WOKEN:
            _, run_id, name = heapq.heappop(self._heap)
            if run_id in self._runs:
                woken.add(run_id)
                actions.append(partial(self._fire, run_id, name))
        return actions

    def on_clock_set(self, step: timedelta) -> None:
        self._clock_step += step

    def plan_moves(self) -> None:
        """Note the timers that were set by the old clock. Call this before a tick sets any by the new one."""
        if not (step := self._clock_step):
            return
        earlier, self._moves, self._clock_step = self._moves, {}, timedelta()
        self._heap.clear()
        for run in self._runs.values():
            for name, due_at in run.timer_ends().items():
                unfinished = earlier.get(run.id, {}).get(name)
                start = unfinished.after if unfinished and unfinished.before == due_at else due_at
                self._moves.setdefault(run.id, {})[name] = _Move(due_at, start + step)

    def _fire(self, run_id: int, name: str, tick: Tick) -> None:
        if (run := self._runs.get(run_id)) and tick.lock_for_update(run):
            run.on_timer(name, tick.now)

    def _move_some(self, tick: Tick) -> None:
        for run_id, moves in islice(self._moves.items(), MOST_RUNS_WOKEN):
            tick.after_commit.append(partial(self._moves.pop, run_id))
            if (run := self._runs.get(run_id)) and tick.lock_for_update(run):
                for name, due_at in run.timer_ends().items():
                    if (move := moves.get(name)) and move.before == due_at:
                        run.move_timer(name, move.after)
