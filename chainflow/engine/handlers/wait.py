"""Handle `wait` steps. They take no process: the driver polls for events, and a thread watches each one's files."""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import Connection

from chainflow import templates
from chainflow.engine.handlers.base import DriverContext, StepHandler
from chainflow.engine.handlers.file_watch import FileWatch
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cannot_execute
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import revealed_values
from chainflow.kinds.wait import Wait
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import StepStatus
from chainflow.store.queries import events

_Waiter = tuple[LiveRun, str]


class WaitHandler(StepHandler):
    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._for_events: dict[_Waiter, tuple[str, str | None]] = {}
        self._for_files: dict[_Waiter, threading.Event] = {}

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        definition = run.definition(step)
        wait, values = definition.wait, revealed_values(run)
        assert wait is not None
        pattern, key = (text and templates.render(text, values) for text in (wait.file, wait.key))
        if "\0" in (pattern or ""):
            raise BadInput(f"{pattern!r} cannot name a file.")
        if step not in run.attempts:
            run.begin_attempt(step, tick.now, limit=definition.timeout)
        mask = run.revealer.revealed.mask
        if wait.event:
            run.set_note(
                step, f"waits for the event {wait.event}" + (f" with key {mask(key)}" if key else "")
            )
            self._for_events[run, step] = wait.event, key
            self._take_event((run, step), tick)
        else:
            run.set_note(step, mask(f"waits for {pattern}"))
            ended = self._for_files[run, step] = threading.Event()
            watch = FileWatch(self._context.tasks.folder.root, pattern or "", wait.min_size, wait.steady)
            thread = threading.Thread(target=self._watch, args=((run, step), watch, wait, ended), daemon=True)
            tick.after_commit.append(thread.start)

    def resume(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Go on waiting, within the time limit that the attempt had."""
        try:
            self.begin(run, step, tick)
        except BadInput as error:  # A secret in its pattern or key may be gone by now.
            run.end_attempt(step, cannot_execute(run.revealer.revealed.mask(str(error))), tick.now)

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        if run.steps[step].stopping:
            self._end((run, step), Outcome(StepStatus.stopped()), tick)
        else:
            self._end((run, step), timed_out(run.definition(step).timeout), tick)

    def detach(self, run: LiveRun) -> None:
        for step in run.attempts:
            self._drop((run, step))

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        for waiter, (name, key) in self._for_events.items():
            if events.oldest_unconsumed(tx, name, key):
                yield partial(self._take_event, waiter)

    def _take_event(self, waiter: _Waiter, tick: Tick) -> None:
        run, step = waiter
        if waiter in self._for_events and tick.lock_for_update(run):
            taker = f"step {step} of run {run.id}"
            if event := events.consume(tick.tx, *self._for_events[waiter], taker, tick.now):
                output = {"event": event.name, "key": event.key, "payload": event.payload}
                self._end(waiter, Outcome(StepStatus.succeeded(), output=output), tick)

    def _watch(self, waiter: _Waiter, watch: FileWatch, wait: Wait, ended: threading.Event) -> None:
        """Poll for the files off the driver's thread, since a share can hang and a large file is slow to hash."""
        while not (outcome := _look_for_files(watch, datetime.now(UTC))):
            if ended.wait(wait.poll.total_seconds()):
                return
        self._context.post(lambda tick: None if ended.is_set() else self._end(waiter, outcome, tick))

    def _end(self, waiter: _Waiter, outcome: Outcome, tick: Tick) -> None:
        run, step = waiter
        self._drop(waiter)
        if step in run.attempts and tick.lock_for_update(run):
            if outcome.output:
                run.set_note(step, None)
            secrets = run.revealer.revealed
            error, output = outcome.error and secrets.mask(outcome.error), secrets.conceal(outcome.output)
            run.end_attempt(step, outcome._replace(error=error, output=output), tick.now)

    def _drop(self, waiter: _Waiter) -> None:
        self._for_events.pop(waiter, None)
        if ended := self._for_files.pop(waiter, None):
            ended.set()


def _look_for_files(watch: FileWatch, now: datetime) -> Outcome | None:
    try:
        files = [watch.describe(seen) for seen in watch.arrived_files(now)]
    except OSError as error:
        return Outcome(StepStatus.failed(), f"cannot read {error.filename}: {error.strerror}.")
    if not files or files[0] is None or None in files:
        return None
    return Outcome(StepStatus.succeeded(), output=files[0] | {"files": files})
