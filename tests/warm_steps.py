"""Start steps' supervisors from a fork server that has the libraries loaded.

The steps still run in processes of their own, but most of a short step's time would otherwise go on imports. Tests that
are marked `cold_steps`, and every other process, start supervisors as the product does.
"""

import gc
import multiprocessing
import os
import socket
import sys
from types import SimpleNamespace

import pytest

from chainflow.definitions.chunk_kinds import READERS, WRITERS
from chainflow.executors import supervisor, supervisor_handle

_FORK_SERVER = multiprocessing.get_context("forkserver")
_PRELOADED = [
    "pytest",
    "chainflow.executors.supervisor_handle",
    "chainflow.executors.supervisor",
    "chainflow.steps.chunk.runner",
    *(
        f"chainflow.steps.chunk.{kind.factory.partition(':')[0]}"
        for kind in (*READERS.values(), *WRITERS.values())
    ),
    "chainflow.steps.sql.statements",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.mysql",
    "psycopg",
    "pymysql",
]


def _supervise(channel, cwd, env):
    os.setsid()
    os.dup2(channel.fileno(), 0)
    channel.close()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    gc.freeze()
    supervisor.main()


class _WarmSupervisor:
    """Stands in for the Popen that the executor makes."""

    def __init__(self, _command, *, stdin, cwd, env, **_):
        with socket.socket(fileno=os.dup(stdin)) as channel:
            self._process = _FORK_SERVER.Process(target=_supervise, args=(channel, cwd, env))
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode


@pytest.fixture(autouse=True)
def warm_steps(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("cold_steps"):
            keep_steps_warm(patch)
        yield


def keep_steps_warm(monkeypatch):
    _FORK_SERVER.set_forkserver_preload(_PRELOADED)
    monkeypatch.setattr(supervisor_handle, "subprocess", SimpleNamespace(Popen=_WarmSupervisor, DEVNULL=None))
