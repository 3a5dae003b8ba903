"""The one loop that drives runs, for a command in the foreground, a backfill, a rehearsal and the scheduler."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from chainflow.engine.runtime.driver import Driver
from chainflow.engine.runtime.tick import TickAction
from chainflow.protocols.environment import user_name, utc_now


class Workload(Protocol):
    """Decides which runs a driver gets, and what a signal does to them."""

    @property
    def has_work(self) -> bool: ...

    def advance(self) -> None:
        """Do what is due, by one or more ticks of the driver."""

    def wait_for_work(self) -> None:
        """Sleep until something may be due, or until `wake` is called."""

    def wake(self) -> None: ...

    def hurry(self) -> None:
        """Cut short a wait for the store, since a second signal has come."""

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        """React to the latest of the requests to end this process."""


def drive(workload: Workload) -> list[signal.Signals]:
    """Carry a workload on until it has no work left. Return the signals that came meanwhile."""
    with signals_caught(workload.wake, workload.hurry) as received:
        handled = 0
        workload.advance()
        while workload.has_work:
            workload.wait_for_work()
            if len(received) > handled:
                handled = len(received)
                workload.on_signal(received[:handled])
            else:
                workload.advance()
    return received


class Foreground:
    """The runs that somebody waits for at a terminal. The first signal stops their steps; a second kills them."""

    def __init__(self, driver: Driver, *first_actions: TickAction) -> None:
        self._driver = driver
        self._first_actions = first_actions

    @property
    def has_work(self) -> bool:
        return self._driver.is_busy

    def advance(self) -> None:
        if actions := self._first_actions:
            self._first_actions = ()
            self._driver.first_tick(utc_now(), *actions)
        else:
            self._tick()

    def wait_for_work(self) -> None:
        self._driver.wait(utc_now(), at_most=1)

    def wake(self) -> None:
        self._driver.wake()

    def hurry(self) -> None:
        self._driver.hurry()

    def on_signal(self, received: Sequence[signal.Signals]) -> None:
        self._tick(partial(self._driver.stop_all, user_name(), describe_signal(received[0])))
        if len(received) > 1:
            self._driver.kill_all()

    def _tick(self, *actions: TickAction) -> None:
        self._driver.tick(utc_now(), *actions)


def describe_signal(number: signal.Signals) -> str:
    return "Ctrl-C" if number is signal.SIGINT else number.name


@contextmanager
def signals_caught(
    wake: Callable[[], None], hurry: Callable[[], None] | None = None
) -> Iterator[list[signal.Signals]]:
    """Collect the requests to end this process, instead of dying of them. Each but the first calls `hurry` too."""
    received: list[signal.Signals] = []

    def collect(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        wake()
        if hurry and len(received) > 1:
            hurry()

    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # It is ignored under nohup.
        wanted.append(signal.SIGHUP)
    may_catch = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, collect) for number in wanted if may_catch}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
