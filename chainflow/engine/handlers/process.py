"""Steps that need a process: line them up, and hand them to an executor as places come free."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.engine.handlers.celery_executor import CeleryExecutor
from chainflow.engine.handlers.pools import Pools
from chainflow.engine.handlers.task_builder import (
    TaskBuilder,
    check_finished_parts,
    log_name,
    output_of,
    parts_by_value,
)
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cancel_unstarted_attempt, record_outcome
from chainflow.engine.state.run import LiveRun
from chainflow.executors.broker import DEFAULT_QUEUE
from chainflow.executors.local import AttemptEvent, AttemptKey, SupervisorPool
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import CANNOT_EXECUTE, StepStatus
from chainflow.steps.task import Task


class _Line(NamedTuple):
    """Steps that wait for the same places, so that one which cannot begin holds up no other kind."""

    run: LiveRun
    pool: str | None
    part_of: str | None
    # None for this machine.
    queue: str | None

    @property
    def claimant(self) -> str:
        """Whom its places count against when they are shared out."""
        return self.run.record.job_name or self.run.record.chain_name


class AttemptDispatcher:
    def __init__(
        self, executor: SupervisorPool, remote: CeleryExecutor, maker: TaskBuilder, capacity: int
    ) -> None:
        """`capacity` is for each queue, so that one with no worker holds up no other."""
        self.maker = maker
        self._executor = executor
        self._remote = remote
        remote.on_end = self._vacate
        self._capacity = capacity
        self._pools = Pools()
        self._lines: dict[_Line, deque[str]] = {}
        self._working: dict[AttemptKey, _Line] = {}
        self._asking: dict[AttemptKey, LiveRun] = {}
        self._probes = itertools.count()
        # By run, by partitioned step, and by queue.
        self._load: Counter[int | AttemptKey | str | None] = Counter()
        self._held: Counter[str] = Counter()
        # The number of each local attempt. Changed only after a commit, so it stays true when a turn fails.
        self._started: dict[AttemptKey, int] = {}

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        if run.is_partitioned(step):
            check_finished_parts(run, step)
        if step in run.parts:
            run.begin_attempt(step, tick.now)
            run.begin_parts(step, tick.now)
        elif not run.steps[step].part_of and (plan := parts_by_value(run, step)):
            run.begin_attempt(step, tick.now)
            run.split(step, plan, tick.now)
        else:
            queue = (run.definition(step).queue or DEFAULT_QUEUE) if self._remote.broker else None
            self._lines.setdefault(_line(run, step, queue), deque()).append(step)

    def ask(self, run: LiveRun, tick: Tick) -> None:
        """The rules' queries take no place: a run must not wait for one just to learn that it is over."""
        key = AttemptKey(run.id, f'"rules" {next(self._probes)}')  # No step has such a name.
        self._asking[key] = run
        tick.after_commit.append(partial(self._executor.start, key, self.maker.probe(run, tick.now)))

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        if (key := AttemptKey(run.id, step)) in self._remote:
            self._remote.stop(key, tick)
        else:
            tick.after_commit.append(partial(self._executor.stop, key))

    def forget(self, run: LiveRun) -> None:
        """Attempts on workers go on, for whoever drives the run next."""
        self._lines = {line: steps for line, steps in self._lines.items() if line.run is not run}
        probes = [key for key, asker in self._asking.items() if asker is run]
        for key in (*probes, *(AttemptKey(run.id, step) for step in run.attempts)):
            if key in self._remote:
                self._remote.forget(key)
            elif key in self._working or key in self._asking:
                self._executor.kill(key)

    def start_over(self) -> None:
        """Drop all that a failed turn may have left untrue. Local attempts go on, until `kill_strays`."""
        self._remote.forget_all()
        for key in list(self._working):
            self._vacate(key)
        self._lines.clear()
        self._asking.clear()

    def rejoin(self, run: LiveRun, tick: Tick, *, was_ours: bool) -> list[str]:
        """Take up the open attempts of a run that has been read back, and name those that have survived."""
        queues = self._remote.rejoin(run, tick)
        for step in run.steps_in_processes():
            key = AttemptKey(run.id, step)
            if step in queues or self._started.get(key) == run.attempts[step].number:
                self._occupy(key, _line(run, step, queues.get(step)))
            elif was_ours:
                cancel_unstarted_attempt(run, step, tick.now)
        return [step for step in run.attempts if AttemptKey(run.id, step) in self._working]

    def kill_strays(self) -> None:
        for key in self._executor.busy - self._working.keys() - self._asking.keys():
            self._executor.kill(key)

    def look(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        yield from self._remote.look(tx, now)
        if self._pools.has_opened(tx, self.maker.settings.pools, now):
            yield self.fill

    def hear(self, report: AttemptEvent, tick: Tick) -> None:
        """After a failed turn, a report may come again although it was recorded."""
        key, message = report
        if key in self._asking:
            assert isinstance(message, Outcome)
            _answer(self._asking.pop(key), message, tick)
            return
        line = self._working.get(key) if key not in self._remote else None
        if isinstance(message, Outcome):
            tick.after_commit.append(partial(self._started.pop, key, None))
            if line:
                self._vacate(key)
        if line is None or not tick.lock_for_update(run := line.run):
            return
        match message:
            case Outcome():
                record_outcome(run, key.step, message, tick.now)
            case ProgressUpdate():
                run.update(key.step, message, tick.now)
                if message.awaited:
                    tick.after_commit.append(partial(self._executor.send, key, DriverReply()))
            case OutputRequest(step):
                tick.after_commit.append(partial(self._executor.send, key, output_of(run, step)))

    def fill(self, tick: Tick) -> None:
        """Lines take turns, led by the job that holds least, so that no run or job starves the others."""
        self._pools.begin_round(tick.driver_id)
        lines = self._lines if self._load[None] < self._capacity else ()
        waiting = deque(sorted(lines, key=lambda line: self._held[line.claimant]))
        while waiting and self._load[None] < self._capacity:
            line = waiting.popleft()
            if self._load[line.queue] >= self._capacity:
                continue
            run, steps = line.run, self._lines.pop(line)
            while steps and not run.is_ready(steps[0]):
                steps.popleft()
            if steps and self._has_room(line, tick) and tick.lock_for_update(run):
                self._dispatch(line, steps.popleft(), tick)
                waiting.extend([line] if steps else [])
            if steps:
                self._lines[line] = steps

    def _has_room(self, line: _Line, tick: Tick) -> bool:
        run, pool, part_of, _ = line
        limit = run.record.options.max_parallel or run.chain.spec.max_parallel
        if limit and self._load[run.id] >= limit:
            return False
        partition = run.chain.steps[part_of].partition if part_of else None
        most_parts = partition and partition.max_parallel
        if most_parts and self._load[AttemptKey(run.id, str(part_of))] >= most_parts:
            return False
        return pool is None or self._pools.has_room(tick.tx, pool, self.maker.settings.pools, tick.now)

    def _dispatch(self, line: _Line, step: str, tick: Tick) -> None:
        run, key, number = line.run, AttemptKey(line.run.id, step), line.run.steps[step].attempts + 1
        if line.queue:
            self._remote.place(run, step, line.queue, tick)
        else:
            try:
                tick.after_commit.append(partial(self._start, key, self.maker.task(run, step, number)))
            except BadInput as error:
                run.finish_without_attempt(
                    step, Outcome(StepStatus.failed(CANNOT_EXECUTE), str(error)), tick.now
                )
                return
        # A partitioned step's own attempt stays open while its parts run, and must leave them the pool.
        is_whole = run.definition(step).partition and not line.part_of
        run.begin_attempt(
            step, tick.now, log=log_name(run, step, number), pool=None if is_whole else line.pool
        )
        self._occupy(key, line)

    def _start(self, key: AttemptKey, task: Task) -> None:
        self._started[key] = task.attempt
        self._executor.start(key, task)

    def _occupy(self, key: AttemptKey, line: _Line) -> None:
        self._working[key] = line
        self._count(key, line, +1)

    def _vacate(self, key: AttemptKey) -> None:
        self._count(key, self._working.pop(key), -1)

    def _count(self, key: AttemptKey, line: _Line, change: int) -> None:
        for group in (
            line.queue,
            key.run_id,
            *([AttemptKey(key.run_id, line.part_of)] if line.part_of else []),
        ):
            self._load[group] += change
            if not self._load[group]:
                del self._load[group]
        self._held[line.claimant] += change
        if line.pool:
            self._pools.ours[line.pool] += change


def _line(run: LiveRun, step: str, queue: str | None) -> _Line:
    return _Line(run, run.definition(step).pool, run.steps[step].part_of, queue)


def _answer(run: LiveRun, outcome: Outcome, tick: Tick) -> None:
    if run.pending_queries and tick.lock_for_update(run):
        replies = outcome.output or [outcome.error or "it was stopped"] * len(run.pending_queries)
        pairs = list(zip(run.pending_queries, replies, strict=True))
        problems = [f"a rule's query failed: {reply}" for _, reply in pairs if isinstance(reply, str)]
        run.receive_query_results(
            {query: rows for query, rows in pairs if not isinstance(rows, str)}, problems, tick.now
        )
