"""Follow one step that waits for files, and record how their server is doing."""

from collections.abc import Callable
from functools import partial

from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.handlers.file_poller import FileWait
from chainflow.engine.handlers.file_watch import poll_interval, watch_for
from chainflow.engine.runtime import notifications
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.events import WaitPollFailed
from chainflow.engine.state.run import FAILURES_TO_REPORT, LiveRun
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.file_urls import is_url


class AwaitedFiles:
    """A look that goes as the last one did costs no tick, and so no write to the store."""

    def __init__(
        self,
        context: DriverContext,
        run: LiveRun,
        step: str,
        pattern: str,
        on_end: Callable[[Outcome, Tick], None],
    ) -> None:
        """Raises BadInput for a URL that cannot be used."""
        wait, tasks = run.definition(step).wait, context.tasks.for_profile(run.chain.profile)
        assert wait is not None
        self._context, self._run, self._step, self._on_end = context, run, step, on_end
        self._is_remote = is_url(pattern)
        watch = watch_for(tasks.folder.root, tasks.file_servers, pattern, wait.min_size, wait.steady)
        self.note = run.revealer.revealed.mask(f"waits for {pattern}")
        self.wait = FileWait(watch, poll_interval(wait, pattern), self._post_end, self._on_look)
        # Trouble that an earlier driver has recorded counts, so that it is cleared once it is over.
        self._failures = int(step in run.attempts and bool(run.attempts[step].error))
        self._has_looked = False

    def time_out(self, tick: Tick) -> None:
        """End the wait with its timeout, which must not read as a missing file if it is the server that is missing."""
        outcome, error = (
            timed_out(self._run.definition(self._step).timeout),
            self._run.attempts[self._step].error,
        )
        if error or (self._is_remote and not self._has_looked):
            self._run.set_note(self._step, self.note)
            outcome = outcome._replace(error=f"{outcome.error}; {error or 'its server had not answered'}")
        self._on_end(outcome, tick)

    def _post_end(self, outcome: Outcome) -> None:
        self._context.post(lambda tick: None if self.wait.is_cancelled else self._on_end(outcome, tick))

    def _on_look(self, error: str | None) -> None:
        before, self._failures = self._failures, self._failures + 1 if error else 0
        self._has_looked = True
        if self._failures in (1, FAILURES_TO_REPORT) or (before and not error):
            self._context.post(partial(self._record, error, self._failures))

    def _record(self, error: str | None, failures: int, tick: Tick) -> None:
        run, step = self._run, self._step
        is_waiting = step in run.attempts and not (self.wait.is_cancelled or run.steps[step].stopping)
        if not (is_waiting and tick.lock_for_update(run)):
            return
        error = error and run.revealer.revealed.mask(error)
        if error and not run.attempts[step].error:
            run.log(tick.now, "EVALUATION_ERROR", step_name=step, info=error)
            run.changes.events.append(WaitPollFailed(f"{step} {error} It goes on trying."))
        run.set_attempt_error(step, error)
        run.set_note(step, error or self.note)
        if error and failures == FAILURES_TO_REPORT:
            tick.outbox_changed |= notifications.queue_for_wait_error(tick.tx, run, step, error, tick.now)
