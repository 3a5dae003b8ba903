"""The loop that carries runs forward. A foreground `run` and the scheduler each have one."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Self

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.handlers.celery_executor import CeleryExecutor, broker_for
from chainflow.engine.handlers.process import AttemptDispatcher
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.runtime import ownership
from chainflow.engine.runtime.coordinator import RunCoordinator
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state import operator_commands
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.steps import Changes
from chainflow.executors.local import AttemptEvent, SupervisorPool
from chainflow.executors.messages import Lease
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.errors import BadInput, Refused, StoreError
from chainflow.protocols.records import RunRecord
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store
from chainflow.store.pg_notify import NotifyListener
from chainflow.store.queries import commands, drivers, runs
from chainflow.store.queries.commands import PendingCommand
from chainflow.workspace.folder import Folder

# How often a driver that has runs looks for what other processes want of them.
LOOK_AROUND = timedelta(seconds=0.25)

# Told of each change once it has been committed.
RunListener = Callable[[LiveRun, Changes], None]
# Reads the store, and gives the errands that what it finds calls for.
Poller = Callable[[Connection, datetime], Iterable[TickAction]]


def utc_now() -> datetime:
    return datetime.now(UTC)


class Driver:
    def __init__(
        self,
        store: Store,
        folder: Folder,
        settings: SettingsFile,
        *,
        role: str,
        capacity: int,
        now: datetime,
        watcher: RunListener | None = None,
    ) -> None:
        """Only in the roles `run` and `scheduler` does it use workers. Raises BadInput."""
        broker = broker_for(settings, store, folder) if role in ("run", "scheduler") else None
        store.hold_seconds = ownership.longest_lock_hold(settings.lease).total_seconds()
        self.store = store
        self.folder = folder
        self.record = ownership.this_process(role, now)
        self.executor = SupervisorPool(folder.root, self.record.id)
        self.courier = OutboxSender(store, folder, settings.channels)
        self._remote = CeleryExecutor(self.record.id, broker, settings.lease)
        workers = AttemptDispatcher(self.executor, self._remote, TaskBuilder(folder, settings), capacity)
        self.dispatcher = RunCoordinator(workers, self.post)
        self.runs = self.dispatcher.runs
        # Asked a few times a second while there are runs, and otherwise at each turn.
        self.lookouts: list[Poller] = []
        self._watcher = watcher
        self._reports: list[AttemptEvent] = []
        self._posted: deque[TickAction] = deque()
        self._lease = settings.lease
        self._renew_at = self._look_at = now
        self._outage = Outage()
        self._has_committed = False
        self._bell = broker and NotifyListener(
            store, self.record.id, partial(self.post, self._remote.collect)
        )
        if broker:
            broker.start_sending()

    @property
    def is_busy(self) -> bool:
        return bool(self.runs or self._outage)

    def use(self, settings: SettingsFile) -> None:
        """Runs are pinned to their chains, but attempts get today's connections, pools and channels."""
        self.dispatcher.workers.maker = TaskBuilder(self.folder, settings)
        self.courier.set_channels(settings.channels)

    def adopt(self, record: RunRecord, tick: Tick, chain: Chain | None = None) -> LiveRun | None:
        return self.dispatcher.adopt(record, tick, chain)

    def stop_all(self, user: str, reason: str, tick: Tick) -> None:
        for run in list(self.runs.values()):
            if not run.parent and tick.lock_for_update(run):
                operator_commands.apply(
                    operator_commands.OperatorCommand(verb="stop", user=user, reason=reason), run, tick.now
                )

    def kill_all(self) -> None:
        """Raises StoreError during an outage, since whoever asks this will wait no longer."""
        self.executor.kill_all()
        if self._outage:
            raise StoreError(f"gave up waiting for the store {self.store.label}. The runs can be resumed.")
        self.post(self._remote.kill_all)

    def act(self, act: operator_commands.OperatorCommand, run: LiveRun, tick: Tick) -> None:
        """Raises Refused or BadInput, having changed nothing."""
        if not all(tick.lock_for_update(member) for member in run.run_tree()):
            raise Refused(f"run {run.id} is over, or has passed to another process.")
        operator_commands.apply(act, run, tick.now)
        for member in run.run_tree():
            if member.record.started_at and (member.changes.steps or act.verb == "resume"):
                member.request_evaluation()

    def post(self, errand: TickAction) -> None:
        """Have the next turn do this. Safe to call from another thread."""
        self._posted.append(errand)
        self.executor.wake()

    def wait(self, now: datetime, at_most: float) -> None:
        """Sleep until there is something for `tick` to do."""
        due = self._outage.retry_at or min(
            filter(None, [self._renew_at, self.dispatcher.next_alarm, self._look_at if self.runs else None])
        )
        self._reports += self.executor.wait(max(0, min(at_most, (due - now).total_seconds())))

    def tick(self, now: datetime, *actions: TickAction) -> None:
        """Record all that has happened and all that follows from it in one commit, and only then act.

        While the store cannot be reached, the errands are kept for a later turn, even those that have been run.
        """
        actions += tuple(self._posted.popleft() for _ in range(len(self._posted)))
        if self._outage.is_resting(now):
            self._posted.extend(actions)
            return
        if self._outage:
            self._remote.allow_for_outage(now)
        try:
            tick = self._record(now, actions)
        except StoreOutage as error:
            if not self._has_committed:
                raise
            self._posted.extend(actions)
            self._outage.note(error, utc_now())
            self._renew_at = now
            return
        if tick:
            self._outage.end(now)
            self._follow_up(tick)

    def close(self) -> None:
        self._forget_all()
        self.executor.close()
        for link in filter(None, [self._bell, self._remote.broker]):
            link.close()
        # If this fails the lease runs out by itself, and the error that matters is already on its way up.
        with suppress(StoreError), self.store.write() as tx:
            drivers.remove(tx, self.record.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _record(self, now: datetime, actions: Iterable[TickAction]) -> Tick | None:
        actions = dict.fromkeys([*actions, *self._look_around(now)])
        alarm = self.dispatcher.next_alarm
        if not (actions or self._reports or now >= self._renew_at or (alarm and alarm <= now)):
            return None
        with self.store.write() as tx:
            tick = Tick(tx, now, self.record.id)
            self._renew_lease(tick)
            if self._outage:
                self._reload(tick)
            for report in self._reports:
                self.dispatcher.workers.hear(report, tick)
            self.dispatcher.ring(tick)
            for errand in actions:
                errand(tick)
            self.dispatcher.advance(tick)
        self._reports, self._has_committed = [], True
        return tick

    def _reload(self, tick: Tick) -> None:
        """Only the store knows whether the last turn was committed, and which runs are still ours."""
        self.dispatcher.workers.start_over()
        self._forget_all()
        for record in runs.live(tick.tx):
            if record.driver_id == self.record.id and not record.parent_id:
                self.adopt(record, tick)
        tick.outbox_changed = True
        tick.after_commit.append(self.dispatcher.workers.kill_strays)

    def _forget_all(self) -> None:
        for run in list(self.runs.values()):
            self.dispatcher.forget(run)

    def _follow_up(self, tick: Tick) -> None:
        for action in tick.after_commit:
            action()
        if tick.outbox_changed:
            self.courier.wake()
        for run in [*tick.lost.values(), *(run for run, _ in tick.saved if run.record.driver_id is None)]:
            self.dispatcher.forget(run)
        if self._watcher:
            for run, changes in tick.saved:
                self._watcher(run, changes)

    def _look_around(self, now: datetime) -> list[TickAction]:
        if not (self.runs or self.lookouts) or now < self._look_at or self._outage:
            return []
        self._look_at = now + LOOK_AROUND
        with self.store.read() as tx:
            asked = [partial(self._answer, request) for request in commands.pending_for(tx, self.record.id)]
            seen = (errand for look in (self.dispatcher.look, *self.lookouts) for errand in look(tx, now))
            return [*asked, *seen]

    def _answer(self, request: PendingCommand, tick: Tick) -> None:
        # Whoever asked may have given up waiting, and taken the request back.
        if (run := self.runs.get(request.run_id)) and commands.set_answer(tick.tx, request.id, ""):
            # An act must meet the run as it is, with every result that has come in.
            if tick.lock_for_update(run):
                run.process_completions(tick.now)
            try:
                self.act(operator_commands.OperatorCommand(**request.command), run, tick)
            except Refused as refusal:
                commands.set_answer(tick.tx, request.id, str(refusal))
            except BadInput as mistake:
                commands.set_answer(tick.tx, request.id, f"{operator_commands.BAD_INPUT}{mistake}")

    def _renew_lease(self, tick: Tick) -> None:
        if tick.now < self._renew_at:
            return
        since = tick.now
        if self.store.is_shared:
            # Read in this order, so that our supervisors give up no later than other machines step in.
            lease, since = Lease.of(self._lease), utc_now()
            tick.after_commit.append(partial(self.executor.extend, lease))
            if since >= self.record.lease_ends_at and not self._outage:
                for run in self.runs.values():  # We were frozen, and may have lost any of them.
                    tick.lock_for_update(run)
        drivers.renew(tick.tx, self.record, since + self._lease)
        self._renew_at = tick.now + ownership.renewal_interval(self._lease)
