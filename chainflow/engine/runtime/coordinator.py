"""Do what the runs of one driver call for, within one turn."""

import heapq
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.deadlines.monitor import Lookout
from chainflow.engine.handlers.nested import Nested, tell_parent
from chainflow.engine.handlers.process import Workers
from chainflow.engine.handlers.task_builder import idempotency_key, template_values
from chainflow.engine.handlers.wait import Waits
from chainflow.engine.launch import serial
from chainflow.engine.runtime import notifications, repository
from chainflow.engine.runtime.recovery import recover
from chainflow.engine.runtime.tick import Errand, Performer, Turn
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import CANNOT_EXECUTE, PROGRAM_DISABLED, RunState, StepStatus
from chainflow.steps.task import Outcome
from chainflow.store import switches


class Dispatcher:
    def __init__(self, workers: Workers, post: Callable[[Errand], None]) -> None:
        self.runs: dict[int, LiveRun] = {}
        self.workers = workers
        # Whether to keep a run that a serial chain holds back until a person has acted.
        self.is_patient = False
        self._waits = Waits(workers.maker.folder.root, post)
        self._performers: dict[str, Performer] = {"wait": self._waits, "chain": Nested(self.adopt)}
        self.lookout = Lookout(self.runs, workers, self.adopt)
        self._held: dict[int, LiveRun] = {}
        self._alarms: list[tuple[datetime, int, str]] = []

    @property
    def next_alarm(self) -> datetime | None:
        return self._alarms[0][0] if self._alarms else None

    def adopt(self, record: RunRecord, turn: Turn, chain: Chain | None = None) -> LiveRun | None:
        """Own a run that is queued, stalled or dead, and go on with it. None if another process was quicker."""
        last_driver = record.driver_id
        root = repository.take(turn.tx, record, turn.driver_id, chain)
        for run in root.family() if root else ():
            self.runs[run.id] = run
            parent = self.runs.get(run.record.parent_id or 0)
            run.revealer = parent.revealer if parent else self.workers.maker.revealer(run)
            turn.may_change(run)
            if last_driver:
                if not (was_ours := last_driver == turn.driver_id):
                    run.log(turn.now, "RECOVER", info="its process had died")
                recover(run, turn.now, self.workers.rejoin(run, turn, was_ours=was_ours))
            if run.record.started_at is None and run.chain.spec.serial:
                self._held[run.id] = run
            else:
                self._take_up(run, turn)
        return root

    def ring(self, turn: Turn) -> None:
        while self._alarms and self._alarms[0][0] <= turn.now:
            _, run_id, step = heapq.heappop(self._alarms)
            if (run := self.runs.get(run_id)) and turn.may_change(run):
                run.wake(step, turn.now)

    def look(self, tx: Connection, now: datetime) -> Iterator[Errand]:
        for performer in (self.workers, *self._performers.values()):
            yield from performer.look(tx, now)
        yield from self.lookout.look(tx, now)
        for run in self._held.values():
            hold = serial.hold_on(tx, run.record, now)
            if hold is None or hold.reason != run.record.reason or not self._waits_out(run, hold):
                yield partial(Turn.may_change, run=run)

    def advance(self, turn: Turn) -> None:
        """Until nothing more follows."""
        while True:
            while turn.unattended:
                # The newest first, so that a nested run has settled before its parent decides.
                self._attend(turn.unattended.pop(max(turn.unattended)), turn)
            self.workers.fill(turn)
            if not turn.unattended:
                break
        for root in {run.root for run in turn.touched.values()}:
            if root.record.state is RunState.CHAIN_STALLED and not root.record.closing_as:
                self.release(root, turn)
        for run in list(turn.touched.values()):
            turn.save(run)

    def release(self, root: LiveRun, turn: Turn) -> None:
        """The run waits for a person or a scheduler now, which needs no process."""
        for run in root.family():
            if turn.may_change(run):
                run.record.driver_id, run.changes.run = None, True
                del turn.unattended[run.id]

    def forget(self, run: LiveRun) -> None:
        for performer in (self.workers, *self._performers.values()):
            performer.forget(run)
        self.runs.pop(run.id, None)
        self._held.pop(run.id, None)

    def _take_up(self, run: LiveRun, turn: Turn) -> None:
        run.begin(turn.now)
        for step in list(run.attempts):
            if run.steps[step].stopping:
                run.to_interrupt.append(step)
            elif run.definition(step).wait:
                try:
                    self._waits.begin(run, step, turn)
                except BadInput as error:  # A secret in its pattern or key may be gone by now.
                    why = run.revealer.revealed.mask(str(error))
                    run.end_attempt(step, Outcome(StepStatus.failed(CANNOT_EXECUTE), why), turn.now)

    def _admit(self, run: LiveRun, turn: Turn) -> None:
        hold = serial.hold_on(turn.tx, run.record, turn.now)
        if hold is None:
            self._take_up(self._held.pop(run.id), turn)
            # So that the next held run sees that this one is under way.
            turn.save(run)
            turn.may_change(run)
            return
        run.record.reason, run.changes.run = hold.reason, True
        if self._waits_out(run, hold):
            return
        if run.parent:
            # Its parent would hang, and may be the very run that has to be restarted first.
            run.refuse(hold.reason, turn.now)
        else:
            self.release(run, turn)

    def _waits_out(self, run: LiveRun, hold: serial.Hold) -> bool:
        return hold.will_pass or (self.is_patient and run.parent is None)

    def _attend(self, run: LiveRun, turn: Turn) -> None:
        if run.id not in turn.touched:
            return
        if run.id in self._held and not run.record.closing_as:
            self._admit(run, turn)
        run.settle(turn.now)
        while run.to_interrupt or run.to_begin:
            if run.to_interrupt and (step := run.to_interrupt.popleft()) in run.attempts:
                self._performer(run, step).interrupt(run, step, turn)
            elif run.to_begin and run.is_ready(step := run.to_begin.popleft()):
                self._begin(run, step, turn)
            run.settle(turn.now)
        if run.to_ask:
            run.to_ask = False
            self.workers.ask(run, turn)
        while run.alarms:
            due_at, step = run.alarms.popleft()
            heapq.heappush(self._alarms, (due_at, run.id, step))
        if run.record.ended_at:
            # At once, since what follows in this turn may be another run of its instance.
            turn.save(run)
            self.lookout.see_off(run, turn)
        tell_parent(run, turn)

    def _begin(self, run: LiveRun, step: str, turn: Turn) -> None:
        definition, record = run.definition(step), run.steps[step]
        record.epoch = record.epoch or run.new_epoch(step)
        try:
            if definition.program and not record.part_of and not self._is_enabled(definition.program, turn):
                error = f"the program {definition.program} is disabled"
                run.end_unbegun(step, Outcome(StepStatus.failed(PROGRAM_DISABLED), error), turn.now)
            elif definition.notify:
                key = f"{idempotency_key(run, step)} {record.epoch}"
                turn.has_mail |= notifications.send_step(
                    turn.tx, run, step, template_values(run), key, turn.now
                )
                run.begin_attempt(step, turn.now)
                run.end_attempt(step, Outcome(StepStatus.succeeded()), turn.now)
            else:
                self._performer(run, step).begin(run, step, turn)
        except (BadInput, Refused) as refusal:
            run.end_unbegun(step, Outcome(StepStatus.failed(CANNOT_EXECUTE), str(refusal)), turn.now)

    def _is_enabled(self, program: str, turn: Turn) -> bool:
        today = self.workers.maker.settings.programs.get(program)
        return switches.is_enabled(turn.tx, "program", program, default=today is None or today.enabled)

    def _performer(self, run: LiveRun, step: str) -> Performer:
        return self._performers.get(run.definition(step).kind, self.workers)
