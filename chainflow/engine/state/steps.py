"""The steps of one run, from being started to having a result. What starts them is in `live_run`."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from chainflow.connections.concealing import Revealer
from chainflow.connections.secrets import MissingSecret
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, read_stored
from chainflow.definitions.steps import Step
from chainflow.engine.state import partitions
from chainflow.engine.state.changes import Changes
from chainflow.engine.state.committed_work import mark_unsafe_to_repeat
from chainflow.engine.state.partitions import Parts
from chainflow.engine.state.results import holding, progressed
from chainflow.protocols.records import AttemptRecord, RunRecord, StepRecord
from chainflow.protocols.states import ACTIVE, StepState, StepStatus
from chainflow.rules.snapshot import Snapshot
from chainflow.steps.task import Outcome, ProgressUpdate


class RunSteps:
    """Reads no clock and no store: it changes records, and lists what must follow."""

    def __init__(
        self, record: RunRecord, chain: Chain, steps: list[StepRecord], attempts: list[AttemptRecord]
    ) -> None:
        self.record = record
        self.chain = chain
        self.steps = {step.name: step for step in steps}
        self.attempts = {attempt.step_name: attempt for attempt in attempts}
        self.parts = _grouped(steps)
        self.changes = Changes()
        # A driver replaces it with one that knows the workspace.
        self.revealer = Revealer(Path())
        # For the driver to act on: attempts to begin, attempts to break off, and moments to call `on_timer` at.
        self.to_begin: deque[str] = deque()
        self.to_interrupt: deque[str] = deque()
        self.timers: deque[tuple[datetime, str]] = deque()
        self._snapshot = Snapshot(chain.rule_set, {s.name: s.status for s in steps if not s.part_of})
        # The steps whose held results the rules are to see next, in order.
        self._completions: OrderedDict[str, None] = OrderedDict()

    @property
    def id(self) -> int:
        return self.record.id

    @cached_property
    def params(self) -> dict[str, Value]:
        return read_stored(self.chain.spec.params, self.record.params)

    def definition(self, name: str) -> Step:
        return self.chain.steps[self.steps[name].part_of or name]

    def new_epoch(self, name: str) -> str:
        step = self.steps[name]
        return f"{self.record.generation[:32]}-{self.id}-{step.position}-{step.attempts}"

    def is_ready(self, name: str) -> bool:
        """Whether the step is waiting for nothing but a place to work."""
        step = self.steps[name]
        waiting = step.state in (StepState.SCHEDULED, StepState.RETRY_SCHEDULED)
        return waiting and step.due_at is None and step.held is None

    def is_overdue(self, name: str, now: datetime) -> bool:
        due_at = self.steps[name].due_at
        return due_at is not None and due_at <= now

    def on_timer(self, name: str, now: datetime) -> None:
        """A delay or a time limit may have run out."""
        if self.is_overdue(name, now) and name in self.attempts:
            self.to_interrupt.append(name)
        elif self.is_overdue(name, now) and self.steps[name].state in ACTIVE:
            self.schedule(name, self.steps[name].state)

    def schedule(self, name: str, state: StepState, due_at: datetime | None = None) -> None:
        self.mark_dirty(name).due_at = due_at
        self.set_state(name, state)
        if due_at:
            self.timers.append((due_at, name))
        else:
            self.to_begin.append(name)

    def begin_attempt(
        self,
        name: str,
        now: datetime,
        *,
        log: str | None = None,
        pool: str | None = None,
        limit: timedelta | None = None,
    ) -> None:
        """`limit` is the timeout of an attempt that has no supervisor to keep it."""
        step = self.mark_dirty(name)
        step.attempts += 1
        step.started_at, step.counters, step.progress = step.started_at or now, None, None
        step.due_at = now + limit if limit else None
        self.set_state(name, StepState.RUNNING)
        attempt = AttemptRecord(
            run_id=self.id, step_name=name, number=step.attempts, started_at=now, log=log, pool=pool
        )
        self.attempts[name] = self.changes.begun[name, attempt.number] = attempt
        if step.due_at:
            self.timers.append((step.due_at, name))

    def update(self, name: str, update: ProgressUpdate, now: datetime) -> None:
        step = self.mark_dirty(name)
        if update.counters is not None:
            step.counters = update.counters or None
        if update.progress is not None:
            step.progress = progressed(step.progress, *update.progress, now)
        if update.step_context is not None:
            step.context = update.step_context or None
        if update.run_context:
            step.run_context = (step.run_context or {}) | update.run_context
        if step.part_of:
            self._add_up(step, step.part_of, now)

    def end_attempt(self, name: str, outcome: Outcome, now: datetime) -> None:
        if outcome.update:
            self.update(name, outcome.update, now)
        self.close_attempt(name, outcome, now)
        step, definition = self.mark_dirty(name), self.definition(name)
        failed = outcome.status.state is StepState.FAILED
        step.failures += failed
        # A partitioned step's retries are its parts'.
        may_repeat = outcome.may_retry and not (step.stopping or definition.once or name in self.parts)
        if failed and may_repeat and step.failures <= definition.retries:
            step.error = outcome.error
            self.schedule(name, StepState.RETRY_SCHEDULED, now + definition.delay_before_retry(step.failures))
        else:
            self.set_result(name, outcome, now)
            if not outcome.may_retry:
                mark_unsafe_to_repeat(step)

    def close_attempt(self, name: str, outcome: Outcome, now: datetime) -> None:
        attempt = self.attempts.pop(name)
        attempt.state, attempt.error_code, _ = outcome.status
        attempt.error, attempt.ended_at = outcome.error, now
        if (name, attempt.number) not in self.changes.begun:
            self.changes.ended.append(attempt)
        self._log_step(name, outcome, now, attempt.started_at)

    def finish_without_attempt(self, name: str, outcome: Outcome, now: datetime) -> None:
        """The step gets its result with no attempt: it is skipped, or cannot even begin."""
        outcome = outcome._replace(error=outcome.error and self.revealer.revealed.mask(outcome.error))
        self._log_step(name, outcome, now, started_at=now)
        self.set_result(name, outcome, now)

    def set_result(self, name: str, outcome: Outcome, now: datetime) -> None:
        step = self.mark_dirty(name)
        if step.stopping and outcome.status.state is not StepState.STOPPED:
            step.note = "finished although it was told to stop"
        step.error, step.output, step.ended_at, step.due_at = outcome.error, outcome.output, now, None
        if not step.part_of:
            step.held = holding(outcome.status)
            self.enqueue_completion(name)
            return
        step.state, step.error_code, step.exit_status = outcome.status
        step.stopping = False
        self._add_up(step, step.part_of, now)
        self._end_if_whole(step.part_of, now)

    def enqueue_completion(self, name: str) -> None:
        """Let the rules see the step's held result, after those that are already in line."""
        self._completions[name] = None

    def stop_step(self, name: str, note: str, now: datetime) -> None:
        step = self.steps[name]
        if not step.part_of:
            self._snapshot.mark_stopping(name)
        if step.stopping:
            return
        self.mark_dirty(name).stopping = True
        if step.held:
            self.enqueue_completion(name)
            return
        step.note = note
        if name not in self.attempts:
            self.set_result(name, Outcome(StepStatus.stopped()), now)
        elif name in self.parts:
            for part in sorted(self.parts[name].unfinished):
                self.stop_step(part, note, now)
        else:
            self.to_interrupt.append(name)

    def split(self, name: str, plan: Sequence[Sequence[Any]], now: datetime) -> None:
        """Give a step its parts, which it then keeps through every restart. Raises BadInput."""
        records = partitions.planned(self.definition(name), self.steps[name], plan, len(self.steps))
        self.steps |= {part.name: part for part in records}
        self.changes.parts += records
        self.parts[name] = Parts(records)
        self.begin_parts(name, now)

    def begin_parts(self, name: str, now: datetime) -> None:
        for part in self.parts[name].records:
            if part.state is StepState.NOT_STARTED:
                part.epoch = self.steps[name].epoch
                self.schedule(part.name, StepState.SCHEDULED)
        self._publish_sums(name, now)
        self._end_if_whole(name, now)

    def set_state(self, name: str, state: StepState) -> None:
        step = self.mark_dirty(name)
        step.state = state
        if not step.part_of:
            self._snapshot[name] = step.status

    def mark_dirty(self, name: str) -> StepRecord:
        step = self.changes.steps[name] = self.steps[name]
        return step

    def log(self, now: datetime, operation: str, **details: Any) -> None:
        self.changes.log.append(self.record.entry(now, operation, **details))

    def _sort_key(self, exit_status: str) -> str:
        """A masked status takes its place in the alphabet by its real text, or else by its name in the chain."""
        try:
            return str(self.revealer.reveal(exit_status))
        except MissingSecret:
            return exit_status.upper()

    def _add_up(self, part: StepRecord, whole: str, now: datetime) -> None:
        self.parts[whole].note(part)
        self._publish_sums(whole, now)

    def _publish_sums(self, name: str, now: datetime) -> None:
        step, sums = self.mark_dirty(name), self.parts[name]
        step.counters = dict(sums.counters) or None
        step.progress = progressed(step.progress, round(sums.done, 6), len(sums.records), now)

    def _end_if_whole(self, name: str, now: datetime) -> None:
        if not self.parts[name].unfinished and name in self.attempts:
            step, records = self.steps[name], self.parts[name].records
            step.interrupted = any(part.interrupted for part in records)
            shared = {key: value for part in records for key, value in (part.run_context or {}).items()}
            step.run_context = (step.run_context or {}) | shared or None
            self.end_attempt(name, self.parts[name].outcome(self._sort_key), now)

    def _log_step(self, name: str, outcome: Outcome, now: datetime, started_at: datetime) -> None:
        step, (state, code, exit_status) = self.steps[name], outcome.status
        self.log(
            now,
            "RETRY_RUN" if step.attempts > 1 else "RUN",
            step_name=name,
            status=state,
            error_code=code,
            exit_status=exit_status,
            started_at=started_at,
            info=outcome.error or (step.note if state is StepState.STOPPED or step.skip else None),
        )


def _grouped(steps: list[StepRecord]) -> dict[str, Parts]:
    records: defaultdict[str, list[StepRecord]] = defaultdict(list)
    for step in steps:
        if step.part_of:
            records[step.part_of].append(step)
    return {name: Parts(group) for name, group in records.items()}
