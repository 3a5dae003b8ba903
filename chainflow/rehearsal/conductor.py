"""Drive a rehearsal: skip the time in which nothing works, watch memory, and run steps a second time."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

from chainflow.engine.handlers.task_builder import output_of
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.engine.runtime.driver import Driver, utc_now
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun
from chainflow.executors.local import AttemptEvent, AttemptKey
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.states import StepState
from chainflow.rehearsal.memory_monitor import MemoryMonitor
from chainflow.rehearsal.snapshots import DataSnapshot, changes
from chainflow.rehearsal.task_builder import RehearsalTaskBuilder
from chainflow.steps.task import Task

TICK_SECONDS = 0.02
# How long an idle rehearsal gives a wait to find and hash its files.
FILE_SECONDS = 10.0
_IN_VAIN = "nothing that it waits for can happen to a copy"


class Clock:
    """The time that the run sees."""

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


class Conductor:
    def __init__(
        self,
        driver: Driver,
        tasks: RehearsalTaskBuilder,
        signals: list[signal.Signals],
        state: Callable[[], DataSnapshot] | None,
    ) -> None:
        """With a `state` to compare, each step is run twice. The driver must then have room for only one."""
        driver.dispatcher.workers.maker = tasks
        self.memory = MemoryMonitor()
        # For each step or part that ran twice, what the second time changed.
        self.repeats: dict[AttemptKey, list[str]] = {}
        self._driver = driver
        self._tasks = tasks
        self._signals = signals
        self._state = state
        self._clock = Clock()
        self._put_aside: list[AttemptEvent] = []
        self._busy_at = time.monotonic()
        self._has_polled = False

    def conduct(self, request: RunRequest) -> int:
        """Returns the run's id, once it has ended or stalled."""
        driver, begun, signals_heard = self._driver, [], 0

        def begin(tick: Tick) -> None:
            begun.append(open_run(tick.tx, prepare(tick.tx, request, tick.now), tick.now))
            driver.adopt(begun[0], tick, request.chain)

        driver.tick(self._clock.now(), begin)
        while driver.runs:
            self._take_turn()
            if len(self._signals) > signals_heard:
                first, signals_heard = self._signals[0], len(self._signals)
                self._stop(request.user, "Ctrl-C" if first is signal.SIGINT else first.name)
                if signals_heard > 1:
                    driver.executor.kill_all()
            elif self._is_idle() and not self._skip_ahead():
                self._stop(request.user, _IN_VAIN)
        return begun[0].id

    def _take_turn(self) -> None:
        driver = self._driver
        reports, self._put_aside = [*self._put_aside, *driver.executor.wait(TICK_SECONDS)], []
        for key, message in reports:
            if isinstance(message, Outcome) and (task := self._tasks.working.pop(key, None)):
                self._busy_at, self._has_polled = time.monotonic(), False
                self.memory.finish(key, task)
                if self._state and self._is_to_repeat(key, message):
                    with self._clock.stopped():
                        self._repeat(key, task, self._state)
        self.memory.sample(self._tasks.working)
        driver.tick(self._clock.now(), *(partial(driver.dispatcher.workers.hear, r) for r in reports))

    def _stop(self, user: str, reason: str) -> None:
        self._driver.tick(self._clock.now(), partial(self._driver.stop_all, user, reason))

    def _is_idle(self) -> bool:
        live = self._driver.runs.values()
        if not live or self._tasks.working or any(run.pending_queries for run in live):
            return False
        waits = any(run.definition(step).wait for run in live for step in run.attempts)
        return not waits or time.monotonic() > self._busy_at + FILE_SECONDS

    def _skip_ahead(self) -> bool:
        """To the end of the next delay or time limit; with none, to one more poll of the rules."""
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

    def _is_to_repeat(self, key: AttemptKey, outcome: Outcome) -> bool:
        run = self._driver.runs[key.run_id]
        step = run.definition(key.step)
        only_planned = step.partition and not run.steps[key.step].part_of
        return outcome.status.state is StepState.SUCCEEDED and not (
            step.once or only_planned or self._signals
        )

    def _repeat(self, key: AttemptKey, task: Task, state: Callable[[], DataSnapshot]) -> None:
        """From nothing, as a step that is redone would run, but with the same idempotency key."""
        again = task._replace(
            attempt=task.attempt + 1,
            env={**task.env, "CHAINFLOW_ATTEMPT": str(task.attempt + 1)},
            epoch=f"{task.epoch}-again",
            step_context={},
            log=task.beside_log(".again.log"),
        )
        before = state()
        outcome = self._perform(key, again, self._driver.runs[key.run_id])
        if not self._signals:
            failure = [f"it failed: {outcome.error}"] if outcome.status.state is StepState.FAILED else []
            self.repeats[key] = [*failure, *changes(before, state())]

    def _perform(self, key: AttemptKey, task: Task, run: LiveRun) -> Outcome:
        """Unknown to the run, which keeps the first result."""
        executor = self._driver.executor
        executor.start(key, task)
        while True:
            if self._signals:
                executor.kill(key)
            reports = executor.wait(TICK_SECONDS)
            self._put_aside += [report for report in reports if report.key != key]
            for message in (report.message for report in reports if report.key == key):
                match message:
                    case Outcome():
                        return message
                    case OutputRequest(step):
                        executor.send(key, output_of(run, step))
                    case ProgressUpdate(awaited=True):
                        executor.send(key, DriverReply())
