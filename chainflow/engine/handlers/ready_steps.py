"""Hold the steps of a driver's runs that wait for a slot."""

import math
from datetime import datetime

from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.handlers.concurrency import FreeSlots, SlotRequest
from chainflow.engine.state.run import LiveRun
from chainflow.planning.slot_queue import SlotQueue


class ReadySteps:
    """Queues the steps. Of those that become ready together, the run that was planned first goes first."""

    def __init__(self, context: DriverContext) -> None:
        self._context = context
        self._queue: SlotQueue[SlotRequest, str] = SlotQueue(self._latest_begin_of)
        self._arrived: dict[LiveRun, list[tuple[SlotRequest, str]]] = {}
        self._of_run: dict[LiveRun, set[SlotRequest]] = {}

    def add(self, request: SlotRequest, step: str) -> None:
        self._arrived.setdefault(request.run, []).append((request, step))
        self._of_run.setdefault(request.run, set()).add(request)

    def close_round(self) -> None:
        """Put the steps that were added since the last call in line."""
        for run in sorted(self._arrived, key=_place_in_line):
            for request, step in self._arrived.pop(run):
                self._queue.add(request, request.group, step)

    def take(self, room: FreeSlots) -> tuple[SlotRequest, str] | None:
        return self._queue.take(room)

    def rank_anew(self) -> None:
        self._queue.rank_anew()

    def discard(self, run: LiveRun) -> None:
        self._arrived.pop(run, None)
        for request in self._of_run.pop(run, ()):
            self._queue.discard(request)

    def _latest_begin_of(self, request: SlotRequest, step: str) -> float:
        if (advice := self._context.advice) is None:
            return math.inf
        run, step = request.run, request.part_of or step
        while run.parent:
            run, step = run.parent, str(run.record.parent_step)
        return advice.latest_begin(run.record, step)


def _place_in_line(run: LiveRun) -> tuple[datetime, str, int]:
    record = run.record
    return record.planned_at, record.job_name or record.chain_name, record.id
