"""The driver: it owns runs under a lease, and carries them forward one transaction at a time."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.handlers.celery_executor import CeleryExecutor, broker_for
from chainflow.engine.handlers.concurrency import Slots
from chainflow.engine.handlers.local_executor import LocalExecutor
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.runtime.adoption import RunAdopter
from chainflow.engine.runtime.advice import Advice
from chainflow.engine.runtime.clock import Periodic, after_waiting
from chainflow.engine.runtime.command_delivery import apply_as_driver, poll_commands
from chainflow.engine.runtime.coordinator import Executors, RunCoordinator
from chainflow.engine.runtime.effects import RunEffects
from chainflow.engine.runtime.faults import LEFT_UNDONE, ErrorLog
from chainflow.engine.runtime.lease import DriverLease
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.runtime.polling import Poller, poll_each
from chainflow.engine.runtime.retries import TickRetrier
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state import operator_commands
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.executors.head_start import HeadStart
from chainflow.protocols.clock_steps import ClockStepDetector
from chainflow.protocols.errors import StoreError
from chainflow.protocols.records import RunRecord
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store

# How often a driver reads what other processes want of its runs.
POLL_INTERVAL = timedelta(seconds=0.25)

# It is told of each change to a run, once that has been committed.
RunListener = Callable[[LiveRun, Changes], None]


def configured_executors(context: DriverContext) -> Executors:
    """Make the executors that the workspace's settings ask for. Raises BadInput."""
    broker = broker_for(context.tasks.settings, context.store, context.tasks.folder)
    local, celery = LocalExecutor(context), CeleryExecutor(context, broker)
    return Executors(local, [celery, local] if broker else [local, celery])


class Driver:
    """Its user calls `wait` and `tick` in turn, as `loop.drive` does."""

    def __init__(
        self,
        store: Store,
        tasks: TaskBuilder,
        *,
        role: str,
        capacity: int,
        now: datetime,
        executors: Callable[[DriverContext], Executors] = configured_executors,
        listener: RunListener | None = None,
        on_outbox_changed: Callable[[], None] | None = None,
        pollers: Sequence[Poller] = (),
        keeps_blocked_serial_runs: bool = False,
        on_effects: Callable[[RunEffects, Tick], None] | None = None,
        head_start: HeadStart | None = None,
    ) -> None:
        """Create a driver. Unless it `keeps_blocked_serial_runs`, it releases those that wait for a person.

        `on_effects` is called within the tick in which a run's end has released others, so that it can adopt them.
        """
        self._store = store
        chosen_id = head_start.driver_id if head_start else None
        self._lease = DriverLease(store, tasks.settings.lease, role, capacity, now, chosen_id)
        self._context = DriverContext(self.id, store, tasks, Slots(self.id, capacity), head_start)
        made = executors(self._context)
        self._executors = made.every
        self._coordinator = RunCoordinator(
            self._context, made, self.adopt, keeps_blocked_serial_runs, on_effects
        )
        self._adopter = RunAdopter(self._context, self._coordinator, made.local)
        self._listener = listener
        self._on_outbox_changed = on_outbox_changed
        self._pollers = pollers
        self._polling = Periodic(POLL_INTERVAL)
        self._clock = ClockStepDetector()
        self.outage = Outage()
        self._errors = ErrorLog(logging.getLogger("chainflow.driver"))
        self._retrier = TickRetrier(self.id, self._commit, self._errors)

    @property
    def id(self) -> str:
        return self._lease.driver_id

    @property
    def runs(self) -> Mapping[int, LiveRun]:
        return self._coordinator.runs

    @property
    def is_busy(self) -> bool:
        return bool(self.runs or self._adopter.to_reload or self._coordinator.deadlines.fallbacks.awaited)

    @property
    def is_behind(self) -> bool:
        """Tell whether the last tick has failed, so that what it held is still to be recorded."""
        return bool(self.outage or self._adopter.to_reload)

    def owns(self, run_id: int) -> bool:
        """Tell whether the run is this driver's, even if it is just being read back after a failed tick."""
        return run_id in self.runs or run_id in self._adopter.to_reload

    def has_quarantined(self, run_id: int) -> bool:
        return run_id in self._adopter.quarantined

    def use(self, tasks: TaskBuilder) -> None:
        """Give later attempts today's connections, pools and programs. Runs stay pinned to their chains."""
        self._context.tasks = tasks

    def follow(self, advice: Advice, tick: Tick) -> None:
        """Go by this advice from now on, in giving out scarce slots and in writing alerts."""
        self._context.advice = advice
        self._coordinator.processes.rank_anew()

    def adopt(self, record: RunRecord, tick: Tick, chain: Chain | None = None) -> LiveRun | None:
        """Own a run that is queued, stalled or dead. Return None if it has passed to another, or was given up."""
        return self._adopter.adopt(record, tick, chain)

    def drain(self, role: str) -> None:
        """Begin no more attempts in processes, and from the next tick on be known to others by this role.

        Each tick then leaves the runs that it has changed for the next scheduler, if none of their steps is at work.
        """
        self._context.slots.close()
        self._coordinator.is_draining = True
        self._lease.change_role(role)
        for executor in self._executors:
            self.post(executor.withdraw_queued)

    def hand_back(self, run_id: int, tick: Tick) -> None:
        """While draining, leave a run for the next scheduler if it is idle, although nothing has happened to it."""
        self._coordinator.include(run_id, tick)

    def apply(self, command: OperatorCommand, run: LiveRun, tick: Tick) -> None:
        """Carry out an operator's command. Raises Refused or BadInput, having changed nothing."""
        apply_as_driver(command, run, tick)

    def stop_all(self, user: str, reason: str, tick: Tick) -> None:
        """Stop every run but those about to be handed back. A fallback that is pending is left to a scheduler."""
        tick.after_commit.append(self._coordinator.deadlines.fallbacks.awaited.clear)
        command, is_draining = (
            OperatorCommand(verb="stop", user=user, reason=reason),
            self._coordinator.is_draining,
        )
        for run in list(self.runs.values()):
            if not (run.parent or (is_draining and run.is_idle)) and tick.lock_for_update(run):
                operator_commands.apply(command, run, tick.now)

    def kill_all(self) -> None:
        """Kill every attempt. Raises StoreError during an outage, since whoever asks this will wait no longer."""
        for executor in self._executors:
            executor.kill_all()
        if self.is_behind:
            raise StoreError(f"gave up waiting for the store {self._store.label}. The runs can be resumed.")

    def due_alerts(self, tx: Connection, now: datetime) -> list[TickAction]:
        """Return the actions for the due alerts and the pending fallbacks of every deadline, whoever drives its run."""
        monitor = self._coordinator.deadlines
        return [*monitor.due_alerts(tx, now), *monitor.fallbacks.poll(tx, now, is_scheduler=True)]

    def post(self, action: TickAction) -> None:
        """Have the next tick do this. It is safe to call from another thread."""
        self._context.post(action)

    def wait(self, now: datetime, at_most: float) -> None:
        """Sleep until there is something for `tick` to do."""
        coming = [self._lease.renewal.due_at(now), self._coordinator.timers.next_at]
        coming += [self._polling.due_at(now)] if self.is_busy else []
        due = now if self._context.inbox else min(filter(None, coming))
        seconds = self.outage.seconds_until_retry if self.outage else (due - now).total_seconds()
        self.sleep(max(0, min(at_most, seconds)))

    def sleep(self, seconds: float) -> None:
        """Sleep for that long, unless an attempt reports or somebody calls `wake`."""
        self._context.selector.wait(seconds)

    def wake(self) -> None:
        """Cut `wait` short. It is safe to call from a signal handler or another thread."""
        self._context.selector.wake()

    def hurry(self) -> None:
        """Have a tick that waits for the store's lock fail soon. It is safe to call from a signal handler."""
        self._store.stop_waiting()

    def first_tick(self, now: datetime, *actions: TickAction) -> None:
        """Do a tick before any step is at work. An error is raised, since the caller is there to hear of it."""
        tick = Tick(now, self.id)
        self._commit(tick, [*self._take_inbox(), *actions])
        self._after_commit(tick)

    def tick(self, now: datetime, *actions: TickAction) -> None:
        """Record all that has happened and all that follows from it in one commit, and only then act.

        An error stays with its run or its action, as `faults.py` decides. While the store is away, the actions are kept
        for a later tick, even those that have been run. So they are if the error is nobody's, and then it is raised.
        """
        inbox = self._context.inbox
        if step := self._clock.take_step():
            self._coordinator.timers.on_clock_set(step)
            self._coordinator.deadlines.on_clock_set()
        if self.outage.seconds_until_retry:
            inbox.extend(actions)
            return
        timers = [] if self.is_behind else self._coordinator.timers.take_due(now)
        # What has already happened comes first, so that a timer or a command meets each run as it is.
        kept = [*self._take_inbox(), *timers, *actions]
        try:
            due = [*kept, *self._poll(now)]
            if not (due or self.is_behind or self._lease.renewal.is_due(now)):
                return
            tick = self._retrier.commit(due, now)
        except Exception as error:
            inbox.extendleft(reversed(dict.fromkeys(kept)))
            if not isinstance(error, StoreOutage):
                raise
            self.outage.record_failure(error)
        else:
            self.outage.end()
            self._after_commit(tick)

    def close(self) -> None:
        self._coordinator.close()
        for executor in self._executors:
            executor.close()
        self._context.selector.close()
        if self.outage:
            self.hurry()
        self._lease.give_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_inbox(self) -> list[TickAction]:
        inbox = self._context.inbox
        return [inbox.popleft() for _ in range(len(inbox))]

    def _commit(self, tick: Tick, actions: Sequence[TickAction]) -> None:
        if tick.faults:
            self._lease.renew_alone(self._executors)
        asked_at = time.monotonic()
        try:
            with self._store.write() as tick.tx:
                tick.now = after_waiting(tick.now, asked_at)
                self._perform(tick, actions)
        except Exception:
            self._adopter.reload_later(tick.touched)
            raise

    def _perform(self, tick: Tick, actions: Sequence[TickAction]) -> None:
        if self.outage:
            # The last tick may have been committed after all, with its notifications.
            tick.outbox_changed = True
            for executor in self._executors:
                executor.on_outage_ended(tick)
        self._adopter.reload(tick)
        self._coordinator.timers.plan_moves()
        if self.outage or tick.faults or self._lease.renewal.is_due(tick.now):
            self._lease.renew(tick, self.runs, self._executors)
        for action in dict.fromkeys(actions):
            tick.perform(action)
        self._coordinator.advance(tick)

    def _after_commit(self, tick: Tick) -> None:
        released = [*tick.lost.values(), *(run for run, _ in tick.saved if run.record.driver_id is None)]
        work = tick.after_commit
        if tick.outbox_changed and self._on_outbox_changed:
            work.append(self._on_outbox_changed)
        work += [partial(self._coordinator.detach, run) for run in released]
        if self._listener:
            work += [partial(self._listener, run, changes) for run, changes in tick.saved]
        for action in work:
            try:
                action()
            except Exception as error:
                self._errors.write(LEFT_UNDONE, error)

    def _poll(self, now: datetime) -> list[TickAction]:
        if self.is_behind or not (self.is_busy or self._pollers) or not self._polling.is_due(now):
            return []
        self._polling.mark_done(now)
        commands: Poller = partial(poll_commands, self.id, self.runs)
        pollers = [commands, *self._coordinator.pollers, *self._pollers]
        return poll_each(self._store, pollers, now, partial(self._errors.write, LEFT_UNDONE))
