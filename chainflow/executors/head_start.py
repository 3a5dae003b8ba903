"""Start a supervisor and its host before their driver is ready, so that both sides import at the same time."""

from collections.abc import Sequence
from pathlib import Path

from chainflow.executors import processes
from chainflow.executors.messages import PreloadHost
from chainflow.executors.supervisor_handle import SupervisorProcess, spawn_supervisor
from chainflow.steps.task import Task

_SECONDS_TO_EXIT = 5


class HeadStart:
    """Holds a supervisor until the pool of the driver with this id takes it. No user code runs before that."""

    def __init__(self, root: Path, driver_id: str, mark: str, modules: Sequence[str]) -> None:
        """Have a host import these modules, among which is that of the work that it is for. Raises OSError."""
        self.driver_id = driver_id
        self._mark, self._modules = mark, modules
        self._supervisor: SupervisorProcess | None = spawn_supervisor(root, f"{mark}/0/")
        self._supervisor.connection.send(PreloadHost(modules))

    def suits(self, task: Task, mark: str) -> bool:
        """Tell whether the supervisor is still there, bears the pool's mark, and was started for such work."""
        if not self._supervisor or self._supervisor.process.poll() is not None:
            return False
        return mark == self._mark and type(task.work).__module__ in self._modules

    def take(self) -> SupervisorProcess | None:
        """Hand the supervisor over, if nobody has taken it yet."""
        supervisor, self._supervisor = self._supervisor, None
        return supervisor

    def close(self) -> None:
        """End a supervisor that no pool has taken, and wait until it has gone with its host."""
        if supervisor := self.take():
            process, connection, mark = supervisor
            connection.close()
            processes.wait_until(lambda: process.poll() is not None, _SECONDS_TO_EXIT)
            if process.poll() != 0:
                processes.kill_owned_by(mark, session=process.pid)
                process.poll()
