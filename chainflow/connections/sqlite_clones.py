"""Copy a SQLite database that may be in use, and leave it as it was."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

SIDE_FILES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"


def is_database(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(_HEADER)) == _HEADER


def is_side_file(file: Path) -> bool:
    return file.name.endswith(SIDE_FILES) and is_database(file.parent / file.name.rpartition("-")[0])


def clone(source: Path, target: Path, on_locked: Callable[[], None]) -> None:
    """Copy one snapshot, including what is committed in the write-ahead log. Raises sqlite3.Error.

    While a writer keeps it locked, `on_locked` is called twice a second, and may raise to give up.
    """
    # The last connection that may write folds a log into the database; one that may not leaves a new log behind.
    has_log = any(Path(f"{source}{end}").exists() for end in SIDE_FILES)
    uri = f"{source.as_uri()}?mode={'ro' if has_log else 'rw'}"

    def on_step(status: int, *_: int) -> None:
        if status != sqlite3.SQLITE_DONE:
            on_locked()

    with (
        closing(sqlite3.connect(uri, uri=True, timeout=0.5)) as real,
        closing(sqlite3.connect(target)) as copy,
    ):
        real.backup(copy, progress=on_step, sleep=0)
