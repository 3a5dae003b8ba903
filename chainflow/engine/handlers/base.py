"""The two interfaces through which a driver gets steps done, and what it shares with their implementations."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.steps import Step
from chainflow.engine.handlers.concurrency import Slots
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.runtime.advice import Advice
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.executors.head_start import HeadStart
from chainflow.executors.ipc import IoSelector
from chainflow.executors.messages import Lease
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.store.database import Store


@dataclass
class DriverContext:
    """What a driver shares with its handlers and executors."""

    driver_id: str
    store: Store
    # It has today's settings, and is replaced when they change.
    tasks: TaskBuilder
    slots: Slots
    head_start: HeadStart | None = None
    selector: IoSelector = field(default_factory=IoSelector)
    # What the next tick is to do before all else.
    inbox: deque[TickAction] = field(default_factory=deque)
    advice: Advice | None = None

    def post(self, action: TickAction) -> None:
        """Wake the driver, and have its next tick do this. It is safe to call from another thread."""
        self.inbox.append(action)
        self.selector.wake()


class StepHandler(ABC):
    """Carries out the steps whose kind names it. All but `begin` do nothing by default."""

    def __init__(self, context: DriverContext) -> None:
        self._context = context

    @abstractmethod
    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Begin an attempt, or queue it. If it cannot begin, raise BadInput or Refused before changing anything."""

    def resume(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Go on with an attempt that was open when the run was read back from the store."""

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Break off an attempt that was told to stop, or that is overdue."""

    def detach(self, run: LiveRun) -> None:
        """Let go of a run that is no longer this driver's."""

    def poll(self, tx: Connection, now: datetime) -> Iterable[TickAction]:
        """Read what other processes have done, and return the actions that it calls for."""
        return ()

    def close(self) -> None:
        """Release what the handler holds. Every run has been detached."""


class Executor(ABC):
    """Runs attempts in processes. It records how each goes in its run, and frees its slot when it ends."""

    def __init__(self, context: DriverContext) -> None:
        self._context = context

    @abstractmethod
    def __contains__(self, key: AttemptKey) -> bool:
        """Tell whether the attempt is this executor's."""

    def queue_for(self, step: Step) -> str | None:
        """Name the queue whose slots the step takes. None stands for this machine."""
        return None

    @abstractmethod
    def submit(self, run: LiveRun, step: str, tick: Tick) -> None:
        """Have the step's next attempt start once the tick is committed. Raises BadInput."""

    @abstractmethod
    def stop(self, key: AttemptKey, tick: Tick) -> None:
        """Ask an attempt to stop, within its step's grace period."""

    @abstractmethod
    def kill_all(self) -> None:
        """End every attempt, with no grace period."""

    @abstractmethod
    def poll(self, tx: Connection, now: datetime) -> Iterable[TickAction]:
        """Look after the attempts and their processes, a few times a second. Return the actions that are due."""

    @abstractmethod
    def reattach(self, run: LiveRun, tick: Tick) -> dict[str, str | None]:
        """Go on with the attempts of a run that was read back. Return the queue of each that is still alive."""

    @abstractmethod
    def detach(self, run: LiveRun) -> None:
        """Let go of the attempts of a run that is no longer this driver's."""

    @abstractmethod
    def forget(self, run: LiveRun) -> None:
        """Drop what a failed tick may have made untrue of a run, but let its attempts go on until it is reattached."""

    def withdraw_queued(self, tick: Tick) -> None:
        """Take back the attempts that were submitted, but that nobody has begun."""

    def on_outage_ended(self, tick: Tick) -> None:
        """Allow for the time in which nobody could reach the store."""

    def extend_lease(self, lease: Lease) -> None:
        """Let the attempts that depend on the driver's lease live until this one ends."""

    @abstractmethod
    def close(self) -> None:
        """Release the executor's processes and connections."""
