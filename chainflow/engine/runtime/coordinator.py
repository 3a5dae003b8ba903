"""Advance the runs of one driver within a tick, handing each step that the rules start to its handler."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.deadlines.monitor import DeadlineMonitor
from chainflow.engine.handlers.base import DriverContext, Executor, StepHandler
from chainflow.engine.handlers.local_executor import LocalExecutor
from chainflow.engine.handlers.nested import NestedChainHandler, update_parent_step
from chainflow.engine.handlers.notify import NotifyHandler
from chainflow.engine.handlers.process import ProcessHandler
from chainflow.engine.handlers.wait import WaitHandler
from chainflow.engine.launch import serial
from chainflow.engine.runtime import recovery, repository
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cannot_execute
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import PROGRAM_DISABLED, RunState, StepStatus
from chainflow.store.queries import catalog


class Executors(NamedTuple):
    """The executors of one driver."""

    # It runs the rules' queries.
    local: LocalExecutor
    # New attempts go to the first.
    every: Sequence[Executor]


class RunCoordinator:
    """Holds a driver's runs and their timers, and does what each run's state machine asks for."""

    def __init__(self, context: DriverContext, executors: Executors, keeps_blocked_serial_runs: bool) -> None:
        self.runs: dict[int, LiveRun] = {}
        self.deadlines = DeadlineMonitor(context, self.runs, self.adopt)
        self._context = context
        self._local = executors.local
        self._processes = ProcessHandler(context, executors.every)
        self._handlers: dict[str, StepHandler] = {
            "process": self._processes,
            "wait": WaitHandler(context),
            "nested": NestedChainHandler(context, self.adopt),
            "notify": NotifyHandler(context),
        }
        self._keeps_blocked_serial_runs = keeps_blocked_serial_runs
        # The runs of serial chains that wait for an earlier instance.
        self._blocked: dict[int, LiveRun] = {}
        self._timers: list[tuple[datetime, int, str]] = []

    @property
    def next_timer(self) -> datetime | None:
        return self._timers[0][0] if self._timers else None

    def adopt(self, record: RunRecord, tick: Tick, chain: Chain | None = None) -> LiveRun | None:
        """Own a run that is queued, stalled or dead, and go on with it. Return None if another process was quicker."""
        last_driver, chain = record.driver_id, repository.chain_of(tick.tx, record, chain)
        parent = self.runs.get(record.parent_id or 0)
        revealer = parent.revealer if parent else self._context.tasks.revealer(record, chain)
        root = recovery.claim_run_tree(tick.tx, record, chain, tick.driver_id, revealer)
        for run in root.run_tree() if root else ():
            self.runs[run.id] = run
            tick.lock_for_update(run)
            if last_driver:
                if not (was_ours := last_driver == tick.driver_id):
                    run.record_recovery(tick.now)
                self._processes.reattach(run, tick, was_ours=was_ours)
            if run.record.started_at is None and run.chain.spec.serial:
                self._blocked[run.id] = run
            else:
                self._begin_run(run, tick)
        return root

    def fire_timers(self, tick: Tick) -> None:
        while self._timers and self._timers[0][0] <= tick.now:
            _, run_id, step = heapq.heappop(self._timers)
            if (run := self.runs.get(run_id)) and tick.lock_for_update(run):
                run.on_timer(step, tick.now)

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        """Read what other processes have done that bears on these runs, and yield the actions that it calls for."""
        for handler in self._handlers.values():
            yield from handler.poll(tx, now)
        yield from self.deadlines.poll(tx, now)
        for run in self._blocked.values():
            block = serial.find_block(tx, run.record, now)
            if block is None or block.reason != run.record.reason or not self._keeps_waiting(run, block):
                yield partial(Tick.lock_for_update, run=run)

    def advance(self, tick: Tick) -> None:
        """Evaluate every changed run and dispatch ready steps, repeating until no run changes; then save them."""
        while True:
            while tick.needs_evaluation:
                # The newest first, so that a nested run has settled before its parent decides.
                self._advance_run(tick.needs_evaluation.pop(max(tick.needs_evaluation)), tick)
            self._processes.dispatch_ready(tick)
            if not tick.needs_evaluation:
                break
        for root in {run.root for run in tick.locked.values()}:
            if root.record.state is RunState.CHAIN_STALLED and not root.record.pending_final_state:
                self.release(root, tick)
        for run in list(tick.locked.values()):
            tick.save(run)

    def release(self, root: LiveRun, tick: Tick) -> None:
        """Give up the ownership of a run that now waits for a person or a scheduler, which needs no process."""
        for run in root.run_tree():
            if tick.lock_for_update(run):
                run.release()
                del tick.needs_evaluation[run.id]

    def detach(self, run: LiveRun) -> None:
        """Drop from memory a run that is no longer this driver's."""
        for handler in self._handlers.values():
            handler.detach(run)
        self.runs.pop(run.id, None)
        self._blocked.pop(run.id, None)

    def _begin_run(self, run: LiveRun, tick: Tick) -> None:
        run.begin(tick.now)
        for step in list(run.attempts):
            if not run.steps[step].stopping:
                self._handler(run, step).resume(run, step, tick)

    def _begin_if_unblocked(self, run: LiveRun, tick: Tick) -> None:
        block = serial.find_block(tick.tx, run.record, tick.now)
        if block is None:
            self._begin_run(self._blocked.pop(run.id), tick)
            # So that the next blocked run sees that this one is under way.
            tick.save(run)
            tick.lock_for_update(run)
            return
        run.set_reason(block.reason)
        if self._keeps_waiting(run, block):
            return
        if run.parent:
            # Its parent would hang, and may be the very run that has to be restarted first.
            run.fail(block.reason, tick.now)
        else:
            self.release(run, tick)

    def _keeps_waiting(self, run: LiveRun, block: serial.SerialBlock) -> bool:
        return block.clears_by_itself or (self._keeps_blocked_serial_runs and run.parent is None)

    def _advance_run(self, run: LiveRun, tick: Tick) -> None:
        if run.id not in tick.locked:
            return
        if run.id in self._blocked and not run.record.pending_final_state:
            self._begin_if_unblocked(run, tick)
        run.process_completions(tick.now)
        while run.to_interrupt or run.to_begin:
            if run.to_interrupt and (step := run.to_interrupt.popleft()) in run.attempts:
                self._handler(run, step).interrupt(run, step, tick)
            elif run.to_begin and run.is_ready(step := run.to_begin.popleft()):
                self._begin_step(run, step, tick)
            run.process_completions(tick.now)
        if run.take_query_request():
            self._local.submit_queries(run, tick)
        while run.timers:
            due_at, step = run.timers.popleft()
            heapq.heappush(self._timers, (due_at, run.id, step))
        if run.record.ended_at:
            # At once, since what follows in this tick may be another run of its instance.
            tick.save(run)
            self.deadlines.on_run_ended(run, tick)
        update_parent_step(run, tick)

    def _begin_step(self, run: LiveRun, step: str, tick: Tick) -> None:
        run.ensure_epoch(step)
        program = None if run.steps[step].part_of else run.definition(step).program
        try:
            if program and not self._is_enabled(program, tick):
                disabled = Outcome(StepStatus.failed(PROGRAM_DISABLED), f"the program {program} is disabled")
                run.finish_without_attempt(step, disabled, tick.now)
            else:
                self._handler(run, step).begin(run, step, tick)
        except (BadInput, Refused) as refusal:
            run.finish_without_attempt(step, cannot_execute(str(refusal)), tick.now)

    def _is_enabled(self, program: str, tick: Tick) -> bool:
        today = self._context.tasks.settings.programs.get(program)
        return catalog.is_enabled(tick.tx, "program", program, default=today is None or today.enabled)

    def _handler(self, run: LiveRun, step: str) -> StepHandler:
        return self._handlers[run.definition(step).handler]
