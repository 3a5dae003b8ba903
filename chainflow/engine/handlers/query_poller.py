"""Run the queries of a driver's SQL waits when they are due, in a few processes that all of them share."""

import heapq
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.runtime.leftovers import owner_mark
from chainflow.executors.supervisor_pool import AttemptEvent, AttemptKey, SupervisorPool
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import StepState
from chainflow.steps.sql.wait_query import QueryAnswer, WaitQuery
from chainflow.steps.task import Task

# The limits are for each connection, so a dead database holds up no other. One slow query cannot take all its places.
_MOST_OF_A_CONNECTION = 8
_MOST_OF_A_QUERY = 4
# The processes are kept only for a poll that is due this soon. Starting them takes about half a second.
_KEEP_SECONDS = 1.5
# No code of a user's runs in these hosts, so they serve every run. This id is no run's.
_ANY_RUN = 0


@dataclass(eq=False)
class PolledQuery:
    """The query that one step waits for."""

    work: WaitQuery
    # It is called for each poll, which thus gets today's connections and secrets. Raises BadInput.
    make_task: Callable[[], Task]
    on_answer: Callable[[QueryAnswer], None]
    is_cancelled: bool = False


class QueryPoller:
    """Does all its work while the driver's selector waits, and so outside any transaction on the store."""

    def __init__(self, context: DriverContext) -> None:
        self._selector = context.selector
        root, mark = context.tasks.folder.root, owner_mark(context.driver_id, context.store.identity)
        self._pool = SupervisorPool(root, mark, _MOST_OF_A_CONNECTION, context.selector, self._receive)
        self._numbers = itertools.count()
        self._coming: list[tuple[float, int, PolledQuery]] = []
        # Those that are due and have no place yet. The query whose turn is next comes first.
        self._due: dict[WaitQuery, deque[PolledQuery]] = {}
        self._running: dict[AttemptKey, PolledQuery] = {}
        self._wakes_at = math.inf

    def ask(self, query: PolledQuery, after_seconds: float = 0) -> None:
        """Run the query once, no sooner than after that long."""
        heapq.heappush(self._coming, (time.monotonic() + after_seconds, next(self._numbers), query))
        self._wake_at(self._coming[0][0])

    def cancel(self, query: PolledQuery) -> None:
        """Give the query no more answers, and cancel it at its server if it is running."""
        query.is_cancelled = True
        for key, running in self._running.items():
            if running is query:
                self._pool.stop(key)
        self._wake_at(time.monotonic())

    def close(self) -> None:
        self._pool.close()

    def _wake_at(self, moment: float) -> None:
        if moment < self._wakes_at:
            self._wakes_at = moment
            self._selector.call_later(moment - time.monotonic(), self._dispatch)

    def _dispatch(self) -> None:
        coming, now = self._coming, time.monotonic()
        if self._wakes_at <= now:
            self._wakes_at = math.inf
        while coming and (coming[0][0] <= now or coming[0][2].is_cancelled):
            if not (query := heapq.heappop(coming)[2]).is_cancelled:
                self._due.setdefault(query.work, deque()).append(query)
        while next_query := self._take_next():
            self._start(next_query)
        next_at = coming[0][0] if coming else math.inf
        if next_at > now + _KEEP_SECONDS:
            self._pool.release_idle()
        self._wake_at(next_at)

    def _take_next(self) -> PolledQuery | None:
        """Remove and return a query that is due and has a place. Others of the same text go to the back."""
        by_work = Counter(query.work for query in self._running.values())
        by_connection = Counter(work.connection for work in by_work.elements())
        for work in self._due:
            if by_work[work] < _MOST_OF_A_QUERY and by_connection[work.connection] < _MOST_OF_A_CONNECTION:
                alike = self._due.pop(work)
                query = alike.popleft()
                if alike:
                    self._due[work] = alike
                return query
        return None

    def _start(self, query: PolledQuery) -> None:
        if query.is_cancelled:
            return
        key = AttemptKey(_ANY_RUN, str(next(self._numbers)))
        self._running[key] = query
        try:
            self._pool.start(key, query.make_task()._replace(run_id=_ANY_RUN))
        except BadInput as error:
            self._finish(key, QueryAnswer(error=str(error)))
        except Exception as error:  # It must stay with its wait, and its text may hold a secret.
            self._finish(key, QueryAnswer(error=f"cannot start it: {type(error).__name__}."))

    def _receive(self, event: AttemptEvent) -> None:
        key, outcome = event
        assert isinstance(outcome, Outcome)
        if outcome.status.state is StepState.SUCCEEDED:
            self._finish(key, QueryAnswer(*outcome.output))
        else:
            self._finish(key, QueryAnswer(error=outcome.error or "it was stopped"))

    def _finish(self, key: AttemptKey, answer: QueryAnswer) -> None:
        if not (query := self._running.pop(key)).is_cancelled:
            query.on_answer(answer)
        self._wake_at(time.monotonic())
