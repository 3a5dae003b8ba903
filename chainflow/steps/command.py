"""Find the program of a `run` or `shell` step, and interpret how it exits."""

import errno
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.states import CANNOT_EXECUTE, NOT_FOUND, SIGNALLED, StepStatus


class Command(NamedTuple):
    """This is work that the supervisor starts as a program of its own."""

    arguments: tuple[str, ...]
    # The codes that mean success, each with its exit status.
    exit_codes: Mapping[int, str] = {}
    venv: str | None = None

    def activation(self, root: Path, search_path: str) -> dict[str, str]:
        """Return the variables that activate the virtual environment. Raises StepFailed if there is none."""
        if self.venv is None:
            return {}
        folder = root / os.path.expanduser(self.venv)
        if not (self.venv and os.path.isdir(folder / "bin")):
            message = f"there is no virtual environment '{self.venv}'. Paths start from the workspace."
            raise StepFailed(message, NOT_FOUND)
        return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{search_path}"}

    def program(self, env: Mapping[str, str]) -> str:
        """Return the program to start. Raises FileNotFoundError if it is not on the step's own PATH."""
        name = self.arguments[0]
        if "PATH" not in env or os.sep in name:
            return name  # Spawning searches our own PATH, and faster than we could.
        import shutil

        if not (found := shutil.which(name, path=env["PATH"])):
            raise FileNotFoundError(errno.ENOENT, "not on the PATH")
        return found

    def failed_to_start(self, error: OSError | ValueError, cwd: str | None = None) -> Outcome:
        name = self.arguments[0]
        code, reason = CANNOT_EXECUTE, f"{getattr(error, 'strerror', error)}."
        if isinstance(error, FileNotFoundError):
            code, reason = NOT_FOUND, _why_not_found(name, f"'{cwd}'" if cwd else "the workspace")
        elif isinstance(error, PermissionError) and os.path.isfile(name):
            path = os.path.normpath(os.path.join(cwd, name)) if cwd else name
            reason = f"it is not executable. Try: chmod +x '{path}'"
        elif isinstance(error, OSError) and error.errno == errno.ENOEXEC:
            reason = "it is not a program. A script needs a first line like #!/bin/sh"
        return Outcome(StepStatus.failed(code), f"cannot run '{name}': {reason}")

    def outcome(self, returncode: int) -> Outcome:
        if returncode == 0 or returncode in self.exit_codes:
            return Outcome(StepStatus.succeeded(self.exit_codes.get(returncode)))
        return failed_exit(returncode)


def failed_exit(returncode: int) -> Outcome:
    if returncode >= 0:
        return Outcome(StepStatus.failed(returncode), f"exited with code {returncode}")
    return Outcome(
        StepStatus.failed(SIGNALLED - returncode),
        f"ended by signal {-returncode} ({signal.strsignal(-returncode)})",
    )


def _why_not_found(name: str, folder: str) -> str:
    if os.sep not in name:
        return "it is not on the PATH." + (
            f" For the file in {folder}, write ./{name}" if os.path.isfile(name) else ""
        )
    if os.path.isfile(name):
        return "its first line names an interpreter that does not exist, or ends with a Windows line break."
    return f"there is no such file. Paths start from {folder}."
