"""Deliver the outbox. Each channel has a thread of its own, so a slow one holds up nothing else."""

import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import psutil
from sqlalchemy import Connection

from chainflow.definitions.fields import SETTINGS_FILE
from chainflow.notify.notice import Notice
from chainflow.protocols.clock_steps import ClockStepDetector
from chainflow.protocols.environment import latest_plausible, utc_now
from chainflow.protocols.errors import StoreError
from chainflow.store.database import Store
from chainflow.store.queries import outbox
from chainflow.store.queries.outbox import OutboxMessage
from chainflow.workspace.folder import Folder

LEASE = timedelta(seconds=90)
MAX_RETRY_DELAY = timedelta(minutes=5)
# The delay when some recipients have a message and the mail server has refused the others permanently.
DELAY_AFTER_REFUSAL = timedelta(days=1)
# How often to look for what other processes have left behind.
POLL_INTERVAL = timedelta(seconds=5)
# After this many failures in a row it is the channel that is at fault, and its other messages wait.
MAX_FAILURES = 3
# At exit, a retry is waited for only if it is due within this time.
_EXIT_RETRY_WINDOW = timedelta(seconds=2)

Clock = Callable[[], datetime]


def retry_delay(attempts: int) -> timedelta:
    return min(timedelta(seconds=4 ** min(attempts - 1, 10)), MAX_RETRY_DELAY)


def _stranded(tx: Connection, now: datetime) -> list[OutboxMessage]:
    """Return the messages that are due later than any delay allows, since a clock that was ahead has timed them."""
    latest = latest_plausible(now)
    return outbox.due_after(tx, latest + MAX_RETRY_DELAY, latest + DELAY_AFTER_REFUSAL)


def _has_died(sender: str) -> bool:
    """Return whether the sender was a process on this host that is gone. On other hosts, only the lease tells."""
    pid, _, host = sender.partition("@")
    return host == socket.gethostname() and not psutil.pid_exists(int(pid))


@dataclass
class _ChannelPass:
    """One thread's pass over one channel."""

    channel: str
    # No other pass begins before this: the end of the lease while it is busy, and of the backoff afterwards.
    closed_until: datetime
    busy: bool = True
    sending: OutboxMessage | None = None


@dataclass(frozen=True)
class _Failure:
    reason: str
    delay: timedelta
    # The recipients that have the message nevertheless.
    reached: Collection[str] = ()


class OutboxSender:
    """Claims the messages that are due, sends them, and schedules retries for those that fail."""

    def __init__(self, store: Store, folder: Folder, channels: Mapping[str, str]) -> None:
        self._store = store
        self._root = folder.root
        self._name = f"{os.getpid()}@{socket.gethostname()}"
        self._channels = channels
        # The channels whose URLs are new to this process, so that what failed before may work now.
        self._reconfigured: set[str] = set()
        self._passes: dict[str, _ChannelPass] = {}
        self._clock_steps = ClockStepDetector()
        self._woken = threading.Event()
        self._dispatcher: threading.Thread | None = None
        self._finishing = self._finished = False

    def deliver(self, now: datetime | None = None, only: Collection[str] | None = None) -> None:
        """Send what is due on all channels, or `only` on these, and wait for the results."""
        for thread in self._dispatch((lambda: now) if now else utc_now, only)[0]:
            thread.join()

    def retry_now(self, channels: Collection[str], now: datetime) -> bool:
        """Make due the messages that wait for a retry or for a dead process's lease. Return whether any did."""
        with self._store.write() as tx:
            outbox.release_claims(tx, [sender for sender in outbox.senders(tx) if _has_died(sender)])
            return outbox.retry_now(tx, channels, now) > 0

    def start(self) -> None:
        """Deliver in the background until `finish`."""
        self._reconfigured.update(self._channels)
        self._dispatcher = threading.Thread(target=self._dispatch_loop, name="outbox", daemon=True)
        self._dispatcher.start()

    def wake(self) -> None:
        """Look for due messages now. Call this after committing a transaction that queued one."""
        self._woken.set()

    def set_channels(self, channels: Mapping[str, str]) -> None:
        before, self._channels = self._channels, channels
        if changed := {name for name, url in channels.items() if before.get(name) != url}:
            self._reconfigured.update(changed)
            self.wake()

    def finish(self, seconds: float) -> list[OutboxMessage]:
        """Send what can be sent in that time, and stop. Return the messages that stay queued, each with its `why`."""
        began, give_up = utc_now(), time.monotonic() + seconds
        self._finishing = True
        self.wake()
        if self._dispatcher:
            self._dispatcher.join(seconds)
        while (left := give_up - time.monotonic()) > 0:
            self._woken.clear()
            busy = any(current.busy for current in self._passes.values())
            begun, pause = self._dispatch(utc_now)
            if not busy and not begun and pause > _EXIT_RETRY_WINDOW:
                break
            self._woken.wait(min(left, pause.total_seconds()))
        self._finished = True
        for message in filter(None, [current.sending for current in list(self._passes.values())]):
            with self._store.write() as tx:
                reason = "the channel had not answered when chainflow had to exit."
                outbox.reschedule(tx, message, reason, began)
        with self._store.read() as tx:
            # The others are in the hands of another process.
            return [each for each in outbox.undelivered(tx) if each.queued_at <= began and not each.sender]

    def _dispatch_loop(self) -> None:
        while not self._finishing:
            pause = POLL_INTERVAL
            with suppress(StoreError):  # The driver reports it, and the messages will keep.
                pause = self._dispatch(utc_now)[1]
            self._woken.wait(pause.total_seconds())
            self._woken.clear()

    def _dispatch(
        self, clock: Clock, only: Collection[str] | None = None
    ) -> tuple[list[threading.Thread], timedelta]:
        """Start a pass over each channel that has something due. Return the threads, and how soon to look again."""
        now, threads, pause = clock(), [], POLL_INTERVAL
        for channel, due_at in self._due_times(now).items():
            current = self._passes.get(channel)
            # A pause can end further off than a lease only if the clock has been set back since.
            if current and (current.busy or current.closed_until <= now + LEASE):
                due_at = max(due_at, current.closed_until)
            if due_at > now:
                pause = min(pause, due_at - now)
            elif only is None or channel in only:
                self._passes[channel] = _ChannelPass(channel, now + LEASE)
                threads.append(self._start_pass(self._passes[channel], clock))
        return threads, pause

    def _start_pass(self, current: _ChannelPass, clock: Clock) -> threading.Thread:
        thread = threading.Thread(
            target=self._run_pass, args=(current, clock), name=current.channel, daemon=True
        )
        thread.start()
        return thread

    def _due_times(self, now: datetime) -> dict[str, datetime]:
        if self._clock_steps.take_step() < timedelta():
            # Every delay would now be longer by the step, and a retry that comes early does no harm.
            self._reconfigured.update(self._channels)
            for current in self._passes.values():
                if not current.busy:
                    current.closed_until = now
        reconfigured = {self._reconfigured.pop() for _ in range(len(self._reconfigured))}
        with self._store.read() as tx:
            times = {backlog.channel: backlog.due_at for backlog in outbox.backlogs(tx)}
            stranded = _stranded(tx, now) if times else []
        if stranded:
            with self._store.write() as tx:
                outbox.make_due(tx, stranded, now)
            times |= {message.channel: now for message in stranded}
        if waiting := reconfigured & times.keys():
            self.retry_now(waiting, now)
        return times | dict.fromkeys(waiting, now)

    def _run_pass(self, current: _ChannelPass, clock: Clock) -> None:
        backoff = POLL_INTERVAL
        try:
            with suppress(StoreError):  # The lease runs out, and the message is sent again with its key.
                delivered, failures = self._drain(current, clock)
                # The channel works again, so its older messages need not sit out their delays.
                if delivered and not failures and self.retry_now([current.channel], clock()):
                    _, failures = self._drain(current, clock)
                backoff = POLL_INTERVAL if failures == MAX_FAILURES else timedelta()
        finally:
            current.closed_until, current.busy = clock() + backoff, False
            self.wake()

    def _drain(self, current: _ChannelPass, clock: Clock) -> tuple[int, int]:
        """Send a channel's due messages. Return the number delivered, and the number that failed since the last."""
        delivered = failures = 0
        while failures < MAX_FAILURES and not self._finished:
            current.closed_until = clock() + LEASE
            with self._store.write() as tx:
                message = outbox.claim(tx, current.channel, self._name, clock(), current.closed_until)
                current.sending = message
            if message is None:
                break
            failure = self._send(message)
            with self._store.write() as tx:
                if failure:
                    outbox.reschedule(tx, message, failure.reason, clock() + failure.delay, failure.reached)
                else:
                    outbox.mark_delivered(tx, message, clock())
            current.sending = None
            if not failure:
                delivered, failures = delivered + 1, 0
            elif not failure.reached:  # One bad recipient is no fault of the channel.
                failures += 1
        return delivered, failures

    def _send(self, message: OutboxMessage) -> _Failure | None:
        """Send one message. Return the failure if it did not reach every recipient."""
        delay = retry_delay(message.attempts)
        if (url := self._channels.get(message.channel)) is None:
            advice = "Declare it again, or drop the message."
            return _Failure(f"{SETTINGS_FILE} has no channel '{message.channel}'. {advice}", delay)
        from chainflow.notify import channel

        notice = Notice(message.title, message.body, message.level)
        try:
            channel.send(notice, message.key, url, self._root, message.reached)
        except channel.DeliveryFailed as error:
            is_permanent = error.is_refused and error.reached
            return _Failure(str(error), DELAY_AFTER_REFUSAL if is_permanent else delay, error.reached)
        return None
