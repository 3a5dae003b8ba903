"""Start, find and end the processes of steps."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

# Every process under a supervisor inherits this, so it can be found even after its parents were killed.
OWNER_VARIABLE = "CHAINFLOW_OWNER"

_SET_CHILD_SUBREAPER = 36
_RESET_SIGNALS = (
    signal.SIGPIPE,
    signal.SIGXFSZ,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGHUP,
)
_KILL_TIMEOUT_SECONDS = 10


def python_running(module: str) -> list[str]:
    """Return a command that calls `main` in one of our modules, with this process's import path."""
    setup = "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; del sys.argv[1:]"
    # Imports make no garbage, and what they made need not be scanned again, not even at exit.
    start = f"{setup}; from {module} import main; gc.freeze(); gc.enable(); main()"
    return [sys.executable, "-c", start, *map(os.path.abspath, sys.path)]


def spawn(program: str, arguments: Sequence[str], env: Mapping[str, str], output: int) -> int:
    """Start a process in a group of its own, which prints to `output` and has nothing on its input."""
    actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    actions += [(os.POSIX_SPAWN_DUP2, output, stream) for stream in (1, 2)]
    return os.posix_spawnp(
        program, list(arguments), env, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS
    )


def adopt_orphans() -> None:
    """Keep a process that daemonises as our descendant. Only Linux can; elsewhere only its group can find it."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap(exits: dict[int, int]) -> bool:
    """Collect the exit codes of children that have ended. Return whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            exits[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def kill_descendants() -> None:
    import psutil

    _kill_all(lambda: psutil.Process().children(recursive=True))


def mark_of(pid: int) -> str:
    """Return the mark that a process carries, or nothing if it has none or is not ours to look at."""
    import psutil

    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get(OWNER_VARIABLE, "")
    return ""


def kill_owned_by(owner: str, session: int | None = None) -> None:
    """End whatever is left under a driver or a supervisor that died without cleaning up."""
    import psutil

    # A process may have cleared its environment, but it is still in its supervisor's session.
    sessions = {session}

    def is_owned(process: "Process") -> bool:
        with suppress(OSError):
            its_session = os.getsid(process.pid)
            if not mark_of(process.pid).startswith(owner):
                return its_session in sessions
            # A service such as atd may have been handed the mark, and the rest of its session is not ours.
            if its_session == process.pid or not _is_running(its_session):
                sessions.add(its_session)
            return True
        return False

    _kill_all(lambda: filter(is_owned, psutil.process_iter()))


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    give_up = time.monotonic() + seconds
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.002)


def _is_running(pid: int) -> bool:
    import psutil

    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _kill_all(find: Callable[[], Iterable["Process"]]) -> None:
    """Kill what `find` returns until none is left, since a process may fork between being found and being killed."""
    import psutil

    def kill(process: "Process") -> bool:
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                return True
        return False

    wait_until(lambda: sum(map(kill, find())) == 0, _KILL_TIMEOUT_SECONDS)
