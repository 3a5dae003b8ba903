"""Start many commands at the same instant, each in a process of its own."""

import json
import multiprocessing
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from click.testing import CliRunner

from chainflow.cli import chainflow

# Loaded before the fork. Otherwise each process would spend a second on them, and few would meet at the store.
_SLOW_IMPORTS = (
    "api.runs.start",
    "analysis.encoding.solver",
    "analysis.verdict",
    "store.migrations",
    "cli.render.run",
    "cli.render.progress",
)


def start_together(project, commands):
    """Returns a process, whose output is one line of JSON for each command as it ends: its code and what it said."""
    command = [sys.executable, Path(__file__), json.dumps(commands)]
    return subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True)


def run_together(project, commands):
    with start_together(project, commands) as crowd:
        return [json.loads(line) for line in crowd.stdout]


def _one(arguments, everyone):
    everyone.wait()
    result = CliRunner().invoke(chainflow, arguments, catch_exceptions=False)
    sys.stdout.write(json.dumps([result.exit_code, result.output]) + "\n")


def _main(commands):
    for module in _SLOW_IMPORTS:
        import_module(f"chainflow.{module}")
    forking = multiprocessing.get_context("fork")
    everyone = forking.Barrier(len(commands))
    for arguments in commands:
        forking.Process(target=_one, args=(arguments, everyone)).start()


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]))
