"""Run attempts on the driver's own machine, each under a supervisor process."""

import itertools
from collections.abc import Iterable
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.engine.handlers.base import DriverContext, Executor
from chainflow.engine.runtime.leftovers import owner_mark
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cannot_execute, record_outcome
from chainflow.engine.state.run import LiveRun
from chainflow.executors.messages import Lease
from chainflow.executors.supervisor_pool import AttemptEvent, AttemptKey, SupervisorPool
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.steps.task import Task

# So many rule queries may run at once, or as many as attempts may if that is more. Each needs a process.
_QUERIES_AT_ONCE = 8


class LocalExecutor(Executor):
    """Its attempts die with the driver. It also runs the rules' queries, wherever the steps go."""

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        root, mark = context.tasks.folder.root, owner_mark(context.driver_id, context.store.identity)
        self._pool = SupervisorPool(
            root, mark, context.slots.capacity, context.selector, self._receive, context.head_start
        )
        self._attempts: dict[AttemptKey, LiveRun] = {}
        self._queries: dict[AttemptKey, LiveRun] = {}
        # Those of them that wait for their turn, the earliest first.
        self._unsent_queries: dict[AttemptKey, Task] = {}
        self._most_queries = max(_QUERIES_AT_ONCE, context.slots.capacity)
        self._query_numbers = itertools.count()
        # The number of each attempt that has a process. It changes only after a commit, so it outlasts a failed tick.
        self._started: dict[AttemptKey, int] = {}

    def __contains__(self, key: AttemptKey) -> bool:
        return key in self._attempts

    def submit(self, run: LiveRun, step: str, tick: Tick) -> None:
        key, task = (
            AttemptKey(run.id, step),
            self._context.tasks.task(run, step, run.steps[step].attempts + 1),
        )
        self._attempts[key] = run
        tick.after_commit.append(partial(self._start, key, task))

    def submit_queries(self, run: LiveRun, tick: Tick) -> None:
        """Run the rules' queries. They take no slot, lest a run wait for one just to learn that it is over."""
        key = AttemptKey(run.id, f'"rules" {next(self._query_numbers)}')  # No step has such a name.
        self._queries[key] = run
        self._unsent_queries[key] = self._context.tasks.probe(run, tick.now)
        tick.after_commit.append(self._send_queries)

    def stop(self, key: AttemptKey, tick: Tick) -> None:
        tick.after_commit.append(partial(self._pool.stop, key))

    def kill_all(self) -> None:
        self._pool.kill_all()

    def poll(self, tx: Connection, now: datetime) -> Iterable[TickAction]:
        self._send_queries()
        return ()

    def reattach(self, run: LiveRun, tick: Tick) -> dict[str, str | None]:
        numbers = {step: run.attempts[step].number for step in run.steps_in_processes()}
        alive = [step for step in numbers if self._started.get(AttemptKey(run.id, step)) == numbers[step]]
        self._attempts |= {AttemptKey(run.id, step): run for step in alive}
        return dict.fromkeys(alive)

    def detach(self, run: LiveRun) -> None:
        queries = [key for key, asker in self._queries.items() if asker is run]
        attempts = [key for step in run.attempts if (key := AttemptKey(run.id, step)) in self]
        for key in (*queries, *attempts):
            self._pool.kill(key)
        # Nothing of them may be taken for an attempt of the run, should it come back to this driver.
        for key in attempts:
            self._started.pop(key, None)
        if queries or attempts:
            self.forget(run)
        self._pool.retire_hosts(run.id)

    def forget(self, run: LiveRun) -> None:
        for key in [key for key, owner in self._attempts.items() if owner is run]:
            del self._attempts[key]
            self._context.slots.free(key)
        self._queries = {key: asker for key, asker in self._queries.items() if asker is not run}
        self._unsent_queries = {
            key: task for key, task in self._unsent_queries.items() if key in self._queries
        }

    def kill_strays(self) -> None:
        """Kill the attempts that were forgotten, and that no run has claimed since."""
        for key in self._pool.busy - self._attempts.keys() - self._queries.keys():
            self._pool.kill(key)

    def extend_lease(self, lease: Lease) -> None:
        self._pool.extend(lease)

    def close(self) -> None:
        self._pool.close()

    def _start(self, key: AttemptKey, task: Task) -> None:
        self._started[key] = task.attempt
        self._hand_to_a_supervisor(key, task)

    def _send_queries(self) -> None:
        while self._unsent_queries and len(self._queries) - len(self._unsent_queries) < self._most_queries:
            key = next(iter(self._unsent_queries))
            self._hand_to_a_supervisor(key, self._unsent_queries.pop(key))

    def _hand_to_a_supervisor(self, key: AttemptKey, task: Task) -> None:
        try:
            self._pool.start(key, task)
        except Exception as error:
            # The start has been committed, so without an outcome the run would wait for ever.
            self._receive(AttemptEvent(key, cannot_execute(f"cannot start it: {type(error).__name__}.")))
            raise

    def _receive(self, event: AttemptEvent) -> None:
        self._context.inbox.append(partial(self._record, event))

    def _record(self, event: AttemptEvent, tick: Tick) -> None:
        """Record a supervisor's message. After a failed tick, one may come again although it was recorded."""
        key, message = event
        if key in self._queries:
            assert isinstance(message, Outcome)
            _record_query_results(self._queries.pop(key), message, tick)
            tick.after_commit.append(self._send_queries)
            return
        run = self._attempts.get(key)
        if isinstance(message, Outcome):
            tick.after_commit.append(partial(self._started.pop, key, None))
            if self._attempts.pop(key, None):
                self._context.slots.free(key)
        if run is None or not tick.lock_for_update(run):
            return
        match message:
            case Outcome():
                record_outcome(run, key.step, message, tick.now)
            case ProgressUpdate():
                run.update(key.step, message, tick.now)
                if message.awaited:
                    tick.after_commit.append(partial(self._pool.send, key, DriverReply()))
            case OutputRequest(step):
                tick.after_commit.append(partial(self._pool.send, key, run.reply_with_output(step)))


def _record_query_results(run: LiveRun, outcome: Outcome, tick: Tick) -> None:
    if run.pending_queries and tick.lock_for_update(run):
        replies = outcome.output or [outcome.error or "it was stopped"] * len(run.pending_queries)
        pairs = list(zip(run.pending_queries, replies, strict=True))
        problems = [f"a rule's query failed: {reply}" for _, reply in pairs if isinstance(reply, str)]
        answers = {query: rows for query, rows in pairs if not isinstance(rows, str)}
        run.receive_query_results(answers, problems, tick.now)
