"""Do what the runs of one driver call for, within one turn."""

import heapq
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.deadlines.monitor import DeadlineMonitor
from chainflow.engine.handlers.nested import NestedChainHandler, update_parent_step
from chainflow.engine.handlers.process import AttemptDispatcher
from chainflow.engine.handlers.task_builder import idempotency_key, template_values
from chainflow.engine.handlers.wait import WaitHandler
from chainflow.engine.launch import serial
from chainflow.engine.runtime import notifications, repository
from chainflow.engine.runtime.tick import StepHandler, Tick, TickAction
from chainflow.engine.state.outcomes import recover
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import CANNOT_EXECUTE, PROGRAM_DISABLED, RunState, StepStatus
from chainflow.store.queries import catalog


class RunCoordinator:
    def __init__(self, workers: AttemptDispatcher, post: Callable[[TickAction], None]) -> None:
        self.runs: dict[int, LiveRun] = {}
        self.workers = workers
        # Whether to keep a run that a serial chain holds back until a person has acted.
        self.is_patient = False
        self._waits = WaitHandler(workers.maker.folder.root, post)
        self._performers: dict[str, StepHandler] = {
            "wait": self._waits,
            "chain": NestedChainHandler(self.adopt),
        }
        self.lookout = DeadlineMonitor(self.runs, workers, self.adopt)
        self._held: dict[int, LiveRun] = {}
        self._alarms: list[tuple[datetime, int, str]] = []

    @property
    def next_alarm(self) -> datetime | None:
        return self._alarms[0][0] if self._alarms else None

    def adopt(self, record: RunRecord, tick: Tick, chain: Chain | None = None) -> LiveRun | None:
        """Own a run that is queued, stalled or dead, and go on with it. None if another process was quicker."""
        last_driver = record.driver_id
        root = repository.claim_run_tree(tick.tx, record, tick.driver_id, chain)
        for run in root.run_tree() if root else ():
            self.runs[run.id] = run
            parent = self.runs.get(run.record.parent_id or 0)
            run.revealer = parent.revealer if parent else self.workers.maker.revealer(run)
            tick.lock_for_update(run)
            if last_driver:
                if not (was_ours := last_driver == tick.driver_id):
                    run.note_recovery(tick.now)
                recover(run, tick.now, self.workers.rejoin(run, tick, was_ours=was_ours))
            if run.record.started_at is None and run.chain.spec.serial:
                self._held[run.id] = run
            else:
                self._take_up(run, tick)
        return root

    def ring(self, tick: Tick) -> None:
        while self._alarms and self._alarms[0][0] <= tick.now:
            _, run_id, step = heapq.heappop(self._alarms)
            if (run := self.runs.get(run_id)) and tick.lock_for_update(run):
                run.on_timer(step, tick.now)

    def look(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        for performer in (self.workers, *self._performers.values()):
            yield from performer.look(tx, now)
        yield from self.lookout.look(tx, now)
        for run in self._held.values():
            hold = serial.find_block(tx, run.record, now)
            if hold is None or hold.reason != run.record.reason or not self._waits_out(run, hold):
                yield partial(Tick.lock_for_update, run=run)

    def advance(self, tick: Tick) -> None:
        """Until nothing more follows."""
        while True:
            while tick.needs_evaluation:
                # The newest first, so that a nested run has settled before its parent decides.
                self._attend(tick.needs_evaluation.pop(max(tick.needs_evaluation)), tick)
            self.workers.fill(tick)
            if not tick.needs_evaluation:
                break
        for root in {run.root for run in tick.locked.values()}:
            if root.record.state is RunState.CHAIN_STALLED and not root.record.pending_final_state:
                self.release(root, tick)
        for run in list(tick.locked.values()):
            tick.save(run)

    def release(self, root: LiveRun, tick: Tick) -> None:
        """The run waits for a person or a scheduler now, which needs no process."""
        for run in root.run_tree():
            if tick.lock_for_update(run):
                run.release()
                del tick.needs_evaluation[run.id]

    def forget(self, run: LiveRun) -> None:
        for performer in (self.workers, *self._performers.values()):
            performer.forget(run)
        self.runs.pop(run.id, None)
        self._held.pop(run.id, None)

    def _take_up(self, run: LiveRun, tick: Tick) -> None:
        run.begin(tick.now)
        for step in list(run.attempts):
            if run.steps[step].stopping:
                run.to_interrupt.append(step)
            elif run.definition(step).wait:
                try:
                    self._waits.begin(run, step, tick)
                except BadInput as error:  # A secret in its pattern or key may be gone by now.
                    why = run.revealer.revealed.mask(str(error))
                    run.end_attempt(step, Outcome(StepStatus.failed(CANNOT_EXECUTE), why), tick.now)

    def _admit(self, run: LiveRun, tick: Tick) -> None:
        hold = serial.find_block(tick.tx, run.record, tick.now)
        if hold is None:
            self._take_up(self._held.pop(run.id), tick)
            # So that the next held run sees that this one is under way.
            tick.save(run)
            tick.lock_for_update(run)
            return
        run.record.reason, run.changes.run = hold.reason, True
        if self._waits_out(run, hold):
            return
        if run.parent:
            # Its parent would hang, and may be the very run that has to be restarted first.
            run.fail(hold.reason, tick.now)
        else:
            self.release(run, tick)

    def _waits_out(self, run: LiveRun, hold: serial.SerialBlock) -> bool:
        return hold.clears_by_itself or (self.is_patient and run.parent is None)

    def _attend(self, run: LiveRun, tick: Tick) -> None:
        if run.id not in tick.locked:
            return
        if run.id in self._held and not run.record.pending_final_state:
            self._admit(run, tick)
        run.process_completions(tick.now)
        while run.to_interrupt or run.to_begin:
            if run.to_interrupt and (step := run.to_interrupt.popleft()) in run.attempts:
                self._performer(run, step).interrupt(run, step, tick)
            elif run.to_begin and run.is_ready(step := run.to_begin.popleft()):
                self._begin(run, step, tick)
            run.process_completions(tick.now)
        if run.has_unsent_queries:
            run.has_unsent_queries = False
            self.workers.ask(run, tick)
        while run.timers:
            due_at, step = run.timers.popleft()
            heapq.heappush(self._alarms, (due_at, run.id, step))
        if run.record.ended_at:
            # At once, since what follows in this turn may be another run of its instance.
            tick.save(run)
            self.lookout.see_off(run, tick)
        update_parent_step(run, tick)

    def _begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        definition, record = run.definition(step), run.steps[step]
        record.epoch = record.epoch or run.new_epoch(step)
        try:
            if definition.program and not record.part_of and not self._is_enabled(definition.program, tick):
                error = f"the program {definition.program} is disabled"
                run.finish_without_attempt(
                    step, Outcome(StepStatus.failed(PROGRAM_DISABLED), error), tick.now
                )
            elif definition.notify:
                key = f"{idempotency_key(run, step)} {record.epoch}"
                tick.outbox_changed |= notifications.send_step(
                    tick.tx, run, step, template_values(run), key, tick.now
                )
                run.begin_attempt(step, tick.now)
                run.end_attempt(step, Outcome(StepStatus.succeeded()), tick.now)
            else:
                self._performer(run, step).begin(run, step, tick)
        except (BadInput, Refused) as refusal:
            run.finish_without_attempt(
                step, Outcome(StepStatus.failed(CANNOT_EXECUTE), str(refusal)), tick.now
            )

    def _is_enabled(self, program: str, tick: Tick) -> bool:
        today = self.workers.maker.settings.programs.get(program)
        return catalog.is_enabled(tick.tx, "program", program, default=today is None or today.enabled)

    def _performer(self, run: LiveRun, step: str) -> StepHandler:
        return self._performers.get(run.definition(step).kind, self.workers)
