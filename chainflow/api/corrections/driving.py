"""Drive the queued runs of a correction in this process, beside whichever schedulers take some of them."""

import signal
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.corrections.report import Correction, InstanceReport, read_outcomes
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, ExecutionOptions, foreground_driver
from chainflow.engine.launch import serial
from chainflow.engine.needs import waiting
from chainflow.engine.runtime.clock import Periodic
from chainflow.engine.runtime.driver import POLL_INTERVAL, Driver
from chainflow.engine.runtime.loop import Foreground, drive
from chainflow.engine.runtime.ownership import has_scheduler, is_driven
from chainflow.engine.runtime.recovery import is_orphan
from chainflow.engine.runtime.tick import Tick
from chainflow.protocols.environment import utc_now
from chainflow.protocols.records import RunRecord
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import definitions, run_needs, runs
from chainflow.store.queries.dated_instances import InstanceLookup

# It is entered once the runs are queued, and gives what is to be told of each that ends.
Progress = Callable[[Correction], AbstractContextManager[Callable[[InstanceReport], None]]]


def finish_correction(
    context: Context,
    store: Store,
    correction: Correction,
    execution: ExecutionOptions,
    progress: Progress | None,
    *,
    parallel: int,
    capacity: int,
) -> None:
    """Drive `parallel` runs at a time until none can go on, unless they are detached. Then set the outcomes."""
    for warning in correction.warnings:
        execution.warn(warning)
    by_run = {report.run_id or 0: report for report in correction.with_runs}
    if by_run and not execution.detach:
        with (
            progress(correction) if progress else nullcontext(lambda _: None) as on_end,
            foreground_driver(store, context, capacity, execution.warn) as driver,
        ):

            def note_end(queued_id: int, ended: RunRecord) -> None:
                by_run[queued_id].run_id, by_run[queued_id].outcome = ended.id, ended.state.value
                on_end(by_run[queued_id])

            received = drive(_CorrectionWorkload(driver, store, by_run, parallel, note_end))
        if received and execution.on_signal:
            execution.on_signal(received[0])
    with store.read() as tx:
        read_outcomes(tx, context, correction.instances, now := utc_now())
        is_attended = not (by_run and execution.detach) or execution.will_hand_over or has_scheduler(tx, now)
    if not is_attended:
        execution.warn("no scheduler is running, so the runs wait. Start one: chainflow scheduler")


def finish_runs(context: Context, run_ids: Iterable[int], warn: Callable[[str], None]) -> None:
    """Drive the runs that another process has queued, as a scheduler would."""
    with (
        context.open_store() as store,
        foreground_driver(store, context, DEFAULT_MAX_PARALLEL, warn) as driver,
    ):
        drive(_CorrectionWorkload(driver, store, run_ids, DEFAULT_MAX_PARALLEL, lambda *_: None))


class _CorrectionWorkload(Foreground):
    """Adopts each run as its needs release it. The order is the store's, so nothing is lost with this process."""

    def __init__(
        self,
        driver: Driver,
        store: Store,
        run_ids: Iterable[int],
        parallel: int,
        on_end: Callable[[int, RunRecord], None],
    ) -> None:
        super().__init__(driver)
        self._store, self._parallel, self._on_end = store, parallel, on_end
        # The runs that have not been seen to end, each with the one that was queued, which it may have replaced.
        self._live = {run_id: run_id for run_id in run_ids}
        self._ours: set[int] = set()
        self._serial: dict[str, bool] = {}
        self._polling = Periodic(POLL_INTERVAL)
        self._can_go_on, self._is_stopping = True, False

    @property
    def has_work(self) -> bool:
        return (self._can_go_on and not self._is_stopping) or super().has_work

    def advance(self) -> None:
        self._tick()
        before, self._ours = self._ours, set(filter(self._driver.owns, self._ours))
        if self._ours == before and not self._polling.is_due(utc_now()):
            return
        self._polling.mark_done(now := utc_now())
        ready: list[int] = []
        with suppress(StoreOutage), self._store.read() as tx:
            ready = self._look(tx, now)
        if ready:
            self._ours.update(ready)
            self._tick(*(partial(self._adopt, run_id) for run_id in ready))

    def wait_for_work(self) -> None:
        has_ended = not all(map(self._driver.owns, self._ours)) and not self._driver.outage
        self._driver.wait(utc_now(), at_most=0 if has_ended else POLL_INTERVAL.total_seconds())

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        self._is_stopping = True
        super().on_signal(received)

    def _look(self, tx: Connection, now: datetime) -> list[int]:
        """Report the runs that have ended, and return those to adopt."""
        is_waiting = runs.live_since(tx, min(self._live, default=0))
        for run_id in sorted(self._live.keys() - is_waiting.keys()):
            self._note_end(tx, run_id)
        if self._is_stopping:
            return []
        released = sorted(run_id for run_id in self._live.keys() - self._ours if not is_waiting[run_id])
        ready, is_elsewhere = self._sort_out(tx, released, now)
        self._can_go_on = bool(ready or self._ours or is_elsewhere) or self._waits_for_live_work(tx, now)
        return ready

    def _note_end(self, tx: Connection, run_id: int) -> None:
        queued_id, ended = self._live.pop(run_id), runs.get(tx, run_id)
        if ended is None:
            return
        (latest,) = runs.latest(tx, instance_id=ended.instance_id)
        if ended.error_code == 0 or latest.ended_at:
            self._on_end(queued_id, ended if ended.error_code == 0 else latest)
        else:  # Somebody has restarted it.
            self._live[latest.id] = queued_id

    def _sort_out(self, tx: Connection, released: list[int], now: datetime) -> tuple[list[int], bool]:
        """Return those that there is room to adopt, and whether another process is getting on with any."""
        ready: list[int] = []
        is_elsewhere = False
        for run_id in released:
            if len(self._ours) + len(ready) >= self._parallel:
                break
            run = runs.get(tx, run_id)
            assert run is not None
            if (
                not run.started_at
                and self._is_serial(tx, run.digest)
                and (block := serial.find_block(tx, run, now))
            ):
                is_elsewhere |= block.clears_by_itself
            elif is_driven(tx, run, now):
                is_elsewhere = True
            elif is_orphan(tx, run, now) and not self._driver.has_quarantined(run_id):
                ready.append(run_id)
        return ready, is_elsewhere

    def _is_serial(self, tx: Connection, digest: str) -> bool:
        if digest not in self._serial:
            self._serial[digest] = definitions.pinned(tx, digest).spec.serial
        return self._serial[digest]

    def _waits_for_live_work(self, tx: Connection, now: datetime) -> bool:
        """Tell whether a run waits for one outside the correction that somebody is getting on with."""
        is_scheduled = has_scheduler(tx, now)
        return any(
            is_driven(tx, other, now) or (is_scheduled and is_orphan(tx, other, now))
            for run_id in self._live
            if (run := runs.get(tx, run_id)) and run.waits_for
            for other in _runs_ahead_of(tx, run)
        )

    def _adopt(self, run_id: int, tick: Tick) -> None:
        run = None if self._driver.owns(run_id) or self._is_stopping else runs.get(tick.tx, run_id)
        if run and is_orphan(tick.tx, run, tick.now):
            self._driver.adopt(run, tick)


def _runs_ahead_of(tx: Connection, run: RunRecord) -> list[RunRecord]:
    if run.waits_for == "turn":
        return list(filter(None, [waiting.run_ahead_of(tx, run)]))
    missing = [need.needed for need in run_needs.of_run(tx, run.id) if need.is_missing]
    instances = filter(None, map(InstanceLookup(tx, missing).current, missing))
    return list(filter(None, (runs.get(tx, instance.last_run_id or 0) for instance in instances)))
