"""Find and kill the processes that steps have left behind, when their driver died together with their supervisor.

Every process of a step carries its driver's mark in its environment. The mark itself says whose it is, so it does
not matter what has become of the run, or of the driver's record.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import psutil

from chainflow.engine.runtime.machine import this_machine
from chainflow.executors import processes

if TYPE_CHECKING:
    from chainflow.store.database import Store

logger = logging.getLogger("chainflow.leftovers")

SWEEP_SECONDS = 30


def owner_mark(owner_id: str, store_identity: str) -> str:
    """Return the mark for the steps of this process, which is the driver or the worker with that id."""
    return f"{owner_id}/{_scope(store_identity)}/{os.getpid()}"


@contextmanager
def sweeping(store: "Store") -> Iterator[None]:
    """Sweep at once and then now and again, on a thread of its own, until the block ends."""
    scope, has_ended = _scope(store.identity), threading.Event()

    def keep_sweeping() -> None:
        while not has_ended.is_set():
            _sweep(scope)
            has_ended.wait(SWEEP_SECONDS)

    threading.Thread(target=keep_sweeping, name="sweep", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def _sweep(scope: str) -> None:
    for pid in psutil.pids():
        match processes.mark_of(pid).split("/"):
            case [owner_id, its_scope, owner_pid, _, ""] if its_scope == scope and owner_pid.isdecimal():
                if _has_outlived(pid, int(owner_pid)):
                    logger.warning("killing the steps that were left behind when process %s died", owner_pid)
                    processes.kill_owned_by(f"{owner_id}/")


def _has_outlived(pid: int, owner_pid: int) -> bool:
    with suppress(psutil.Error):
        marked = psutil.Process(pid)
        try:
            owner = psutil.Process(owner_pid)
            # A process that is younger than the step only has the owner's number.
            return owner.status() == psutil.STATUS_ZOMBIE or owner.create_time() > marked.create_time()
        except psutil.NoSuchProcess:
            return True
    return False


def _scope(store_identity: str) -> str:
    """Name the store together with the machine, or the container, within which a process id means something."""
    return hashlib.sha256(os.fsencode(f"{store_identity} {this_machine()}")).hexdigest()[:16]
