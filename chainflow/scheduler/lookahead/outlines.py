"""Define what a plan needs from the definitions and the history, as plain values, and keep them between plans.

Reading a chain and fitting its history take far longer than planning it, and seldom give anything new.
"""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from chainflow.needs.instances import InstanceRef
from chainflow.planning.expected import OverlapPolicy
from chainflow.planning.network import Network
from chainflow.workspace.folder import Stamp
from chainflow.workspace.folder import stamp as file_stamp

_T = TypeVar("_T")
# Entries that the last plan did not use are dropped once there are this many for each that it did.
_MOST_UNUSED = 2
_SECONDS_BETWEEN_SAVES = 60


class JobOutline(NamedTuple):
    fired_by: Literal["schedule", "needs", "job", "outside"]
    overlap: OverlapPolicy
    # The job that it follows, in lower case.
    leader: str | None


class ChainOutline(NamedTuple):
    digest: str
    is_enabled: bool
    is_serial: bool
    has_needs: bool
    date_param: str | None
    further_params: tuple[str, ...]
    # The chains that it needs for the same date, in lower case.
    same_date_needs: tuple[str, ...]
    jobs: dict[str, JobOutline]


class FiringOutline(NamedTuple):
    """This is a start of a chain that is expected. It has no job if only a person, a file or an event can make it."""

    chain: str
    job: str | None
    planned: float | None
    zone: str
    instance: InstanceRef | None
    params: Mapping[str, str] = {}
    deadlines: Mapping[str, float] = {}
    # Why it will be refused.
    problem: str | None = None


class NeedOutline(NamedTuple):
    needed: InstanceRef
    timeout: float | None = None
    # A chain's earliest instance does not have this one.
    is_own_previous: bool = False
    problem: str | None = None


@dataclass
class Outlines:
    """Holds outlines, each by a text that names all that it depends on besides the release and the `stamp`."""

    release: int
    stamp: str
    chains: dict[str, ChainOutline | None] = field(default_factory=dict)
    times: dict[str, list[float]] = field(default_factory=dict)
    firings: dict[str, list[FiringOutline]] = field(default_factory=dict)
    needs: dict[str, list[NeedOutline]] = field(default_factory=dict)
    # These do not depend on the stamp, so that an edit does not have every history read again.
    networks: dict[str, Network] = field(default_factory=dict)


_FORMAT = TypeAdapter(Outlines)
_TABLES = [each.name for each in fields(Outlines)[2:]]


@lru_cache(maxsize=1)
def _read(file: Path, _stamp: Stamp) -> Outlines | None:
    # It is only a cache, so whatever is wrong with the file, everything is simply worked out again.
    with suppress(OSError, ValidationError):
        return _FORMAT.validate_json(file.read_bytes())
    return None


class OutlineCache:
    """Remembers outlines for as long as the stamp of the definitions stays the same."""

    def __init__(self, stamp: str, file: Path) -> None:
        # The time of this file stands for the release, since checkouts can share a version number.
        self.outlines, self._file = Outlines(Path(__file__).stat().st_mtime_ns, stamp), file
        self._used: set[str] = set()
        self._has_grown = False
        self._saved_at = -math.inf
        if (saved := _read(file, file_stamp(file))) and saved.release == self.outlines.release:
            # Copied, since a server's threads share what was read.
            for table in _TABLES if saved.stamp == stamp else ["networks"]:
                getattr(self.outlines, table).update(getattr(saved, table))

    def get(self, table: dict[str, _T], key: str, work_out: Callable[[], _T]) -> _T:
        self._used.add(key)
        if key not in table:
            table[key], self._has_grown = work_out(), True
        return table[key]

    def keep(self) -> None:
        """Drop what is no longer used, and save the rest. Call this after a plan of the whole workspace."""
        tables = [getattr(self.outlines, name) for name in _TABLES]
        if sum(map(len, tables)) > (1 + _MOST_UNUSED) * len(self._used):
            for table in tables:
                for key in table.keys() - self._used:
                    del table[key]
        self._used = set()
        if self._has_grown and time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._has_grown, self._saved_at = False, time.monotonic()
            draft = self._file.with_suffix(f".{os.getpid()}.{id(self)}")
            with suppress(OSError, ValueError):
                try:
                    draft.write_bytes(_FORMAT.dump_json(self.outlines))
                    draft.replace(self._file)
                finally:
                    draft.unlink(missing_ok=True)
