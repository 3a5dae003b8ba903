"""A command reports through the file $CHAINFLOW_OUTPUT what a Python step reports through its context."""

import json
import math
import os
from contextlib import suppress
from typing import Any, NamedTuple

from chainflow.protocols.attempts import Outcome, ProgressUpdate
from chainflow.protocols.disk_space import is_nearly_full
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.formats import read_exit_status
from chainflow.protocols.states import StepStatus
from chainflow.steps.task import Task
from chainflow.steps.values import storable

# Far above the limit on what is stored, since a script may append to the same names again and again.
MAX_FILE_BYTES = 16 * 2**20
_SECTIONS = ("counters", "step_context", "run_context")


class CommandReport(NamedTuple):
    """This is what a command has written to its output file."""

    output: Any
    exit_status: str | None
    update: ProgressUpdate


def choose_path(task: Task) -> str:
    """Return where the command is to write: beside its log or, if there is no room, in a temporary file."""
    path = task.beside_log(".out")
    if not _has_room(os.path.dirname(path)):
        import tempfile

        for folder in filter(_has_room, (os.environ.get("TMPDIR") or "/tmp", "/dev/shm")):
            with (
                suppress(OSError),
                tempfile.NamedTemporaryFile(dir=folder, prefix="chainflow-", delete=False) as file,
            ):
                return file.name
    return path


def command_environment(path: str, task: Task) -> dict[str, str]:
    """Return the task's variables, with those that give a command its contexts and its output file."""
    return {
        **task.env,
        "CHAINFLOW_OUTPUT": path,
        "CHAINFLOW_STEP_CONTEXT": json.dumps(task.step_context),
        "CHAINFLOW_RUN_CONTEXT": json.dumps(task.run_context),
    }


def with_report(outcome: Outcome, path: str, task: Task) -> Outcome:
    """Return the outcome with what the command wrote to its output file added."""
    try:
        reported = read(path, task, finished=True)
    except StepFailed as failure:
        return outcome if outcome.error else Outcome(StepStatus.failed(), str(failure))
    if reported is None:
        return outcome
    status = outcome.status._replace(exit_status=reported.exit_status or outcome.status.exit_status)
    return Outcome(status, outcome.error, reported.output, reported.update)


def read(path: str, task: Task, *, finished: bool) -> CommandReport | None:
    """Parse the output file, or return None if the command wrote none. Raises StepFailed."""
    try:
        with open(path, "rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        # While the command lives, its last line may be half written.
        whole = content if finished else content[: content.rfind(b"\n") + 1]
        return _to_report(_parse(whole.decode("utf-8-sig", "surrogateescape")), task)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise StepFailed(f"cannot read $CHAINFLOW_OUTPUT: {error}") from None


def _has_room(folder: str) -> bool:
    return os.access(folder, os.W_OK) and not is_nearly_full(folder)


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    entries: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, value = line.removesuffix("\r").partition("=")
        section, _, key = name.strip().partition(".")
        if key and equals and section in _SECTIONS:
            entries[section] = {**entries.get(section, {}), key: value}
        elif equals:
            entries[name.strip()] = value
        elif line.strip():
            raise ValueError(f"line {number} has no '='. Write NAME=VALUE lines, or one JSON object.")
    return entries


def _to_report(entries: dict[str, Any], task: Task) -> CommandReport:
    counters, own, shared = (dict(entries.pop(section, {})) for section in _SECTIONS)
    exit_status, progress = entries.pop("exit_status", None), entries.pop("progress", None)
    storable({**task.run_context, **shared}, "the run context")
    update = ProgressUpdate(
        storable({name: int(count) for name, count in counters.items()}, "the counters"),
        None if progress is None else _progress(str(progress)),
        storable({**task.step_context, **own}, "the step context"),
        storable(shared, "the run context"),
    )
    output = entries["output"] if entries.keys() == {"output"} else entries or None
    return CommandReport(
        storable(output, "the output"), exit_status and read_exit_status(exit_status), update
    )


def _progress(text: str) -> tuple[float, float | None]:
    done, _, total = text.partition("/")
    if not math.isfinite(float(done) + float(total or 0)):
        raise ValueError(f"progress is written like 30/120, not '{text}'.")
    return float(done), float(total) if total else None
