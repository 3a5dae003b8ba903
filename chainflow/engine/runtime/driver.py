"""The driver: it owns runs under a lease, and carries them forward one transaction at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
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
from chainflow.engine.runtime import ownership
from chainflow.engine.runtime.command_delivery import answer_command
from chainflow.engine.runtime.coordinator import Executors, RunCoordinator
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state import operator_commands
from chainflow.engine.state.operator_commands import OperatorCommand
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.executors.messages import Lease
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import Refused, StoreError
from chainflow.protocols.records import RunRecord
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.queries import commands, drivers, runs
from chainflow.store.queries.commands import PendingCommand

# How often a driver reads what other processes want of its runs.
POLL_INTERVAL = timedelta(seconds=0.25)

# It is told of each change to a run, once that has been committed.
RunListener = Callable[[LiveRun, Changes], None]
# It reads the store, and returns the actions that what it finds calls for.
Poller = Callable[[Connection, datetime], Iterable[TickAction]]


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
    ) -> None:
        """Create a driver. Unless it `keeps_blocked_serial_runs`, it releases those that wait for a person."""
        self._store = store
        self._lease = tasks.settings.lease
        store.hold_seconds = ownership.longest_lock_hold(self._lease).total_seconds()
        self._record = ownership.this_process(role, now)
        self._context = DriverContext(self.id, store, tasks, Slots(self.id, capacity))
        made = executors(self._context)
        self._executors = made.every
        self._coordinator = RunCoordinator(self._context, made, keeps_blocked_serial_runs)
        self._listener = listener
        self._on_outbox_changed = on_outbox_changed
        self._pollers = pollers
        self._renew_at = self._poll_at = now
        self._outage = Outage()
        self._has_committed = False

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def runs(self) -> Mapping[int, LiveRun]:
        return self._coordinator.runs

    @property
    def is_busy(self) -> bool:
        return bool(self.runs or self._outage)

    def use(self, tasks: TaskBuilder) -> None:
        """Give later attempts today's connections, pools and programs. Runs stay pinned to their chains."""
        self._context.tasks = tasks

    def adopt(self, record: RunRecord, tick: Tick, chain: Chain | None = None) -> LiveRun | None:
        """Own a run that is queued, stalled or dead. Return None if another process was quicker."""
        return self._coordinator.adopt(record, tick, chain)

    def hand_back(self, run: LiveRun, tick: Tick) -> None:
        """Leave a run for the next scheduler, if it is still idle."""
        has_changed = any(member.id in tick.locked for member in run.run_tree())
        if self.runs.get(run.id) is run and not has_changed and run.is_idle and tick.lock_for_update(run):
            run.hand_back(tick.now)
            self._coordinator.release(run, tick)

    def apply(self, command: OperatorCommand, run: LiveRun, tick: Tick) -> None:
        """Carry out an operator's command. Raises Refused or BadInput, having changed nothing."""
        if not all(tick.lock_for_update(member) for member in run.run_tree()):
            raise Refused(f"run {run.id} is over, or has passed to another process.")
        operator_commands.apply(command, run, tick.now)
        for member in run.run_tree():
            if member.record.started_at and (member.changes.steps or command.verb == "resume"):
                member.request_evaluation()

    def stop_all(self, user: str, reason: str, tick: Tick) -> None:
        for run in list(self.runs.values()):
            if not run.parent and tick.lock_for_update(run):
                operator_commands.apply(OperatorCommand(verb="stop", user=user, reason=reason), run, tick.now)

    def kill_all(self) -> None:
        """Kill every attempt. Raises StoreError during an outage, since whoever asks this will wait no longer."""
        for executor in self._executors:
            executor.kill_all()
        if self._outage:
            raise StoreError(f"gave up waiting for the store {self._store.label}. The runs can be resumed.")

    def due_alerts(self, tx: Connection, now: datetime) -> list[TickAction]:
        """Return the actions that raise the due alerts of every deadline, whoever drives its run."""
        return self._coordinator.deadlines.due_alerts(tx, now)

    def post(self, action: TickAction) -> None:
        """Have the next tick do this. It is safe to call from another thread."""
        self._context.post(action)

    def wait(self, now: datetime, at_most: float) -> None:
        """Sleep until there is something for `tick` to do."""
        coming = [self._renew_at, self._coordinator.next_timer, self._poll_at if self.runs else None]
        due = self._outage.retry_at or (now if self._context.inbox else min(filter(None, coming)))
        self.sleep(max(0, min(at_most, (due - now).total_seconds())))

    def sleep(self, seconds: float) -> None:
        """Sleep for that long, unless an attempt reports or somebody calls `wake`."""
        self._context.selector.wait(seconds)

    def wake(self) -> None:
        """Cut `wait` short. It is safe to call from a signal handler or another thread."""
        self._context.selector.wake()

    def tick(self, now: datetime, *actions: TickAction) -> None:
        """Record all that has happened and all that follows from it in one commit, and only then act.

        While the store cannot be reached, the actions are kept for a later tick, even those that have been run.
        """
        inbox = self._context.inbox
        if self._outage.is_too_soon(now):
            inbox.extend(actions)
            return
        posted = [inbox.popleft() for _ in range(len(inbox))]
        try:
            tick = self._commit(now, posted, actions)
        except StoreOutage as error:
            if not self._has_committed:
                raise
            inbox.extend([*posted, *actions])
            self._outage.record_failure(error, utc_now())
            self._renew_at = now
            return
        if tick:
            self._outage.end(now)
            self._after_commit(tick)

    def close(self) -> None:
        self._detach_all()
        for executor in self._executors:
            executor.close()
        self._context.selector.close()
        # If this fails the lease runs out by itself, and the error that matters is already on its way up.
        with suppress(StoreError), self._store.write() as tx:
            drivers.remove(tx, self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _commit(self, now: datetime, posted: list[TickAction], asked: Sequence[TickAction]) -> Tick | None:
        # What has already happened comes first, so that a timer or a command meets each run as it is.
        timer = self._coordinator.next_timer
        timers = [self._coordinator.fire_timers] if self._outage or (timer and timer <= now) else []
        actions = dict.fromkeys([*posted, *timers, *asked, *self._poll(now)])
        if not actions and now < self._renew_at:
            return None
        with self._store.write() as tx:
            tick = Tick(tx, now, self.id)
            self._renew_lease(tick)
            if self._outage:
                self._reload(tick)
            for action in actions:
                action(tick)
            self._coordinator.advance(tick)
        self._has_committed = True
        return tick

    def _after_commit(self, tick: Tick) -> None:
        for action in tick.after_commit:
            action()
        if tick.outbox_changed and self._on_outbox_changed:
            self._on_outbox_changed()
        for run in [*tick.lost.values(), *(run for run, _ in tick.saved if run.record.driver_id is None)]:
            self._coordinator.detach(run)
        if self._listener:
            for run, changes in tick.saved:
                self._listener(run, changes)

    def _poll(self, now: datetime) -> list[TickAction]:
        if not (self.runs or self._pollers) or now < self._poll_at or self._outage:
            return []
        self._poll_at = now + POLL_INTERVAL
        with self._store.read() as tx:
            answers = [partial(self._answer, pending) for pending in commands.pending_for(tx, self.id)]
            return [
                *answers,
                *(action for poll in (self._coordinator.poll, *self._pollers) for action in poll(tx, now)),
            ]

    def _answer(self, pending: PendingCommand, tick: Tick) -> None:
        def apply(run: LiveRun, command: OperatorCommand) -> None:
            # A command must meet the run with every result that has come in.
            if tick.lock_for_update(run):
                run.process_completions(tick.now)
            self.apply(command, run, tick)

        if run := self.runs.get(pending.run_id):
            answer_command(tick.tx, pending, partial(apply, run))

    def _reload(self, tick: Tick) -> None:
        """Read the runs back, since only the store knows whether the last tick was committed, and which are ours."""
        for executor in self._executors:
            executor.reset(tick)
        self._detach_all()
        for record in runs.live(tick.tx):
            if record.driver_id == self.id and not record.parent_id:
                self.adopt(record, tick)
        tick.outbox_changed = True

    def _detach_all(self) -> None:
        for run in list(self.runs.values()):
            self._coordinator.detach(run)

    def _renew_lease(self, tick: Tick) -> None:
        if tick.now < self._renew_at:
            return
        since = tick.now
        if self._store.is_shared:
            # Read in this order, so that our supervisors give up no later than other machines step in.
            lease, since = Lease.of(self._lease), utc_now()
            tick.after_commit += [partial(executor.extend_lease, lease) for executor in self._executors]
            if since >= self._record.lease_ends_at and not self._outage:
                for run in self.runs.values():  # We were frozen, and may have lost any of them.
                    tick.lock_for_update(run)
        drivers.renew(tick.tx, self._record, since + self._lease)
        self._renew_at = tick.now + ownership.renewal_interval(self._lease)
