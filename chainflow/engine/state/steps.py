"""The steps of one run, from being started to having a result. What starts them is in `run`."""

from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, read_stored
from chainflow.definitions.steps import Step
from chainflow.engine.state.events import RunEvent
from chainflow.engine.state.partitions import PartList, Parts, held_to_skip_share, make_parts, nested_epoch
from chainflow.protocols.attempts import DriverReply, Outcome, ProgressUpdate
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import AttemptRecord, LogEntry, PendingResult, RunRecord, StepRecord
from chainflow.protocols.secrets import MissingSecret, Revealer
from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import Start


@dataclass
class Changes:
    """All that has happened to a run since it was last saved, and that the next commit must hold."""

    run: bool = False
    parts: list[StepRecord] = field(default_factory=list)
    steps: dict[str, StepRecord] = field(default_factory=dict)
    begun: dict[tuple[str, int], AttemptRecord] = field(default_factory=dict)
    # Those that were stored before, and have ended or have another error.
    ended: list[AttemptRecord] = field(default_factory=list)
    erased: list[AttemptRecord] = field(default_factory=list)
    log: list[LogEntry] = field(default_factory=list)
    events: list[RunEvent] = field(default_factory=list)
    # Those who have set it going again, and so cannot approve it.
    starters: set[str] = field(default_factory=set)


class RunSteps:
    """Changes the records of a run's steps and attempts, and lists what its driver must do in turn."""

    def __init__(
        self,
        record: RunRecord,
        chain: Chain,
        steps: list[StepRecord],
        attempts: list[AttemptRecord],
        revealer: Revealer | None = None,
    ) -> None:
        self.record = record
        self.chain = chain
        self.steps = {step.name: step for step in steps}
        self.attempts = {attempt.step_name: attempt for attempt in attempts}
        self.parts = _parts_by_step(steps)
        self.revealer = revealer or Revealer()
        self.changes = Changes()
        # For the driver to act on: attempts to begin, attempts to break off, and moments to call `on_timer` at.
        self.to_begin: deque[str] = deque()
        self.to_interrupt: deque[str] = deque()
        self.timers: deque[tuple[datetime, str]] = deque()
        self._snapshot = Snapshot(chain.rule_set, {s.name: s.status for s in steps if not s.part_of})
        # The steps whose pending results the rules are to see next, in order.
        self._completions: OrderedDict[str, None] = OrderedDict()

    @property
    def id(self) -> int:
        return self.record.id

    @cached_property
    def params(self) -> dict[str, Value]:
        return read_stored(self.chain.spec.params, self.record.params)

    def definition(self, name: str) -> Step:
        return self.chain.steps[self.steps[name].part_of or name]

    def is_partitioned(self, name: str) -> bool:
        """Tell whether this is a step with a `partition`, as opposed to a plain step or one of its parts."""
        return bool(self.definition(name).partition) and not self.steps[name].part_of

    def steps_in_processes(self) -> list[str]:
        """Return the steps and parts whose open attempts have a process. The others lose nothing in a crash."""
        return [name for name in self.attempts if self.takes_process(name)]

    def takes_process(self, name: str) -> bool:
        """Tell whether the step's attempt is one in a process: its work, or the planning of its parts."""
        return (self.definition(name).needs_process or self.is_partitioned(name)) and name not in self.parts

    def most_parts_at_once(self, name: str) -> int | None:
        partition = self.definition(name).partition
        return partition.max_parallel if partition else None

    def hold_if_full(self, name: str) -> bool:
        """Hold back a part of a `chain` step that would pass `max_parallel`, and return whether it was held."""
        if is_held := bool((whole := self.steps[name].part_of) and self._is_full(whole)):
            self.parts[str(whole)].held.append(name)
        return is_held

    def release_held_part(self) -> bool:
        """Have a held part begin for which there is room now, and return whether there was one."""
        for whole, parts in self.parts.items():
            if parts.held and not self._is_full(whole):
                self.to_begin.append(parts.held.popleft())
                return True
        return False

    def _is_full(self, whole: str) -> bool:
        most = self.most_parts_at_once(whole)
        return most is not None and len(self.parts[whole].under_way) >= most

    def ensure_epoch(self, name: str) -> None:
        """Begin a new line of work for the step, unless it goes on with an earlier one."""
        step = self.steps[name]
        step.epoch = step.epoch or f"{self.record.generation[:32]}-{self.id}-{step.position}-{step.attempts}"

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def reply_with_output(self, name: str) -> DriverReply:
        """Answer an attempt that asks for the output of another step."""
        try:
            step = self.steps[self.chain.step_named(str(name))]
        except BadInput as error:
            return DriverReply(refusal=str(error))
        if step.state not in COMPLETED:
            return DriverReply(refusal=f"{step.name} is {step.state}, so it has no output yet.")
        return DriverReply(step.output)

    def set_note(self, name: str, note: str | None) -> None:
        self.mark_dirty(name).note = note

    def add_note(self, name: str, note: str) -> None:
        self.set_note(name, "; ".join(filter(None, [self.steps[name].note, note])))

    def is_ready(self, name: str) -> bool:
        """Tell whether the step is waiting for nothing but a slot."""
        step = self.steps[name]
        waiting = step.state in (StepState.SCHEDULED, StepState.RETRY_SCHEDULED)
        return waiting and step.due_at is None and step.pending_result is None

    def approval_awaited_by(self, name: str) -> str | None:
        """Return an approval that has not passed, and without which the step or part must not begin."""
        if not (approvals := self.chain.approvals):
            return None
        passed = {step for step in approvals if self.steps[step].state is StepState.SUCCEEDED}
        return self.chain.guards.awaited_by(self.steps[name].part_of or name, passed)

    def is_overdue(self, name: str, now: datetime) -> bool:
        due_at = self.steps[name].due_at
        return due_at is not None and due_at <= now

    def on_timer(self, name: str, now: datetime) -> None:
        """Begin or break off the step, if its delay or its time limit has run out."""
        if self.is_overdue(name, now) and name in self.attempts:
            self.to_interrupt.append(name)
        elif self.is_overdue(name, now) and self.steps[name].state in ACTIVE:
            self.schedule(name, self.steps[name].state)

    def timer_ends(self) -> dict[str, datetime]:
        """Return when each delay and time limit runs out."""
        return {step.name: step.due_at for step in self.steps.values() if step.due_at}

    def move_timer(self, name: str, due_at: datetime) -> None:
        self.mark_dirty(name).due_at = due_at
        self.timers.append((due_at, name))

    def limit_timer(self, name: str, now: datetime) -> None:
        """Cut a delay or a time limit to its full length from now, which it exceeds if a clock was ahead."""
        step, definition = self.steps[name], self.definition(name)
        if name in self.attempts:
            length = definition.timeout
        elif step.state is StepState.RETRY_SCHEDULED:
            length = definition.delay_before_retry(step.failures)
        else:
            length = self._longest_delays.get(name)
        if step.due_at and length is not None and step.due_at > now + length:
            self.mark_dirty(name).due_at = now + length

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
        """Open an attempt. `limit` is the timeout of one that has no supervisor to enforce it."""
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

    def set_attempt_error(self, name: str, error: str | None) -> None:
        """Record why an attempt that stays open is getting nowhere, or with None that it is well again."""
        attempt = self.attempts[name]
        attempt.error = error
        if (name, attempt.number) not in self.changes.begun:
            self.changes.ended.append(attempt)

    def update(self, name: str, update: ProgressUpdate, now: datetime) -> None:
        step = self.mark_dirty(name)
        if update.counters is not None:
            step.counters = update.counters or None
        if update.progress is not None:
            step.report_progress(*update.progress, now)
        if update.step_context is not None:
            step.context = update.step_context or None
        if update.run_context:
            step.run_context = (step.run_context or {}) | update.run_context
        if step.part_of:
            self._add_up(step, step.part_of, now)

    def end_attempt(self, name: str, outcome: Outcome, now: datetime) -> None:
        """Close the attempt, and then either schedule a retry or give the step its result."""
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
                step.unsafe_to_repeat = True
                self.add_note(name, "not safe to repeat")

    def close_attempt(self, name: str, outcome: Outcome, now: datetime) -> None:
        attempt = self.attempts.pop(name)
        attempt.state, attempt.error_code, _ = outcome.status
        attempt.error, attempt.ended_at = outcome.error, now
        if (name, attempt.number) not in self.changes.begun:
            self.changes.ended.append(attempt)
        self._log_step(name, outcome, now, attempt.started_at)

    def finish_without_attempt(self, name: str, outcome: Outcome, now: datetime) -> None:
        """Give a result to a step that is skipped, or that cannot even begin."""
        outcome = outcome._replace(error=outcome.error and self.revealer.revealed.mask(outcome.error))
        self._log_step(name, outcome, now, started_at=now)
        self.set_result(name, outcome, now)

    def set_result(self, name: str, outcome: Outcome, now: datetime) -> None:
        step = self.mark_dirty(name)
        if step.stopping and outcome.status.state is not StepState.STOPPED:
            step.note = "finished although it was told to stop"
        step.error, step.output, step.ended_at, step.due_at = outcome.error, outcome.output, now, None
        if not step.part_of:
            step.pending_result = PendingResult(outcome.status)
            self.enqueue_completion(name)
            return
        step.state, step.error_code, step.exit_status = outcome.status
        step.stopping = False
        self._add_up(step, step.part_of, now)
        self._end_if_parts_are_done(step.part_of, now)

    def enqueue_completion(self, name: str) -> None:
        """Let the rules see the step's pending result, after those that are already in line."""
        self._completions[name] = None

    def stop_step(self, name: str, note: str, now: datetime) -> None:
        step = self.steps[name]
        if not step.part_of:
            self._snapshot.mark_stopping(name)
        if step.stopping:
            return
        self.mark_dirty(name).stopping = True
        if step.pending_result:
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

    def split(self, name: str, plan: PartList, now: datetime) -> None:
        """Give a step with an open attempt its parts, which it then keeps through every restart."""
        if self.steps[name].stopping:
            self.end_attempt(name, Outcome(StepStatus.stopped()), now)
            return
        try:
            records = make_parts(self.definition(name), self.steps[name], plan, len(self.steps))
        except BadInput as error:
            self.end_attempt(name, Outcome(StepStatus.failed(), str(error)), now)
            return
        self.steps |= {part.name: part for part in records}
        self.changes.parts += records
        self.parts[name] = Parts(records)
        self.begin_parts(name, now)

    def begin_parts(self, name: str, now: datetime) -> None:
        epoch = self.steps[name].epoch
        for part in self.parts[name].records:
            if part.state is StepState.NOT_STARTED:
                part.epoch = nested_epoch(epoch, part) if name in self.chain.children else epoch
                self.schedule(part.name, StepState.SCHEDULED)
        self._copy_sums(name, now)
        self._end_if_parts_are_done(name, now)

    def set_state(self, name: str, state: StepState) -> None:
        step = self.mark_dirty(name)
        step.state = state
        if step.part_of:
            self.parts[step.part_of].note_state(step)
        else:
            self._snapshot[name] = step.status

    def mark_dirty(self, name: str) -> StepRecord:
        """Return the step's record for the caller to change, and have the next commit save it."""
        step = self.changes.steps[name] = self.steps[name]
        return step

    def log(self, now: datetime, operation: str, **details: Any) -> None:
        self.changes.log.append(self.record.entry(now, operation, **details))

    @cached_property
    def _longest_delays(self) -> dict[str, timedelta]:
        starts = (rule.action for rule in self.chain.rule_set.rules if isinstance(rule.action, Start))
        return {
            name: start.delay
            for start in sorted(starts, key=lambda start: start.delay)
            for name in start.steps
        }

    def _sort_key(self, exit_status: str) -> str:
        """Sort a masked status by its real text, or else by its name in the chain."""
        try:
            return str(self.revealer.reveal(exit_status))
        except MissingSecret:
            return exit_status.upper()

    def _add_up(self, part: StepRecord, whole: str, now: datetime) -> None:
        self.parts[whole].recount(part)
        self._copy_sums(whole, now)

    def _copy_sums(self, name: str, now: datetime) -> None:
        step, sums = self.mark_dirty(name), self.parts[name]
        step.counters = dict(sums.counters) or None
        step.report_progress(round(sums.done, 6), len(sums.records), now)

    def _end_if_parts_are_done(self, name: str, now: datetime) -> None:
        if not self.parts[name].unfinished and name in self.attempts:
            step, records = self.steps[name], self.parts[name].records
            step.interrupted = any(part.interrupted for part in records)
            shared = {key: value for part in records for key, value in (part.run_context or {}).items()}
            step.run_context = (step.run_context or {}) | shared or None
            outcome = self.parts[name].outcome(self._sort_key)
            self.end_attempt(name, held_to_skip_share(self.definition(name), outcome), now)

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
            info=outcome.error or (step.note if state is StepState.STOPPED or step.skip else outcome.note),
        )


def _parts_by_step(steps: list[StepRecord]) -> dict[str, Parts]:
    records: defaultdict[str, list[StepRecord]] = defaultdict(list)
    for step in steps:
        if step.part_of:
            records[step.part_of].append(step)
    return {name: Parts(group) for name, group in records.items()}
