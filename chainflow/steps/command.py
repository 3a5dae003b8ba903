"""Find the program of a `run` or `shell` step, and interpret how it exits."""

import errno
import os
import signal
from collections.abc import Mapping
from typing import NamedTuple

from chainflow.protocols.attempts import Outcome
from chainflow.protocols.states import CANNOT_EXECUTE, NOT_FOUND, SIGNALLED, StepStatus


class Command(NamedTuple):
    """This is work that the supervisor starts as a program of its own."""

    arguments: tuple[str, ...]
    # The codes that mean success, each with its exit status.
    exit_codes: Mapping[int, str] = {}

    def program(self, env: Mapping[str, str]) -> str:
        """Return the program to start. Raises FileNotFoundError if it is not on the step's own PATH."""
        name = self.arguments[0]
        if "PATH" not in env or os.sep in name:
            return name  # Spawning searches our own PATH, and faster than we could.
        import shutil

        if not (found := shutil.which(name, path=env["PATH"])):
            raise FileNotFoundError(errno.ENOENT, "not on the PATH")
        return found

    def failed_to_start(self, error: OSError | ValueError) -> Outcome:
        name = self.arguments[0]
        code, reason = CANNOT_EXECUTE, f"{getattr(error, 'strerror', error)}."
        if isinstance(error, FileNotFoundError):
            code, reason = NOT_FOUND, _why_not_found(name)
        elif isinstance(error, PermissionError) and os.path.isfile(name):
            reason = f"it is not executable. Try: chmod +x '{name}'"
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


def _why_not_found(name: str) -> str:
    if os.sep not in name:
        return "it is not on the PATH." + (
            f" For the file in the workspace, write ./{name}" if os.path.isfile(name) else ""
        )
    if os.path.isfile(name):
        return "its first line names an interpreter that does not exist, or ends with a Windows line break."
    return "there is no such file. Paths start from the workspace."
