"""Follow one step that waits for a query: decide when to poll again, and record what the answers mean."""

import math
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.handlers.query_poller import PolledQuery, QueryPoller
from chainflow.engine.runtime import notifications
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.events import WaitPollFailed
from chainflow.engine.state.run import ERROR_RETRY, FAILURES_TO_REPORT, LiveRun
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.states import StepStatus
from chainflow.steps.sql.wait_query import QueryAnswer, WaitQuery

# Without `poll`, the pause is this share of the time waited so far, within these bounds.
_PAUSE_SHARE, _LEAST_PAUSE, _MOST_PAUSE = 0.1, 1, 60
# However long `poll` is, the query is run once more this many seconds before the timeout.
_LAST_POLL_SECONDS = 5


def pause_before_poll(poll: timedelta | None, waited: float, time_left: float, failures: int) -> float:
    """Return the seconds from an answer that does not end the wait to the next poll."""
    pause = poll.total_seconds() if poll else min(max(waited * _PAUSE_SHARE, _LEAST_PAUSE), _MOST_PAUSE)
    if 0 < failures < FAILURES_TO_REPORT:
        pause = min(pause, ERROR_RETRY.total_seconds())
    return min(pause, time_left - _LAST_POLL_SECONDS) if time_left > _LAST_POLL_SECONDS else pause


class SqlWait:
    """An answer that is the same as the last one costs no tick, and so no write to the store."""

    def __init__(
        self,
        context: DriverContext,
        poller: QueryPoller,
        run: LiveRun,
        step: str,
        on_end: Callable[[Outcome, Tick], None],
    ) -> None:
        wait = run.definition(step).wait
        assert wait is not None
        self._context, self._poller, self._run, self._step, self._on_end = context, poller, run, step, on_end
        self._poll = wait.poll if "poll" in wait.model_fields_set else None
        self._note = f"waits for {wait}"
        work = WaitQuery(str(wait.connection), str(wait.sql))
        self._query = PolledQuery(work, lambda: context.tasks.wait_query(run, step, work), self._on_answer)
        self._last: QueryAnswer | None = None
        self._failures = 0
        # By `time.monotonic`.
        self._began_at, self._ends_at = 0.0, math.inf

    def start(self, tick: Tick) -> None:
        """Poll as soon as the tick is committed. The step's attempt is open, perhaps since before a takeover."""
        attempt, due_at = self._run.attempts[self._step], self._run.steps[self._step].due_at
        self._began_at = _on_steady_clock(attempt.started_at, tick.now)
        self._ends_at = _on_steady_clock(due_at, tick.now) if due_at else math.inf
        if not attempt.error:
            self._run.set_note(self._step, self._note)
        tick.after_commit.append(partial(self._poller.ask, self._query))

    def cancel(self) -> None:
        self._poller.cancel(self._query)

    def time_out(self, tick: Tick) -> None:
        """End the wait with its timeout. What the query last said moves from the note into the error."""
        outcome = timed_out(self._run.definition(self._step).timeout)
        if error := self._run.attempts[self._step].error:
            cause = f"its query failed: {error}"
        elif self._last and self._last.false_value:
            cause = f"its query last gave {self._last.false_value}"
        else:
            cause = "its query had not answered"
        self._run.set_note(self._step, None)
        self._on_end(outcome._replace(error=f"{outcome.error}; {cause}"), tick)

    def _on_answer(self, answer: QueryAnswer) -> None:
        self._failures = self._failures + 1 if answer.error else 0
        if answer != self._last or self._failures == FAILURES_TO_REPORT:
            self._context.post(partial(self._record, answer, self._failures))
        self._last, now = answer, time.monotonic()
        if answer.row is None:
            pause = pause_before_poll(self._poll, now - self._began_at, self._ends_at - now, self._failures)
            self._poller.ask(self._query, pause)

    def _record(self, answer: QueryAnswer, failures: int, tick: Tick) -> None:
        run, step = self._run, self._step
        is_waiting = step in run.attempts and not (self._query.is_cancelled or run.steps[step].stopping)
        if not (is_waiting and tick.lock_for_update(run)):
            return
        if answer.row is not None:
            self._on_end(Outcome(StepStatus.succeeded(), output=answer.row), tick)
            return
        error = answer.error and run.revealer.revealed.mask(answer.error)
        if error and not run.attempts[step].error:
            run.log(tick.now, "EVALUATION_ERROR", step_name=step, info=error)
            run.changes.events.append(WaitPollFailed(f"the query that {step} waits for failed: {error}"))
        run.set_attempt_error(step, error)
        run.set_note(
            step, f"its query fails: {error}" if error else f"{self._note}, which gives {answer.false_value}"
        )
        if error and failures == FAILURES_TO_REPORT:
            tick.outbox_changed |= notifications.queue_for_wait_error(tick.tx, run, step, error, tick.now)


def _on_steady_clock(moment: datetime, now: datetime) -> float:
    return time.monotonic() + (moment - now).total_seconds()
