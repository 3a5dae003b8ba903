"""Build a rehearsal's tasks as the engine does, but with every file and variable pointed at the copy."""

import os
import time
from collections import deque
from collections.abc import Iterable, Mapping

from chainflow.connections import secrets
from chainflow.connections.file_servers.servers import FileServers
from chainflow.definitions.rehearsal import cloned_connection
from chainflow.definitions.settings import SettingsFile
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.state.template_values import RunView
from chainflow.executors.broker import BROKER_VARIABLE
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.protocols.errors import BadInput
from chainflow.protocols.secrets import REFERENCE
from chainflow.rehearsal.host_memory import MeasuredWork
from chainflow.rehearsal.plan import RehearsalPlan, chain_tree
from chainflow.rehearsal.sandbox import Sandbox
from chainflow.steps.command import Command
from chainflow.steps.sql.wait_query import WaitQuery
from chainflow.steps.task import Task
from chainflow.workspace.folder import PROFILE_VARIABLE

WITHHELD = "withheld-in-a-rehearsal"


class RehearsalTaskBuilder(TaskBuilder):
    """This builder confines each task to the sandbox, and tracks the attempts that are under way."""

    def __init__(
        self, plan: RehearsalPlan, sandbox: Sandbox, real: SettingsFile, urls: Mapping[str, str]
    ) -> None:
        # Only what is named here is carried over: no channel, and no worker on another machine.
        settings = SettingsFile.model_construct(
            timezone=real.timezone, programs=real.programs, pools=real.pools, connections=dict(urls)
        )
        super().__init__(sandbox.folder, settings)
        self.file_servers = FileServers.of(real, sandbox.real.root)._replace(overlay=sandbox.remote)
        # A step that reads from a server needs these. It cannot write there, and any other step is not given them.
        self._server_variables = _withheld(text for _, text in self.file_servers.secret_texts())
        self._chains = set(plan.chains)
        self._sandbox = sandbox
        self._env = _withheld_variables(plan, real) | {
            "CHAINFLOW_REHEARSAL": "1",
            "CHAINFLOW_WORKSPACE": str(sandbox.folder.root),
            "CHAINFLOW_DB": "",
            PROFILE_VARIABLE: "",
            BROKER_VARIABLE: "",
        }
        # The attempts that are under way.
        self.active: dict[AttemptKey, Task] = {}
        # When the last two polls of each SQL wait began.
        self._polled_at: dict[AttemptKey, deque[float]] = {}

    def for_profile(self, profile: str | None) -> TaskBuilder:
        return self  # The real settings of a profile would lead out of the sandbox.

    def task(self, run: RunView, name: str, attempt: int) -> Task:
        if run.chain not in self._chains:
            raise BadInput(f"{run.chain.name} is no part of this rehearsal.")
        task = super().task(run, name, attempt)
        step, work = run.chain.steps[task.step], task.work
        if not isinstance(work, Command):
            work = MeasuredWork(
                step.traits.redirect_files(work, self._sandbox.to_read, self._sandbox.to_write)
            )
        elif work.venv:
            # A virtual environment does not survive being copied.
            work = work._replace(venv=str(self._sandbox.real.root / os.path.expanduser(work.venv)))
        if task.cwd:
            task = task._replace(cwd=self._sandbox.to_work_in(task.cwd))
        clones = {
            key: self.settings.connections[of]
            for key, text in step.env.items()
            if (of := cloned_connection(text))
        }
        env = {**self._env, **self._server_variables, **task.env, **clones}
        if step.chunk or (step.partition and step.partition.files and task.part is None):
            own = {key: os.environ[key] for key in self._server_variables if key in os.environ}
            env |= {key: value for key, value in own.items() if key not in task.env}
        task = self.active[AttemptKey(run.record.id, name)] = task._replace(work=work, env=env)
        return task

    def wait_query(self, run: RunView, step: str, work: WaitQuery) -> Task:
        self._polled_at.setdefault(AttemptKey(run.record.id, step), deque(maxlen=2)).append(time.monotonic())
        task = super().wait_query(run, step, work)
        return task._replace(env={**self._env, **task.env})

    def has_answered_since(self, wait: AttemptKey, moment: float) -> bool:
        """Tell whether a poll that began after that moment is over, and has not ended the wait."""
        polls = self._polled_at.get(wait, deque())
        return len(polls) == 2 and polls[0] > moment


def _withheld_variables(plan: RehearsalPlan, real: SettingsFile) -> dict[str, str]:
    """Return a dummy value for each real secret that a step would inherit from our environment."""
    steps = (step for chain in chain_tree(plan.real) for step in chain.steps.values())
    texts = [*real.connections.values(), *real.channels.values(), real.broker or ""]
    texts += [text for step in (*steps, *real.programs.values()) for text in step.env.values()]
    return _withheld(texts)


def _withheld(texts: Iterable[str]) -> dict[str, str]:
    references = (found for text in texts for found in REFERENCE.finditer(text))
    return {found[2]: WITHHELD for found in references if found[2] and secrets.is_secret(found)}
