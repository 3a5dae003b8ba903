"""Handle `wait` steps. They take no slot: the driver polls for events, and has pollers for files and queries."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow import templates
from chainflow.engine.handlers.base import DriverContext, StepHandler
from chainflow.engine.handlers.file_poller import FilePollers
from chainflow.engine.handlers.file_wait import AwaitedFiles
from chainflow.engine.handlers.query_poller import QueryPoller
from chainflow.engine.handlers.sql_wait import SqlWait
from chainflow.engine.runtime.tick import MOST_RUNS_WOKEN, Tick, TickAction
from chainflow.engine.state.outcomes import cannot_execute
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import revealed_values
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.errors import BadInput
from chainflow.protocols.event_waits import AwaitedEvent
from chainflow.protocols.file_urls import checked_file_name
from chainflow.protocols.states import StepStatus
from chainflow.protocols.text import unfit_for_the_system
from chainflow.store.queries import events

_Waiter = tuple[LiveRun, str]
# An event's name, and its key or None for any.
_Wanted = tuple[str, str | None]


class WaitHandler(StepHandler):
    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._for_events: dict[_Waiter, _Wanted] = {}
        # The same waiters by what they wait for, the earliest first.
        self._by_event: dict[_Wanted, dict[_Waiter, None]] = {}
        # Events up to this id have been offered to them all.
        self._offered_until = 0
        self._for_files: dict[_Waiter, AwaitedFiles] = {}
        self._files = FilePollers()
        self._for_queries: dict[_Waiter, SqlWait] = {}
        self._queries = QueryPoller(context)

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        definition = run.definition(step)
        wait = definition.wait
        assert wait is not None
        if wait.sql:
            self._begin_polling(run, step, tick)
            return
        values = revealed_values(run)
        pattern, key = (text and templates.render(text, values) for text in (wait.file, wait.key))
        if unfit := unfit_for_the_system(pattern or ""):
            raise BadInput(f"{pattern!r} cannot name a file, since it has {unfit}.")
        checked_file_name(pattern or "")
        if step not in run.attempts:
            run.begin_attempt(step, tick.now, limit=definition.timeout)
        mask = run.revealer.revealed.mask
        if wait.event:
            run.set_note(step, AwaitedEvent(wait.event, key and mask(key)).note)
            if not self._for_events:
                self._offered_until = events.last_id(tick.tx)
            wanted = self._for_events[run, step] = wait.event.casefold(), key
            self._by_event.setdefault(wanted, {})[run, step] = None
            self._take_event((run, step), tick)
        else:
            files = AwaitedFiles(self._context, run, step, pattern or "", partial(self._end, (run, step)))
            run.set_note(step, run.attempts[step].error or files.note)
            self._for_files[run, step] = files
            tick.after_commit.append(partial(self._files.add, files.wait))

    def resume(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Go on waiting, within the time limit that the attempt had."""
        try:
            self.begin(run, step, tick)
        except BadInput as error:  # A secret in its pattern or key may be gone by now.
            run.end_attempt(step, cannot_execute(run.revealer.revealed.mask(str(error))), tick.now)

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        if run.steps[step].stopping:
            self._end((run, step), Outcome(StepStatus.stopped()), tick)
        elif polling := self._for_queries.get((run, step)) or self._for_files.get((run, step)):
            polling.time_out(tick)
        else:
            self._end((run, step), timed_out(run.definition(step).timeout), tick)

    def detach(self, run: LiveRun) -> None:
        for step in run.attempts:
            self._drop((run, step))

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        self._files.keep_going()
        if self._for_events and events.last_id(tx) > self._offered_until:
            yield self._offer_new_events

    def close(self) -> None:
        self._files.close()
        self._queries.close()

    def _begin_polling(self, run: LiveRun, step: str, tick: Tick) -> None:
        if step not in run.attempts:
            run.begin_attempt(step, tick.now, limit=run.definition(step).timeout)
        polling = SqlWait(self._context, self._queries, run, step, partial(self._end, (run, step)))
        self._for_queries[run, step] = polling
        polling.start(tick)

    def _offer_new_events(self, tick: Tick) -> None:
        new = events.sent_after(tick.tx, self._offered_until, MOST_RUNS_WOKEN)
        for event in new:
            # Those that wait for this very key come before those that take any.
            for wanted in ((event.name, event.key), (event.name, None)):
                while (waiters := self._by_event.get(wanted)) and self._take_event(next(iter(waiters)), tick):
                    tick.current_run = None
        if new:
            tick.after_commit.append(partial(setattr, self, "_offered_until", new[-1].id))
        if len(new) == MOST_RUNS_WOKEN:
            tick.after_commit.append(partial(self._context.post, self._offer_new_events))

    def _take_event(self, waiter: _Waiter, tick: Tick) -> bool:
        """Give the waiter its event, if there is one. Return whether it waits no longer."""
        run, step = waiter
        if not tick.lock_for_update(run):
            self._drop(waiter)
        elif event := events.consume(
            tick.tx, *self._for_events[waiter], f"step {step} of run {run.id}", tick.now
        ):
            output = {"event": event.name, "key": event.key, "payload": event.payload}
            self._end(waiter, Outcome(StepStatus.succeeded(), output=output), tick)
        return waiter not in self._for_events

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
        if wanted := self._for_events.pop(waiter, None):
            del self._by_event[wanted][waiter]
            if not self._by_event[wanted]:
                del self._by_event[wanted]
        if files := self._for_files.pop(waiter, None):
            files.wait.is_cancelled = True
        if polling := self._for_queries.pop(waiter, None):
            polling.cancel()
