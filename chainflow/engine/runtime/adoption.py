"""Bring runs from the store into a driver's memory: those that need a driver, and its own after a failed tick."""

from collections.abc import Collection
from functools import partial
from weakref import WeakValueDictionary

from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.handlers.local_executor import LocalExecutor
from chainflow.engine.runtime import recovery, repository
from chainflow.engine.runtime.coordinator import RunCoordinator
from chainflow.engine.runtime.faults import Fault, Remedy
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import runs


class RunAdopter:
    """Claims runs and attaches them to the coordinator, or gives them up if the tick's faults say so."""

    def __init__(self, context: DriverContext, coordinator: RunCoordinator, local: LocalExecutor) -> None:
        self._context = context
        self._coordinator = coordinator
        self._local = local
        # Runs of one definition share it, however many are read from the store.
        self._chains: WeakValueDictionary[str, Chain] = WeakValueDictionary()
        # The outermost runs that a failed tick has touched, and their part of this driver's memory.
        self.to_reload: set[int] = set()
        self._unsaved: set[LiveRun] = set()
        self.quarantined: set[int] = set()

    def adopt(self, record: RunRecord, tick: Tick, chain: Chain | None = None) -> LiveRun | None:
        """Own a run that is queued, stalled or dead. Return None if it has passed to another, or was given up."""
        if record.waits_for:  # Whatever meets its needs will offer it again.
            return None
        before, parent = tick.current_run, self._coordinator.runs.get(record.parent_id or 0)
        tick.current_run = parent.root.record if parent else record
        last_driver, root = record.driver_id, None
        if not parent and (fault := tick.faults.of_run(record)):
            self._give_up(record, fault, tick)
        elif root := self._claim(record, tick, chain, parent):
            for run in root.run_tree():
                self._coordinator.attach(run, last_driver, tick)
        tick.current_run = before
        return root

    def reload_later(self, touched: Collection[LiveRun]) -> None:
        """Distrust the memory of these runs, since only the store knows whether their changes were committed."""
        self._unsaved.update(touched, *(run.root.run_tree() for run in touched))
        self.to_reload.update(run.root.id for run in touched if not run.root.record.parent_id)

    def reload(self, tick: Tick) -> None:
        """Read back the runs that a failed tick has touched. Their steps go on meanwhile."""
        while self._unsaved:
            self._coordinator.forget(self._unsaved.pop())
        if not self.to_reload:
            return
        for run_id in sorted(self.to_reload):
            if (record := runs.get(tick.tx, run_id)) and record.driver_id == tick.driver_id:
                self.adopt(record, tick)
        tick.after_commit += [self.to_reload.clear, self._local.kill_strays]

    def _claim(
        self, record: RunRecord, tick: Tick, chain: Chain | None = None, parent: LiveRun | None = None
    ) -> LiveRun | None:
        chain = repository.chain_of(tick.tx, record, chain or self._chains.get(record.digest))
        self._chains[record.digest] = chain
        revealer = parent.revealer if parent else self._context.tasks.revealer(record, chain)
        return recovery.claim_run_tree(tick.tx, record, chain, tick.driver_id, revealer)

    def _give_up(self, record: RunRecord, fault: Fault, tick: Tick) -> None:
        if fault.remedy is Remedy.QUARANTINE:
            recovery.quarantine(tick.tx, record, fault.error)
            tick.after_commit.append(partial(self.quarantined.add, record.id))
        elif root := self._claim(record, tick):
            for run in root.run_tree():
                tick.lock_for_update(run)
                del tick.needs_evaluation[run.id]
            for run in recovery.fail_run_tree(tick.tx, root, fault.cause, tick.now):
                tick.save(run)
