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
from chainflow.engine.handlers.celery_executor import Remote, broker_for
from chainflow.engine.handlers.process import Workers
from chainflow.engine.handlers.task_builder import TaskMaker
from chainflow.engine.runtime import ownership
from chainflow.engine.runtime.coordinator import Dispatcher
from chainflow.engine.runtime.outage import Outage
from chainflow.engine.runtime.tick import Errand, Turn
from chainflow.engine.state import operator_commands
from chainflow.engine.state.changes import Changes
from chainflow.engine.state.run import LiveRun
from chainflow.executors.local import LocalExecutor, Report
from chainflow.executors.messages import Lease
from chainflow.notify.courier import Courier
from chainflow.protocols.errors import BadInput, Refused, StoreError
from chainflow.protocols.records import RunRecord
from chainflow.store import commands, drivers, runs
from chainflow.store.backend import StoreOutage
from chainflow.store.commands import Request
from chainflow.store.database import Store
from chainflow.store.pg_notify import Bell
from chainflow.workspace.folder import Folder

# How often a driver that has runs looks for what other processes want of them.
LOOK_AROUND = timedelta(seconds=0.25)

# Told of each change once it has been committed.
Watcher = Callable[[LiveRun, Changes], None]
# Reads the store, and gives the errands that what it finds calls for.
Lookout = Callable[[Connection, datetime], Iterable[Errand]]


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
        watcher: Watcher | None = None,
    ) -> None:
        """Only in the roles `run` and `scheduler` does it use workers. Raises BadInput."""
        broker = broker_for(settings, store, folder) if role in ("run", "scheduler") else None
        store.hold_seconds = ownership.longest_silence(settings.lease).total_seconds()
        self.store = store
        self.folder = folder
        self.record = ownership.this_process(role, now)
        self.executor = LocalExecutor(folder.root, self.record.id)
        self.courier = Courier(store, folder, settings.channels)
        self._remote = Remote(self.record.id, broker, settings.lease)
        workers = Workers(self.executor, self._remote, TaskMaker(folder, settings), capacity)
        self.dispatcher = Dispatcher(workers, self.post)
        self.runs = self.dispatcher.runs
        # Asked a few times a second while there are runs, and otherwise at each turn.
        self.lookouts: list[Lookout] = []
        self._watcher = watcher
        self._reports: list[Report] = []
        self._posted: deque[Errand] = deque()
        self._lease = settings.lease
        self._renew_at = self._look_at = now
        self._outage = Outage()
        self._has_committed = False
        self._bell = broker and Bell(store, self.record.id, partial(self.post, self._remote.collect))
        if broker:
            broker.start_sending()

    @property
    def is_busy(self) -> bool:
        return bool(self.runs or self._outage)

    def use(self, settings: SettingsFile) -> None:
        """Runs are pinned to their chains, but attempts get today's connections, pools and channels."""
        self.dispatcher.workers.maker = TaskMaker(self.folder, settings)
        self.courier.use(settings.channels)

    def adopt(self, record: RunRecord, turn: Turn, chain: Chain | None = None) -> LiveRun | None:
        return self.dispatcher.adopt(record, turn, chain)

    def stop_all(self, user: str, reason: str, turn: Turn) -> None:
        for run in list(self.runs.values()):
            if not run.parent and turn.may_change(run):
                operator_commands.apply(
                    operator_commands.Act(verb="stop", user=user, reason=reason), run, turn.now
                )

    def kill_all(self) -> None:
        """Raises StoreError during an outage, since whoever asks this will wait no longer."""
        self.executor.kill_all()
        if self._outage:
            raise StoreError(f"gave up waiting for the store {self.store.label}. The runs can be resumed.")
        self.post(self._remote.kill_all)

    def act(self, act: operator_commands.Act, run: LiveRun, turn: Turn) -> None:
        """Raises Refused or BadInput, having changed nothing."""
        if not all(turn.may_change(member) for member in run.family()):
            raise Refused(f"run {run.id} is over, or has passed to another process.")
        operator_commands.apply(act, run, turn.now)
        for member in run.family():
            if member.record.started_at and (member.changes.steps or act.verb == "resume"):
                member.carry_on()

    def post(self, errand: Errand) -> None:
        """Have the next turn do this. Safe to call from another thread."""
        self._posted.append(errand)
        self.executor.wake()

    def wait(self, now: datetime, at_most: float) -> None:
        """Sleep until there is something for `turn` to do."""
        due = self._outage.retry_at or min(
            filter(None, [self._renew_at, self.dispatcher.next_alarm, self._look_at if self.runs else None])
        )
        self._reports += self.executor.wait(max(0, min(at_most, (due - now).total_seconds())))

    def turn(self, now: datetime, *errands: Errand) -> None:
        """Record all that has happened and all that follows from it in one commit, and only then act.

        While the store cannot be reached, the errands are kept for a later turn, even those that have been run.
        """
        errands += tuple(self._posted.popleft() for _ in range(len(self._posted)))
        if self._outage.is_resting(now):
            self._posted.extend(errands)
            return
        if self._outage:
            self._remote.allow_for_outage(now)
        try:
            turn = self._record(now, errands)
        except StoreOutage as error:
            if not self._has_committed:
                raise
            self._posted.extend(errands)
            self._outage.note(error, utc_now())
            self._renew_at = now
            return
        if turn:
            self._outage.end(now)
            self._follow_up(turn)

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

    def _record(self, now: datetime, errands: Iterable[Errand]) -> Turn | None:
        errands = dict.fromkeys([*errands, *self._look_around(now)])
        alarm = self.dispatcher.next_alarm
        if not (errands or self._reports or now >= self._renew_at or (alarm and alarm <= now)):
            return None
        with self.store.write() as tx:
            turn = Turn(tx, now, self.record.id)
            self._renew_lease(turn)
            if self._outage:
                self._reload(turn)
            for report in self._reports:
                self.dispatcher.workers.hear(report, turn)
            self.dispatcher.ring(turn)
            for errand in errands:
                errand(turn)
            self.dispatcher.advance(turn)
        self._reports, self._has_committed = [], True
        return turn

    def _reload(self, turn: Turn) -> None:
        """Only the store knows whether the last turn was committed, and which runs are still ours."""
        self.dispatcher.workers.start_over()
        self._forget_all()
        for record in runs.live(turn.tx):
            if record.driver_id == self.record.id and not record.parent_id:
                self.adopt(record, turn)
        turn.has_mail = True
        turn.after_commit.append(self.dispatcher.workers.kill_strays)

    def _forget_all(self) -> None:
        for run in list(self.runs.values()):
            self.dispatcher.forget(run)

    def _follow_up(self, turn: Turn) -> None:
        for action in turn.after_commit:
            action()
        if turn.has_mail:
            self.courier.wake()
        for run in [*turn.lost.values(), *(run for run, _ in turn.saved if run.record.driver_id is None)]:
            self.dispatcher.forget(run)
        if self._watcher:
            for run, changes in turn.saved:
                self._watcher(run, changes)

    def _look_around(self, now: datetime) -> list[Errand]:
        if not (self.runs or self.lookouts) or now < self._look_at or self._outage:
            return []
        self._look_at = now + LOOK_AROUND
        with self.store.read() as tx:
            asked = [partial(self._answer, request) for request in commands.waiting_for(tx, self.record.id)]
            seen = (errand for look in (self.dispatcher.look, *self.lookouts) for errand in look(tx, now))
            return [*asked, *seen]

    def _answer(self, request: Request, turn: Turn) -> None:
        # Whoever asked may have given up waiting, and taken the request back.
        if (run := self.runs.get(request.run_id)) and commands.answer(turn.tx, request.id, ""):
            # An act must meet the run as it is, with every result that has come in.
            if turn.may_change(run):
                run.settle(turn.now)
            try:
                self.act(operator_commands.Act(**request.act), run, turn)
            except Refused as refusal:
                commands.answer(turn.tx, request.id, str(refusal))
            except BadInput as mistake:
                commands.answer(turn.tx, request.id, f"{operator_commands.BAD_INPUT}{mistake}")

    def _renew_lease(self, turn: Turn) -> None:
        if turn.now < self._renew_at:
            return
        since = turn.now
        if self.store.is_shared:
            # Read in this order, so that our supervisors give up no later than other machines step in.
            lease, since = Lease.of(self._lease), utc_now()
            turn.after_commit.append(partial(self.executor.extend, lease))
            if since >= self.record.lease_ends_at and not self._outage:
                for run in self.runs.values():  # We were frozen, and may have lost any of them.
                    turn.may_change(run)
        drivers.renew(turn.tx, self.record, since + self._lease)
        self._renew_at = turn.now + ownership.renewal(self._lease)
