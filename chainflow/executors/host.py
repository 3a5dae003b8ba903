"""A host is the process in which Python and SQL steps run. It serves the steps of one run, one after another."""

import gc
import io
import os
import signal
import socket
import sys
import threading
import traceback
from _signal import SIG_IGN as _IGNORE  # type: ignore[import-not-found]
from _signal import signal as _set_handler
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import FrameType, TracebackType
from typing import NamedTuple

from chainflow.connections.cancellation import MysqlSessionRef, open_connections
from chainflow.executors import processes
from chainflow.executors.codec import TaskDecoder, encode_outcome
from chainflow.executors.ipc import BlockingConnection, IpcConnection
from chainflow.executors.messages import PreloadHost
from chainflow.executors.reporter import Reporter
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.protocols.errors import ChainflowError, StepFailed
from chainflow.protocols.states import StepState, StepStatus
from chainflow.protocols.text import SHOW_ESCAPES
from chainflow.steps.command import Command
from chainflow.steps.context import StepContext
from chainflow.steps.supervision import Commits, Supervision, supervision
from chainflow.steps.task import Task
from chainflow.steps.values import storable

_OUR_CODE = str(Path(__file__).parents[1]) + os.sep
_CANCEL_AGAIN_SECONDS = 0.5
_REPORTER = Reporter()
_IF_CLOSED = suppress(OSError, ValueError, AttributeError)
# A supervisor notes these and lives on. A host must not inherit that.
CAUGHT_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Host(NamedTuple):
    """This is a supervisor's handle on its host."""

    pid: int
    connection: IpcConnection
    # None until a host that was forked ahead of time gets its first task.
    run_id: int | None


def fork_host(run_id: int | None, output: int, private: Collection[int]) -> Host | BlockingConnection:
    """Fork a host, and return in both processes. No user code has run in a supervisor, so the host starts clean.

    The host is returned its end of the connection. It has a process group of its own, prints to `output`, and has
    closed the descriptors in `private`.
    """
    ours, its = socket.socketpair()
    # A stop that comes at once must wait for the host's own handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, CAUGHT_SIGNALS)
    try:
        pid = os.fork()
        with suppress(OSError):
            os.setpgid(pid, pid)
        if not pid:
            _detach_from_supervisor(output, private)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, CAUGHT_SIGNALS)
    (its if pid else ours).close()
    return Host(pid, IpcConnection(ours), run_id) if pid else BlockingConnection(its)


def _detach_from_supervisor(output: int, private: Collection[int]) -> None:
    signal.set_wakeup_fd(-1)
    for number in CAUGHT_SIGNALS:
        signal.signal(number, signal.default_int_handler if number is signal.SIGINT else signal.SIG_DFL)
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((nothing, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    for fd in (nothing, output, *private):
        os.close(fd)


class _Interrupted(BaseException):
    """This is raised inside a step that is told to stop, so that its `finally` blocks run."""


class _HostSupervision(Supervision):
    """This connects one step to its supervisor, and decides how a stop reaches the step."""

    def __init__(self, supervisor: BlockingConnection, stop_grace: float) -> None:
        self.saw_stop = False
        self._stop_grace = stop_grace
        self._supervisor = supervisor
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._polls_for_stop = self._is_sending = self._defers_stop = self._may_cancel = False
        self._changes: Callable[[], ProgressUpdate | None] | None = None

    def tell(self, update: ProgressUpdate) -> None:
        with self._sending():
            self._supervisor.send(update)

    def watch(self, changes: Callable[[], ProgressUpdate | None]) -> None:
        if os.getpid() == self._pid:
            self._changes = changes
            _REPORTER.keep_calling(self._send_changes)

    def unwatch(self) -> None:
        """Make sure that no report follows the outcome, where it would count as the next step's."""
        if self._changes and os.getpid() == self._pid:
            with self._lock:
                self._changes = None

    def _send_changes(self) -> None:
        with self._lock:
            if self._changes and (update := self._changes()):
                self._supervisor.send(update)

    def ask(self, message: ProgressUpdate | OutputRequest) -> DriverReply:
        with self._sending():
            self._supervisor.send(message)
            reply: DriverReply = self._supervisor.recv()
        return reply

    def stop_requested(self) -> bool:
        self._polls_for_stop, self.saw_stop = True, self.told_to_stop
        return self.saw_stop

    def defer_stop(self) -> None:
        self._defers_stop = self._polls_for_stop = True

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        self._may_cancel = True
        try:
            yield
        finally:
            self._may_cancel = False

    def report(self, commits: Commits) -> None:
        with self._sending():
            self._supervisor.send(commits)
            self._supervisor.recv()

    def report_session(self, session: MysqlSessionRef) -> None:
        if os.getpid() == self._pid:
            with self._sending():
                self._supervisor.send(session)

    def on_stop(self, _: int, __: FrameType | None) -> None:
        self.told_to_stop = True
        if self._defers_stop:
            self._cancel()
        elif not self._polls_for_stop and not self._is_sending:
            self._interrupt()
        elif self._polls_for_stop and open_connections.may_outlive_a_kill:
            signal.signal(signal.SIGALRM, self._on_grace_ending)
            signal.setitimer(signal.ITIMER_REAL, max(self._stop_grace - 1, self._stop_grace / 2))

    def _on_grace_ending(self, *_: object) -> None:
        if not self._is_sending:
            self._interrupt()

    def _cancel(self, *_: object) -> None:
        """Cancel the step's queries, again and again, since a server ignores a request that comes before the query."""
        if self._may_cancel:
            open_connections.cancel_queries()
            signal.signal(signal.SIGALRM, self._cancel)
            signal.setitimer(signal.ITIMER_REAL, _CANCEL_AGAIN_SECONDS)

    def _interrupt(self) -> None:
        interruption = _Interrupted()
        open_connections.cancel_queries(interruption)
        raise interruption

    @contextmanager
    def _sending(self) -> Iterator[None]:
        """Hold back a stop until the message is through, since half of one would garble all that follow."""
        if os.getpid() != self._pid:
            raise StepFailed("the context works only in the step's own process, not in one that it forked.")
        with self._lock:
            told_before = self.told_to_stop
            self._is_sending = threading.current_thread() is threading.main_thread()
            try:
                yield
            finally:
                self._is_sending = False
        if self.told_to_stop and not told_before and not self._polls_for_stop:
            self._interrupt()


def serve_steps(supervisor: BlockingConnection, tasks: TaskDecoder) -> None:
    """Run each task that the supervisor sends, until it closes the connection."""
    processes.adopt_orphans()
    sys.stdout = sys.__stdout__ = _stream(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _stream(2)  # type: ignore[misc]
    # A process that a step forks must die of SIGTERM as usual.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    pid, environment, search_path = os.getpid(), _Environment(), list(sys.path)
    with suppress(EOFError, ConnectionError):
        while True:
            if isinstance(message := supervisor.recv(), PreloadHost):
                _preload(message.modules)
                continue
            task = tasks.decode(message)
            sys.path[:] = [str(task.root), str(task.chain_folder), *search_path]
            os.chdir(task.root)
            environment.set(task.env)
            outcome = _run_attempt(task, _HostSupervision(supervisor, task.stop_grace))
            can_print = _flush()
            if os.getpid() != pid:
                os._exit(min(outcome.status.error_code or 0, 255))
            left_something = not can_print or threading.active_count() > 1 or processes.reap({})
            supervisor.send((encode_outcome(outcome), left_something))


def _preload(modules: Iterable[str]) -> None:
    """Import the modules. One that fails to is left to the step, which then explains."""
    gc.disable()
    for name in modules:
        with suppress(Exception):
            import_module(name)
    gc.freeze()
    gc.enable()


def _stream(fd: int) -> io.TextIOWrapper:
    return open(fd, "w", buffering=1, encoding="utf-8", errors=SHOW_ESCAPES, closefd=False)


def _run_attempt(task: Task, supervised: _HostSupervision) -> Outcome:
    context = StepContext(task, supervised)
    supervision.set(supervised)
    open_connections.begin_step(supervised.report_session)
    outcome = _perform(task, context, supervised)
    supervised.unwatch()
    if supervised.saw_stop and outcome.status.state is StepState.SUCCEEDED:
        outcome = Outcome(StepStatus.stopped())
    elif context.exit_status:
        outcome = outcome._replace(status=outcome.status._replace(exit_status=context.exit_status))
    try:
        return outcome._replace(update=context._update())
    except StepFailed as refusal:
        return outcome if outcome.error else _failure(refusal)


def _perform(task: Task, context: StepContext, supervised: _HostSupervision) -> Outcome:
    assert not isinstance(task.work, Command)
    try:
        # `signal.signal` raises and catches an error for each handler that it replaces, a tenth of a short step.
        _set_handler(signal.SIGTERM, supervised.on_stop)
        try:
            task.enter_folder()
            output = task.work.perform(context)
        finally:
            _set_handler(signal.SIGTERM, _IGNORE)
            if supervised.told_to_stop:
                signal.setitimer(signal.ITIMER_REAL, 0)
        limit = task.output_limit
        return Outcome(
            StepStatus.succeeded(), output=storable(output, "the output", limit) if limit else output
        )
    except _Interrupted:
        return Outcome(StepStatus.failed(128 + signal.SIGTERM), "ended by signal 15 (Terminated)")
    except BaseException as error:
        return _failure(error)


def _failure(error: BaseException) -> Outcome:
    match error:
        case SystemExit(code=None | 0 | False):
            return Outcome(StepStatus.succeeded())
        case SystemExit(code=int(code)):
            return Outcome(StepStatus.failed(min(abs(code), 2**31 - 1)), f"exited with code {code}")
        case StepFailed() | ChainflowError() | SystemExit():
            print(error, file=_stream(2))
            return Outcome(StepStatus.failed(_error_code(error)), str(error))
    traceback.print_exception(type(error), error, _users_frames(error.__traceback__), file=_stream(2))
    return Outcome(StepStatus.failed(), f"{type(error).__name__}: {error}".removesuffix(": "))


def _error_code(error: BaseException) -> int:
    """Return a StepFailed's code as a plain number. A subclass may have an enum there, anything else, or nothing."""
    match error:
        case StepFailed(code=int(code)) if 0 < code < 2**31:
            return int(code)
    return 1


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames and (
        (file := frames.tb_frame.f_code.co_filename).startswith(_OUR_CODE) or "importlib" in file
    ):
        frames = frames.tb_next
    return frames


def _flush() -> bool:
    """Flush the standard streams. Return False if the step has closed one, which the next step would need."""
    for stream in (sys.stdout, sys.stderr):
        with _IF_CLOSED:
            stream.flush()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    try:
        return not (sys.stdout.closed or sys.stderr.closed)  # type: ignore[union-attr]
    except ValueError:
        return False


class _Environment:
    """This gives each step the host's environment with the step's own variables, by changing only what differs."""

    def __init__(self) -> None:
        # Undecoded, since decoding every variable would cost more than a short step does.
        self._current: dict[bytes, bytes] = os.environb._data  # type: ignore[attr-defined]
        self._original = self._as_left = dict(self._current)
        self._variables: Mapping[str, str] = {}

    def set(self, variables: Mapping[str, str]) -> None:
        if self._current != self._as_left or not self._variables.keys() <= variables.keys():
            self._restore()
        for name, value in variables.items():
            if self._variables.get(name) != value:
                os.environ[name] = value
        self._variables, self._as_left = variables, self._current.copy()

    def _restore(self) -> None:
        for name in self._current.keys() - self._original.keys():
            del os.environb[name]
        os.environb.update(self._original.items() - self._current.items())
        self._variables = {}
