"""Keep what a server has worked out from a workspace's files, for as long as none of them changes."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from chainflow.workspace.folder import Folder, Stamp
from chainflow.workspace.reading_cache import ReadingCache

# Up to this many files are checked for each request, which takes about half a millisecond.
FEW_FILES = 100
# More are checked this often in the background, until nobody has asked for `IDLE_SECONDS`.
POLL_SECONDS, IDLE_SECONDS = 1.0, 60.0
# A request checks them itself rather than rely on a check that is older than this.
MAX_AGE_SECONDS = 2.0

_T = TypeVar("_T")


class FolderCache:
    """Holds values that are derived from one version of the files. Threads share it, and must not change them."""

    def __init__(self, folder: Folder, readings: ReadingCache) -> None:
        self.folder = folder
        # These outlast the version, since each is checked against its own file.
        self.readings = readings
        # Taken first, so that an edit during any reading ends this version.
        self.fingerprint = folder.fingerprint()
        self._chain_count = len(folder.chain_patterns.find(folder.root))
        self._stamps: dict[str, Stamp] = {}
        self._values: dict[Hashable, Any] = {}

    @property
    def file_count(self) -> int:
        return self._chain_count + len(self._stamps)

    def get(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        if key not in self._values:
            self._values.setdefault(key, compute())
        value: _T = self._values[key]
        return value

    def watch(self, labels: Iterable[str]) -> dict[str, Stamp]:
        """Return the stamps of more files, such as those with SQL. A change to one now ends this version too."""
        found = self.folder.stamps(labels)
        return {label: self._stamps.setdefault(label, stamp) for label, stamp in found.items()}

    def is_current(self) -> bool:
        stamps = self._stamps.copy()
        return self.folder.fingerprint() == self.fingerprint and self.folder.stamps(stamps) == stamps


class FolderWatcher:
    """Hands out the folder with the cache of its files' current version."""

    def __init__(self, folder: Folder, clock: Callable[[], float] = time.monotonic) -> None:
        self._folder, self._clock = folder, clock
        self._cache: FolderCache | None = None
        self._checked_at = self._asked_at = clock()
        self._checking, self._polling = threading.Lock(), threading.Lock()

    def current(self) -> Folder:
        """Return the folder as it is now or, if it has many files, as it was at most `MAX_AGE_SECONDS` ago."""
        self._asked_at = now = self._clock()
        checked_at, cache = self._checked_at, self._cache
        if cache is None or cache.file_count <= FEW_FILES or now - checked_at > MAX_AGE_SECONDS:
            cache = self._check()
        if cache.file_count > FEW_FILES and self._polling.acquire(blocking=False):
            threading.Thread(target=self._poll, name="folder-watcher", daemon=True).start()
        return replace(self._folder, cache=cache)

    def _check(self) -> FolderCache:
        with self._checking:
            began, cache = self._clock(), self._cache
            if not (cache and cache.is_current()):
                cache = self._cache = FolderCache(self._folder, cache.readings if cache else ReadingCache())
            self._checked_at = began
            return cache

    def _poll(self) -> None:
        try:
            # After an error the last check grows old, so a request repeats it and reports the error.
            with suppress(OSError):
                while self._clock() - self._asked_at < IDLE_SECONDS:
                    time.sleep(POLL_SECONDS)
                    self._check()
        finally:
            self._polling.release()
