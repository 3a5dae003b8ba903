"""Drive runs in this process until none is left, stopping them on Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from chainflow.engine.runtime.driver import Driver, utc_now
from chainflow.engine.runtime.ownership import user_name


@contextmanager
def signals_caught(wake: Callable[[], None]) -> Iterator[list[signal.Signals]]:
    """Collect the requests to end this process, instead of dying of them."""
    received: list[signal.Signals] = []

    def note(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        wake()

    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # It is ignored under nohup.
        wanted.append(signal.SIGHUP)
    may_catch = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in wanted if may_catch}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def drive(driver: Driver, received: list[signal.Signals]) -> None:
    """The first signal stops the steps; a second one kills them."""
    handled = 0
    while driver.is_busy:
        if len(received) > handled:
            cause = "Ctrl-C" if received[0] is signal.SIGINT else received[0].name
            driver.tick(utc_now(), partial(driver.stop_all, user_name(), cause))
            if (handled := len(received)) > 1:
                driver.kill_all()
        else:
            driver.wait(utc_now(), at_most=1)
            driver.tick(utc_now())
