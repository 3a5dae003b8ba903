"""A throwaway workspace, and the command line pointed at it."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from textwrap import dedent

import psutil
from click.testing import CliRunner

from chainflow.cli import chainflow
from chainflow.workspace.folder import Folder

# A step's script that reports its process id, then waits until the file `go` appears.
GATE = "echo $$ > $CHAINFLOW_STEP.pid; until [ -e go ]; do sleep 0.02; done"


def eventually(probe, seconds=30):
    """The first true value that `probe` gives. For what other processes do in their own time."""
    give_up = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if value := probe():
            return value
        assert time.monotonic() < give_up, "gave up waiting"
        # A costly probe leaves most of the processor to what it waits for.
        time.sleep(min(max(0.02, 2 * (time.thread_time() - began)), 0.2))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def states(report):
    return {step["step"]: step["state"] for step in report["steps"]}


def step(report, name):
    return next(step for step in report["steps"] if step["step"] == name)


class Project:
    def __init__(self, root):
        self.root = root
        self.folder = Folder(root)
        self._processes = []

    def write(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def read(self, name):
        file = self.root / name
        return file.read_text(encoding="utf-8") if file.exists() else ""

    def chain(self, text, name="c"):
        return self.write(f"chains/{name}.yaml", text)

    def one_step(self, step, head=""):
        """A chain `c` that ends with the code of its only step, `s`."""
        rules = "rules: ['TRUE -> START s', 's COMPLETED -> END s.ERROR_CODE']"
        return self.chain(f"{dedent(head)}\nsteps:\n  s: {json.dumps(step)}\n{rules}\n")

    def cli(self, *arguments, code=0):
        """A command in this process. Its steps are real processes all the same."""
        result = CliRunner().invoke(chainflow, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--format", "json", code=code).stdout)

    def spawn(self, *arguments, program=("-m", "chainflow"), **options):
        """A command in a process of its own."""
        process = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.root}
            | options,
        )
        self._processes.append(process)
        return process

    def pid_of(self, step):
        """Waits until a step that runs GATE has begun."""
        return int(eventually(lambda: self.read(f"{step}.pid").strip()))

    def sql(self, query, database=".chainflow/state.db"):
        with closing(sqlite3.connect(self.root / database, timeout=30)) as connection, connection:
            return connection.execute(query).fetchall()

    def end_processes(self):
        for process in self._processes:
            with process:
                process.kill()
