"""Advance the runs of one driver within a tick, handing each step that the rules start to its handler."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.approvals.recheck import Rechecks
from chainflow.engine.deadlines.monitor import DeadlineMonitor
from chainflow.engine.handlers.approval import ApprovalHandler
from chainflow.engine.handlers.base import DriverContext, Executor, StepHandler
from chainflow.engine.handlers.local_executor import LocalExecutor
from chainflow.engine.handlers.nested import NestedChainHandler, update_parent_step
from chainflow.engine.handlers.notify import NotifyHandler
from chainflow.engine.handlers.process import ProcessHandler
from chainflow.engine.handlers.wait import WaitHandler
from chainflow.engine.launch import serial
from chainflow.engine.runtime.blocked_runs import BlockedRuns
from chainflow.engine.runtime.effects import RunEffects
from chainflow.engine.runtime.polling import Poller
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.runtime.timers import RunTimers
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

    def __init__(
        self,
        context: DriverContext,
        executors: Executors,
        adopt: Callable[[RunRecord, Tick, Chain], LiveRun | None],
        keeps_blocked_serial_runs: bool,
        on_effects: Callable[[RunEffects, Tick], None] | None,
    ) -> None:
        self.runs: dict[int, LiveRun] = {}
        self.timers = RunTimers(self.runs)
        self.deadlines = DeadlineMonitor(context, self.runs, adopt)
        self._context = context
        self._local = executors.local
        self._on_effects = on_effects
        self.processes = ProcessHandler(context, executors.every)
        self._handlers: dict[str, StepHandler] = {
            "process": self.processes,
            "wait": WaitHandler(context),
            "nested": NestedChainHandler(context, adopt),
            "notify": NotifyHandler(context),
            "approval": ApprovalHandler(context),
        }
        self._rechecks = Rechecks(context, partial(self._begin_step, is_rechecked=True))
        self._keeps_blocked_serial_runs = keeps_blocked_serial_runs
        self.is_draining = False
        # The runs of serial chains that wait for an earlier instance.
        self._blocked = BlockedRuns()
        # They read what other processes have done that bears on these runs.
        self.pollers: list[Poller] = [
            *(each.poll for each in self._handlers.values()),
            self.deadlines.poll,
            self.deadlines.fallbacks.poll,
            self._poll_blocked,
        ]

    def attach(self, run: LiveRun, last_driver: str | None, tick: Tick) -> None:
        """Begin a run that this driver has just claimed, or go on with it."""
        self.runs[run.id] = run
        tick.lock_for_update(run)
        self.deadlines.watch(run)
        was_ours = last_driver == tick.driver_id
        if last_driver:
            if not was_ours:
                run.record_recovery(tick.now)
            self.processes.reattach(run, tick, was_ours=was_ours)
        if run.record.started_at is None and run.chain.spec.serial and not run.record.options.turn:
            self._blocked.add(run)
        else:
            self._begin_run(run, tick, was_ours=was_ours)

    def advance(self, tick: Tick) -> None:
        """Evaluate every changed run and dispatch ready steps, repeating until no run changes; then save them."""
        while True:
            while tick.needs_evaluation:
                # The newest first, so that a nested run has settled before its parent decides.
                self._advance_run(tick.needs_evaluation.pop(max(tick.needs_evaluation)), tick)
            tick.current_run = None
            while self._on_effects and tick.effects:
                self._on_effects(tick.effects.pop(0), tick)
            # A run that has just been released asks for its slots first, since it may be the most urgent.
            if not tick.needs_evaluation:
                self.processes.dispatch_ready(tick)
            if not tick.needs_evaluation:
                break
        for root in {run.root for run in tick.locked.values()}:
            if root.record.state is RunState.CHAIN_STALLED and not root.record.pending_final_state:
                self.deadlines.on_run_halted(root, tick)
                self._release(root, tick)
            elif self.is_draining and root.record.driver_id and root.is_idle and tick.lock_for_update(root):
                root.hand_back(tick.now)
                self._release(root, tick)
        for run in list(tick.locked.values()):
            tick.save(run)
        tick.current_run = None

    def include(self, run_id: int, tick: Tick) -> None:
        """Have the tick advance the run, although nothing has happened to it."""
        if run := self.runs.get(run_id):
            tick.lock_for_update(run)

    def detach(self, run: LiveRun) -> None:
        """Drop from memory a run that is no longer this driver's."""
        for handler in self._handlers.values():
            handler.detach(run)
        self._rechecks.detach(run)
        if self.runs.get(run.id) is run:
            del self.runs[run.id]
            self._blocked.on_run_gone(run)
            self.deadlines.unwatch(run)

    def forget(self, run: LiveRun) -> None:
        """Drop from memory a run that is to be read back, and let its attempts go on."""
        self.processes.forget(run)
        self.detach(run)

    def close(self) -> None:
        for run in list(self.runs.values()):
            self.detach(run)
        for handler in self._handlers.values():
            handler.close()

    def _release(self, root: LiveRun, tick: Tick) -> None:
        """Give up the ownership of a run that now waits for a person or a scheduler, which needs no process."""
        for run in root.run_tree():
            if tick.lock_for_update(run):
                run.release()
                del tick.needs_evaluation[run.id]

    def _poll_blocked(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        for run in self._blocked.next_to_check():
            block = serial.find_block(tx, run.record, now)
            if block is None or block.reason != run.record.reason or not self._keeps_waiting(run, block):
                yield partial(self.include, run.id)

    def _begin_run(self, run: LiveRun, tick: Tick, *, was_ours: bool = False) -> None:
        run.begin(tick.now, was_ours=was_ours)
        for step in list(run.attempts):
            if not run.steps[step].stopping:
                self._handler(run, step).resume(run, step, tick)

    def _begin_if_unblocked(self, run: LiveRun, tick: Tick) -> None:
        block = serial.find_block(tick.tx, run.record, tick.now)
        if block is None:
            self._blocked.discard(run)
            self._begin_run(run, tick)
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
            self._release(run, tick)

    def _keeps_waiting(self, run: LiveRun, block: serial.SerialBlock) -> bool:
        return block.clears_by_itself or (self._keeps_blocked_serial_runs and run.parent is None)

    def _advance_run(self, run: LiveRun, tick: Tick) -> None:
        if run.id not in tick.locked:
            return
        tick.work_on(run)
        if run in self._blocked and not run.record.pending_final_state:
            self._begin_if_unblocked(run, tick)
        run.process_completions(tick.now)
        while run.to_interrupt or run.to_begin or run.release_held_part():
            if run.to_interrupt and (step := run.to_interrupt.popleft()) in run.attempts:
                self._handler(run, step).interrupt(run, step, tick)
            elif run.to_begin and run.is_ready(step := run.to_begin.popleft()):
                self._begin_step(run, step, tick)
            run.process_completions(tick.now)
        if run.take_query_request():
            self._local.submit_queries(run, tick)
        self.timers.take_from(run)
        if run.record.ended_at:
            # At once, since what follows in this tick may be another run of its instance.
            tick.save(run)
            self.deadlines.on_run_ended(run, tick)
            advice = self._context.advice
            if advice and run.record.state is RunState.SUCCEEDED and advice.triggers_urgent_run(run.record):
                self.processes.wait_for_firings()
        update_parent_step(run, tick)

    def _begin_step(self, run: LiveRun, step: str, tick: Tick, *, is_rechecked: bool = False) -> None:
        run.ensure_epoch(step)
        program = None if run.steps[step].part_of else run.definition(step).program
        try:
            # Every attempt begins here, whoever or whatever has started its step.
            if approval := run.approval_awaited_by(step):
                raise Refused(f"it must not begin, since the approval at {approval} has not passed.")
            if program and not self._is_enabled(program, tick):
                disabled = Outcome(StepStatus.failed(PROGRAM_DISABLED), f"the program {program} is disabled")
                run.finish_without_attempt(step, disabled, tick.now)
            elif is_rechecked or not self._rechecks.take_over(run, step, tick):
                self._handler(run, step).begin(run, step, tick)
        except (BadInput, Refused) as refusal:
            run.finish_without_attempt(step, cannot_execute(str(refusal)), tick.now)

    def _is_enabled(self, program: str, tick: Tick) -> bool:
        today = self._context.tasks.settings.programs.get(program)
        return catalog.is_enabled(tick.tx, "program", program, default=today is None or today.enabled)

    def _handler(self, run: LiveRun, step: str) -> StepHandler:
        # Whatever its kind, a partitioned step itself only plans its parts.
        return (
            self._handlers["process"]
            if run.is_partitioned(step)
            else self._handlers[run.definition(step).handler]
        )
