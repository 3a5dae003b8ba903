"""Look out for what is late: alerts whose time has come, runs that will miss their deadline, and slow steps."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from chainflow.deadlines import messages
from chainflow.deadlines.history import ChainHistory, read_history
from chainflow.deadlines.prediction import RunPredictor, SlowStep
from chainflow.deadlines.records import WHOLE_RUN, deadlines_of, met_at
from chainflow.deadlines.status import DeadlineState, DeadlineStatus, parallel_limits
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.notifications import Message
from chainflow.engine.deadlines.alerts import Adopt, Alerter, close, logger, tell
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.notify import events
from chainflow.notify.notice import Notice
from chainflow.store.queries import deadlines as watches

# So that the alerts of a long outage do not hold the store's lock all at once.
_MOST_AT_ONCE = 25
# A run's pace is judged again after a twentieth of its age, within these bounds, and more seldom if it is huge.
_PAUSE_SHARE, _LEAST_PAUSE, _MOST_PAUSE = 0.05, timedelta(seconds=0.5), timedelta(seconds=30)
_PAUSE_PER_STEP = timedelta(milliseconds=5)
_UNWATCHED = "no scheduler is running, so the deadline of run %d raises no more alerts until one is"


@dataclass
class _Notes:
    """What is known of a run that this process drives."""

    deadlines: Mapping[str, Deadline]
    hear_of_slowness: list[Message]
    judge_at: datetime
    history: ChainHistory | None = None
    slow: set[str] = field(default_factory=set)

    @property
    def is_watched(self) -> bool:
        return bool(self.deadlines or self.hear_of_slowness)


class DeadlineMonitor:
    def __init__(self, context: DriverContext, live: Mapping[int, LiveRun], adopt: Adopt) -> None:
        self._live = live
        self._context = context
        self._alerter = Alerter(context, live, adopt)
        self._notes: WeakKeyDictionary[LiveRun, _Notes] = WeakKeyDictionary()

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        """At the runs of this process."""
        watched = {run.id: run for run in self._live.values() if self._notes_on(run).is_watched}
        for run in watched.values():
            notes = self._notes_on(run)
            if notes.judge_at <= now and run.record.started_at:
                pause = min(max((now - run.record.started_at) * _PAUSE_SHARE, _LEAST_PAUSE), _MOST_PAUSE)
                notes.judge_at = now + max(pause, _PAUSE_PER_STEP * len(run.chain.steps))
                prospect = self._prospect(tx, run, now)
                yield from self._predicted_misses(tx, run, prospect)
                yield from self._slow_steps(run, prospect)
        if watched:
            yield from self.due_alerts(tx, now, watched.keys())

    def due_alerts(
        self, tx: Connection, now: datetime, run_ids: Collection[int] | None = None
    ) -> list[TickAction]:
        """The alerts whose time has come: of these runs or, for a scheduler, of every firing."""
        return [
            partial(self._alerter.ring, found)
            for found in watches.ids_with_alert_due(tx, now, run_ids, _MOST_AT_ONCE)
        ]

    def on_run_ended(self, run: LiveRun, tick: Tick) -> None:
        """The run has ended, and that has been saved."""
        if self._notes_on(run).is_watched:
            for action in self._slow_steps(run, self._prospect(tick.tx, run, tick.now)):
                action(tick)
        unwatched = False
        for watch in watches.of_run(tick.tx, run.id):
            if succeeded_at := met_at(watch, run.record, run.steps):
                close(watch, succeeded_at, run.record, tick)
            elif watch.next_alert_at and not (run.parent or has_scheduler(tick.tx, tick.now)):
                unwatched = True
        if unwatched:
            tick.after_commit.append(partial(logger.warning, _UNWATCHED, run.id))

    def _notes_on(self, run: LiveRun) -> _Notes:
        if run not in self._notes:
            job = None if run.record.parent_id else run.record.job_name
            deadlines = {} if run.record.options.unwatched else deadlines_of(run.chain, job)
            sections = events.subscriptions(run.chain, [job] if job else [])
            hearers: list[Message] = [message for section in sections for message in section.slow]
            self._notes[run] = _Notes(deadlines, hearers, run.record.created_at)
        return self._notes[run]

    def _prospect(self, tx: Connection, run: LiveRun, now: datetime) -> RunPredictor:
        notes = self._notes_on(run)
        notes.history = notes.history or read_history(tx, run.chain)
        limits = parallel_limits(run.chain, run.record, self._context.tasks.settings.pools)
        nested = {step: self._prospect(tx, child, now) for step, child in run.children.items()}
        return RunPredictor(run.chain, run.record, run.steps, notes.history, limits, now, nested)

    def _predicted_misses(self, tx: Connection, run: LiveRun, prospect: RunPredictor) -> Iterator[TickAction]:
        for watch in watches.of_run(tx, run.id):
            if not (watch.warned_at or met_at(watch, run.record, run.steps) or watch.due_at <= prospect.now):
                due = DeadlineStatus(watch, None, prospect.predict(watch.step_name), prospect.now)
                if due.state is DeadlineState.LIKELY_LATE:
                    yield partial(self._warn, watch.id, run, messages.predicted_miss_notice(due, run.record))

    def _warn(self, watch_id: int, run: LiveRun, notice: Notice, tick: Tick) -> None:
        watch = watches.get(tick.tx, watch_id)
        if watch and not (watch.warned_at or met_at(watch, run.record, run.steps)):
            watch.warned_at = tick.now
            watches.save(tick.tx, watch)
            tell(watch, "predicted", watch.warn, notice, tick)

    def _slow_steps(self, run: LiveRun, prospect: RunPredictor) -> Iterator[TickAction]:
        told = self._notes_on(run).slow
        return (partial(self._notice, slow, run) for slow in prospect.slow_steps() if slow.step not in told)

    def _notice(self, slow: SlowStep, run: LiveRun, tick: Tick) -> None:
        """To those who asked for it or else, where there is a deadline, to whoever hears of that first."""
        notes, record, notice = self._notes_on(run), run.record, messages.slow_step_notice(slow, run.record)
        tick.after_commit.append(partial(notes.slow.add, slow.step))
        subscribed = notes.hear_of_slowness
        if not subscribed and (deadline := notes.deadlines.get(slow.step) or notes.deadlines.get(WHOLE_RUN)):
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
            tick.tx, subscribed, notice, values, event="slow", key=key, now=tick.now, run_id=run.id
        )
        tick.after_commit.append(partial(logger.warning, "%s", notice.as_plain_text().title))
