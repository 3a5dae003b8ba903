"""Copy a SQLite store, and the workspace's file of checkpoints, while they are in use."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from chainflow.protocols.errors import BadInput, StoreError
from chainflow.store.database import Store


def back_up(store: Store, target: Path, checkpoints: Path) -> Path | None:
    """Copy snapshots of the store and of the checkpoints to new files, which are named only once both are complete.

    Return the copy of the checkpoints, if there are any.
    """
    beside = target.with_name(f"{target.name}.chunks")
    # A stray one would be restored with this backup, even if this has none.
    for file in filter(os.path.lexists, (target, beside)):
        raise _already_exists(file)
    if not target.parent.is_dir():
        raise BadInput(f"there is no folder {target.parent}. Make it, or name another.")
    try:
        with tempfile.TemporaryDirectory(prefix=".chainflow-backup-", dir=target.parent) as scratch:
            originals = {target: Path(str(store.file))}
            with store.autocommit() as connection:
                _copy(connection.connection.driver_connection, Path(scratch, target.name))
            _drop_sessions(Path(scratch, target.name))
            # These come second: a step resumes from a checkpoint that is newer than the store, but needs one.
            if checkpoints.is_file():
                originals[beside] = checkpoints
                with closing(sqlite3.connect(checkpoints)) as source:
                    _copy(source, Path(scratch, beside.name))
            for copy, original in reversed(originals.items()):
                shutil.copymode(original, draft := Path(scratch, copy.name))
                copy.touch(exist_ok=False)
                draft.replace(copy)
            return beside if beside in originals else None
    except FileExistsError as error:
        raise _already_exists(error.filename) from None
    except (OSError, sqlite3.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise StoreError(
            f"cannot write the backup {target}: {reason}. Check that there is room, and that you may write there."
        ) from None


def _already_exists(file: Path) -> BadInput:
    return BadInput(f"{file} already exists, and a backup overwrites nothing. Name a new file.")


def _drop_sessions(file: Path) -> None:
    """Keep a restore from reviving the cookie of a person who has signed out since. An old store has no such table."""
    with closing(sqlite3.connect(file)) as copy, copy:
        if copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'web_sessions'").fetchall():
            copy.execute("DELETE FROM web_sessions WHERE person IS NOT NULL")


def _copy(source: object, file: Path) -> None:
    assert isinstance(source, sqlite3.Connection)
    with closing(sqlite3.connect(file)) as copy:
        copy.execute("PRAGMA fullfsync = ON")
        # In one step, which reads one snapshot. In several, each write would restart it.
        source.backup(copy, pages=-1)
