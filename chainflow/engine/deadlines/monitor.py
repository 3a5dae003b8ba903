"""Watch for what is late: alerts whose time has come, runs that will miss their deadline, and slow steps."""

import heapq
import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from chainflow.deadlines import messages
from chainflow.deadlines.history import ChainHistory, read_history
from chainflow.deadlines.prediction import RunPredictor, SlowStep
from chainflow.deadlines.records import deadlines_of, met_at
from chainflow.deadlines.status import DeadlineState, DeadlineStatus, parallel_limits
from chainflow.definitions.chain import Chain
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.notifications import Message
from chainflow.engine.deadlines.alerts import Alerter, logger, record_success
from chainflow.engine.deadlines.fallbacks.starter import Adopt, FallbackStarter
from chainflow.engine.deadlines.warnings import warn
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.notify import events
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.environment import AT_ONCE
from chainflow.protocols.states import RunState
from chainflow.store.queries import deadlines

# So that the alerts of a long outage do not hold the store's lock all at once.
_MOST_AT_ONCE = 25
# A run's finish is predicted again after a twentieth of its age, within these bounds, and more seldom if it is huge.
_PAUSE_SHARE, _LEAST_PAUSE, _MOST_PAUSE = 0.05, timedelta(seconds=0.5), timedelta(seconds=30)
_PAUSE_PER_STEP = timedelta(milliseconds=5)
# The share of a core for predicting the runs that only wait, and the seconds of it that may be saved up.
_IDLE_CPU_SHARE, _MOST_IDLE_CREDIT = 0.005, 0.25
_UNWATCHED = "no scheduler is running, so the deadline of run %d raises no more alerts until one is"


@dataclass
class _Monitored:
    """What is known of a run that this process drives."""

    deadlines: Mapping[str, Deadline]
    on_slow: list[Message]
    predict_at: datetime = AT_ONCE
    # Of its chain and of those nested in it, by digest.
    histories: dict[str, ChainHistory] = field(default_factory=dict)
    slow: set[str] = field(default_factory=set)

    @property
    def is_watched(self) -> bool:
        return bool(self.deadlines or self.on_slow)


class DeadlineMonitor:
    """Watches the deadlines and the pace of one driver's runs."""

    def __init__(self, context: DriverContext, live_runs: Mapping[int, LiveRun], adopt: Adopt) -> None:
        self._context = context
        self.fallbacks = FallbackStarter(context, live_runs, adopt)
        self._alerter = Alerter(context, live_runs, self.fallbacks)
        self._monitored: WeakKeyDictionary[LiveRun, _Monitored] = WeakKeyDictionary()
        self._watched: set[LiveRun] = set()
        # When each watched run is next to be predicted. An entry that its run no longer agrees with is ignored.
        self._queue: list[tuple[datetime, int, LiveRun]] = []
        self._numbers = itertools.count()
        self._idle_credit = _MOST_IDLE_CREDIT
        self._polled_at: datetime | None = None

    def watch(self, run: LiveRun) -> None:
        if self._monitored_for(run).is_watched:
            self._watched.add(run)
            self._predict_at(run, AT_ONCE)

    def unwatch(self, run: LiveRun) -> None:
        self._watched.discard(run)

    def on_clock_set(self) -> None:
        self._queue.clear()
        for run in self._watched:
            self._predict_at(run, AT_ONCE)

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        """Poll this driver's runs for predicted misses, slow steps and due alerts."""
        if not self._watched:
            self._queue.clear()
            return
        for busy in self._context.slots.busy_runs():
            for run in self._watched.intersection(busy.with_parents()):
                if self._monitored_for(run).predict_at <= now:
                    yield from self._predict(tx, run, now)
        elapsed, self._polled_at = abs(now - (self._polled_at or now)), now
        self._idle_credit = min(
            self._idle_credit + elapsed.total_seconds() * _IDLE_CPU_SHARE, _MOST_IDLE_CREDIT
        )
        while self._queue and self._queue[0][0] <= now and self._idle_credit > 0:
            at, _, run = heapq.heappop(self._queue)
            if run in self._watched and self._monitored_for(run).predict_at == at:
                began = time.thread_time()
                yield from self._predict(tx, run, now)
                self._idle_credit -= time.thread_time() - began
        yield from self.due_alerts(tx, now, self._context.driver_id)

    def due_alerts(self, tx: Connection, now: datetime, driver_id: str | None = None) -> list[TickAction]:
        """Return the actions that raise the due alerts of one driver's runs, or else of every deadline."""
        return [
            self._alerter.action_for(found)
            for found in deadlines.ids_with_alert_due(tx, now, driver_id, _MOST_AT_ONCE)
        ]

    def on_run_ended(self, run: LiveRun, tick: Tick) -> None:
        """Close the deadlines that a run has met, once its end has been saved."""
        if self._monitored_for(run).is_watched:
            for action in self._slow_steps(run, self._predictor(tick.tx, run, tick.now)):
                action(tick)
        if run.record.state is RunState.FAILED:
            self.on_run_halted(run, tick)
        unwatched = False
        for deadline in deadlines.of_run(tick.tx, run.id):
            if succeeded_at := met_at(deadline, run.record, run.steps):
                record_success(deadline, succeeded_at, run.record, tick)
            elif deadline.next_alert_at and not (run.parent or has_scheduler(tick.tx, tick.now)):
                unwatched = True
        if unwatched:
            tick.after_commit.append(partial(logger.warning, _UNWATCHED, run.id))

    def on_run_halted(self, run: LiveRun, tick: Tick) -> None:
        """Warn of the deadlines that a run can no longer meet, now that it has failed or stalled."""
        if self._monitored_for(run).deadlines:
            for action in self._predicted_misses(tick.tx, run, self._predictor(tick.tx, run, tick.now)):
                action(tick)

    def _predict_at(self, run: LiveRun, moment: datetime) -> None:
        self._monitored_for(run).predict_at = moment
        heapq.heappush(self._queue, (moment, next(self._numbers), run))

    def _predict(self, tx: Connection, run: LiveRun, now: datetime) -> Iterator[TickAction]:
        started_at = run.record.started_at
        pause = min(max((now - (started_at or now)) * _PAUSE_SHARE, _LEAST_PAUSE), _MOST_PAUSE)
        self._predict_at(run, now + max(pause, _PAUSE_PER_STEP * len(run.chain.steps)))
        if started_at:
            predictor = self._predictor(tx, run, now)
            yield from self._predicted_misses(tx, run, predictor)
            yield from self._slow_steps(run, predictor)

    def _monitored_for(self, run: LiveRun) -> _Monitored:
        if run not in self._monitored:
            job = None if run.record.parent_id else run.record.job_name
            specs = {} if run.record.options.unwatched else deadlines_of(run.chain, job)
            sections = events.subscriptions(run.chain, [job] if job else [])
            on_slow: list[Message] = [message for section in sections for message in section.slow]
            self._monitored[run] = _Monitored(specs, on_slow)
        return self._monitored[run]

    def _predictor(self, tx: Connection, run: LiveRun, now: datetime) -> RunPredictor:
        histories = self._monitored_for(run).histories

        def history_of(chain: Chain) -> ChainHistory:
            if chain.digest not in histories:
                histories[chain.digest] = read_history(tx, chain)
            return histories[chain.digest]

        pools, slots = self._context.tasks.settings.pools, self._context.slots.capacity
        limits = parallel_limits(run.chain, run.record, pools, slots)
        nested = {step: self._predictor(tx, child, now) for step, child in run.children.items()}
        return RunPredictor(
            run.chain, run.record, run.steps, history_of(run.chain), limits, now, nested, history_of
        )

    def _predicted_misses(
        self, tx: Connection, run: LiveRun, predictor: RunPredictor
    ) -> Iterator[TickAction]:
        now = predictor.now
        for deadline in deadlines.of_run(tx, run.id):
            if deadline.warned_at or met_at(deadline, run.record, run.steps) or deadline.due_at <= now:
                continue
            status = DeadlineStatus(
                deadline, None, predictor.predict(deadline.step_name, deadline.due_at), now
            )
            if status.state is DeadlineState.LIKELY_LATE:
                yield partial(self._warn_of_miss, status, run)
            elif (by := status.holdup and status.holdup.go_on_by) and now < by < self._monitored_for(
                run
            ).predict_at:
                self._predict_at(run, by)

    def _warn_of_miss(self, status: DeadlineStatus, run: LiveRun, tick: Tick) -> None:
        if not met_at(status.record, run.record, run.steps):
            warn(status, tick)

    def _slow_steps(self, run: LiveRun, predictor: RunPredictor) -> Iterator[TickAction]:
        reported = self._monitored_for(run).slow
        return (
            partial(self._warn_of_slow_step, slow, run)
            for slow in predictor.slow_steps()
            if slow.step not in reported
        )

    def _warn_of_slow_step(self, slow: SlowStep, run: LiveRun, tick: Tick) -> None:
        """Tell the subscribers to `slow` or, if there are none, whoever hears first of the deadline."""
        monitored, record, notice = (
            self._monitored_for(run),
            run.record,
            messages.slow_step_notice(slow, run.record),
        )
        tick.after_commit.append(partial(monitored.slow.add, slow.step))
        subscribed = monitored.on_slow
        if not subscribed and (
            deadline := monitored.deadlines.get(slow.step) or monitored.deadlines.get(WHOLE_RUN)
        ):
            subscribed = [Message.model_construct(to=deadline.prediction_channels)]
        values = {
            "chain": record.chain_name,
            "job": record.job_name or "",
            "run": run.id,
            "planned": record.planned,
            "error": notice.body.partition("\n")[0],
        }
        key = f"{record.generation} {run.id} {slow.step}"
        tick.outbox_changed |= events.publish(
            tick.tx,
            subscribed,
            notice,
            values,
            about=run.chain.attribution,
            event="slow",
            key=key,
            now=tick.now,
            run_id=run.id,
        )
        tick.after_commit.append(partial(logger.warning, "%s", notice.as_plain_text().title))
