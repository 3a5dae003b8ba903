"""Drive a rehearsal: skip the time in which nothing works, watch memory, and run steps a second time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.handlers.local_executor import LocalExecutor
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.engine.runtime.coordinator import Executors
from chainflow.engine.runtime.driver import Driver, RunListener
from chainflow.engine.runtime.loop import Foreground, drive
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.executors.supervisor_pool import AttemptEvent, AttemptKey
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.environment import user_name, utc_now
from chainflow.protocols.states import StepState
from chainflow.rehearsal.memory_monitor import MemoryMonitor
from chainflow.rehearsal.snapshots import DataSnapshot, changes
from chainflow.rehearsal.task_builder import RehearsalTaskBuilder
from chainflow.steps.task import Task
from chainflow.store.database import Store

TICK_SECONDS = 0.02
# How long an idle rehearsal gives a wait to find and hash its files.
FILE_SECONDS = 10.0
_WAITS_FOR_EVER = "nothing that it waits for can happen to a copy"


class _SkippingClock:
    """This is the clock that the run sees, which can skip ahead and be stopped."""

    def __init__(self) -> None:
        self._ahead = timedelta()

    def now(self) -> datetime:
        return utc_now() + self._ahead

    def skip_to(self, moment: datetime) -> None:
        self._ahead = max(self._ahead, moment - utc_now())

    @contextmanager
    def stopped(self) -> Iterator[None]:
        moment = self.now()
        yield
        self._ahead = moment - utc_now()


class _RehearsalExecutor(LocalExecutor):
    """This executor shows the runner each message first, and can run a task that the run never hears of."""

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._held: list[AttemptEvent] = []

    def pass_on_events(self) -> list[AttemptEvent]:
        """Let the next tick record the messages that have come, and return them."""
        events, self._held = self._held, []
        for event in events:
            super()._receive(event)
        return events

    def run_unrecorded(
        self, key: AttemptKey, task: Task, run: LiveRun, is_cancelled: Callable[[], bool]
    ) -> Outcome:
        self._pool.start(key, task)
        while True:
            if is_cancelled():
                self._pool.kill(key)
            self._context.selector.wait(TICK_SECONDS)
            own = [event.message for event in self._held if event.key == key]
            self._held = [event for event in self._held if event.key != key]
            for message in own:
                match message:
                    case Outcome():
                        return message
                    case OutputRequest(step):
                        self._pool.send(key, run.reply_with_output(step))
                    case ProgressUpdate(awaited=True):
                        self._pool.send(key, DriverReply())

    def _receive(self, event: AttemptEvent) -> None:
        self._held.append(event)


class RehearsalRunner(Foreground):
    """The runner drives the one run of a rehearsal, with a driver of its own."""

    def __init__(
        self,
        store: Store,
        tasks: RehearsalTaskBuilder,
        capacity: int,
        listener: RunListener | None,
        take_snapshot: Callable[[], DataSnapshot] | None,
    ) -> None:
        """Given `take_snapshot`, run each step twice and compare the data. The `capacity` must then be 1."""
        super().__init__(
            Driver(
                store,
                tasks,
                role="rehearsal",
                capacity=capacity,
                now=utc_now(),
                executors=self._make_executors,
                listener=listener,
            )
        )
        self.memory = MemoryMonitor()
        # For each step or part that ran twice, what the second time changed.
        self.repeats: dict[AttemptKey, list[str]] = {}
        self._tasks = tasks
        self._take_snapshot = take_snapshot
        self._clock = _SkippingClock()
        self.is_interrupted = False
        self._busy_at = time.monotonic()
        self._has_polled = False

    def run(self, request: RunRequest) -> int:
        """Run the chain until it has ended or stalled, and return the run's id."""
        opened = []

        def begin(tick: Tick) -> None:
            opened.append(open_run(tick.tx, prepare(tick.tx, request, tick.now), tick.now))
            self._driver.adopt(opened[0], tick, request.chain)

        with self._driver:
            self._driver.first_tick(self._clock.now(), begin)
            drive(self)
        return opened[0].id

    def advance(self) -> None:
        self._tick()
        if self._is_idle() and not self._skip_ahead():
            self._tick(partial(self._driver.stop_all, user_name(), _WAITS_FOR_EVER))

    def wait_for_work(self) -> None:
        self._driver.sleep(TICK_SECONDS)
        for key, message in self._executor.pass_on_events():
            if isinstance(message, Outcome) and (task := self._tasks.active.pop(key, None)):
                self._busy_at, self._has_polled = time.monotonic(), False
                self.memory.finish(key, task)
                if self._take_snapshot and self._should_repeat(key, message):
                    with self._clock.stopped():
                        self._repeat(key, task, self._take_snapshot)
        self.memory.sample(self._tasks.active)

    def wake(self) -> None:
        """Note a signal at once, since a step that is being repeated keeps the loop from seeing it."""
        self.is_interrupted = True
        super().wake()

    def _make_executors(self, context: DriverContext) -> Executors:
        self._executor = _RehearsalExecutor(context)
        return Executors(self._executor, [self._executor])

    def _tick(self, *actions: TickAction) -> None:
        self._driver.tick(self._clock.now(), *actions)

    def _is_idle(self) -> bool:
        live = self._driver.runs.values()
        if not live or self._tasks.active or any(run.pending_queries for run in live):
            return False
        return all(
            self._tasks.has_answered_since(AttemptKey(run.id, step), self._busy_at)
            if wait.sql
            else time.monotonic() > self._busy_at + FILE_SECONDS
            for run in live
            for step in run.attempts
            if (wait := run.definition(step).wait)
        )

    def _skip_ahead(self) -> bool:
        """Skip to the next delay's or time limit's end, or else to one more poll. Return whether there was one."""
        live = self._driver.runs.values()
        if due := [step.due_at for run in live for step in run.steps.values() if step.due_at]:
            self._clock.skip_to(min(due))
            self._busy_at, self._has_polled = time.monotonic(), False
            return True
        intervals = [run.chain.spec.evaluation_interval for run in live if run.chain.spec.evaluation_interval]
        if self._has_polled or not intervals:
            return False
        self._clock.skip_to(self._clock.now() + max(intervals))
        self._has_polled = True
        return True

    def _should_repeat(self, key: AttemptKey, outcome: Outcome) -> bool:
        run = self._driver.runs[key.run_id]
        is_exempt = run.definition(key.step).once or run.is_partitioned(key.step) or self.is_interrupted
        return outcome.status.state is StepState.SUCCEEDED and not is_exempt

    def _repeat(self, key: AttemptKey, task: Task, take_snapshot: Callable[[], DataSnapshot]) -> None:
        """Run a step again from the start, with the same idempotency key, and record what that changed."""
        again = task._replace(
            attempt=task.attempt + 1,
            env={**task.env, "CHAINFLOW_ATTEMPT": str(task.attempt + 1)},
            epoch=f"{task.epoch}-again",
            step_context={},
            log=task.beside_log(".again.log"),
        )
        before = take_snapshot()
        outcome = self._executor.run_unrecorded(
            key, again, self._driver.runs[key.run_id], lambda: self.is_interrupted
        )
        if not self.is_interrupted:
            failure = [f"it failed: {outcome.error}"] if outcome.status.state is StepState.FAILED else []
            self.repeats[key] = [*failure, *changes(before, take_snapshot())]
