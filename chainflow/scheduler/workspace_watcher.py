"""Notice edited files and read them, off the thread that fires: a proof can take seconds."""

import logging
import threading
import time
from collections.abc import Callable

from chainflow.protocols.errors import ChainflowError, InvalidDefinition
from chainflow.scheduler.workspace_snapshot import WorkspaceSnapshot, read_snapshot, save_last_good_settings
from chainflow.store.database import Store
from chainflow.workspace.fingerprint import fingerprint_now
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.scheduler")

POLL_SECONDS = 0.7
# Files must stay the same for this long, so that a save or a checkout is not read half done.
SETTLE_SECONDS = 0.2
# The share of a core that polling may take. With thousands of files, it polls less often.
CPU_SHARE = 0.005
# A proof that ran out of time is tried again after this long, and then after twice as long each time.
PROVE_AGAIN_SECONDS = 60


class WorkspaceWatcher:
    """A watcher keeps the latest snapshot of the workspace, and reads a new one when the files change."""

    def __init__(self, store: Store, folder: Folder) -> None:
        self._store, self._folder = store, folder
        self._latest = self._read(None)
        self._fingerprint = self._latest.fingerprint
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def latest(self) -> WorkspaceSnapshot:
        """Return the latest snapshot, which is the same object until something has changed."""
        if self._thread is None and self._fingerprint_now() != self._fingerprint:
            self._reread()
        return self._latest

    def watch_in_background(self, wake: Callable[[], None]) -> None:
        self._thread = threading.Thread(
            target=self._watch, args=(wake,), name="workspace-watcher", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self, wake: Callable[[], None]) -> None:
        pause, previous = POLL_SECONDS, self._fingerprint
        edited_at, prove_again_after = time.monotonic(), PROVE_AGAIN_SECONDS
        while not self._closed.wait(pause):
            try:
                began, seen = time.thread_time(), self._fingerprint_now()
                pause = max(POLL_SECONDS, (time.thread_time() - began) / CPU_SHARE)
                if seen != previous:
                    pause, previous = SETTLE_SECONDS, seen
                elif seen != self._fingerprint:
                    edited_at, prove_again_after = time.monotonic(), PROVE_AGAIN_SECONDS
                    self._reread()
                    wake()
                elif self._latest.has_undecided and time.monotonic() - edited_at >= prove_again_after:
                    prove_again_after *= 2
                    self._reread()
                    wake()
            except Exception as error:
                is_bug = not isinstance(error, ChainflowError | OSError)
                logger.error("cannot read the workspace, and will try again: %s", error, exc_info=is_bug)
                pause = 10 * POLL_SECONDS

    def _fingerprint_now(self) -> str:
        return fingerprint_now(self._folder, self._fingerprint)

    def _reread(self) -> None:
        fingerprint = self._fingerprint_now()
        try:
            self._latest = self._read(self._latest)
            fingerprint = self._latest.fingerprint
        except InvalidDefinition as error:
            logger.error("the settings cannot be read, so every definition stays as it was:\n%s", error)
        self._fingerprint = fingerprint

    def _read(self, earlier: WorkspaceSnapshot | None) -> WorkspaceSnapshot:
        snapshot = read_snapshot(self._store, self._folder, earlier)
        try:
            if not snapshot.settings_error:
                save_last_good_settings(snapshot)
        except OSError as error:
            logger.warning("cannot keep a copy of the settings to fall back on: %s", error)
        return snapshot
