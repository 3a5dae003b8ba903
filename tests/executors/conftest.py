import time
from datetime import UTC, datetime

import pytest

from chainflow.executors.ipc import IoSelector
from chainflow.executors.supervisor_pool import AttemptKey, SupervisorPool
from chainflow.steps.command import Command
from chainflow.steps.python import FunctionCall
from chainflow.steps.task import Task


class PoolOwner:
    """Stands for a driver or a worker with real supervisors. It is as good as frozen unless it listens."""

    def __init__(self, root):
        self.root, self.events, self.selector = root, [], IoSelector()
        self.pool = SupervisorPool(root, f"test {root}", 1, self.selector, self.events.append)

    def start(self, step="s", *, shell=None, python=None, run=1, lease=None, **fields):
        work = FunctionCall(python) if python else Command(("sh", "-c", shell))
        log, env = str(self.root / f"{step}.log"), {"CHAINFLOW_STEP": step}
        task = Task(work, run, "c", step, 1, {}, datetime.now(UTC), self.root, self.root, log, env)
        self.pool.start(key := AttemptKey(run, step), task._replace(**fields), lease)
        return key

    def listen_until(self, probe):
        give_up = time.monotonic() + 30
        while not (value := probe()):
            assert time.monotonic() < give_up, "gave up waiting"
            self.selector.wait(0.02)
        return value

    def messages(self, key):
        return [event.message for event in self.events if event.key == key]

    def outcome(self, key):
        self.listen_until(lambda: key not in self.pool.busy)
        return self.messages(key)[-1]


@pytest.fixture
def owner(project):
    made = PoolOwner(project.root)
    yield made
    made.pool.close()
    made.selector.close()
