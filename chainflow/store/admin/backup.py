"""Copy a SQLite store while it is in use."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from chainflow.protocols.errors import BadInput, StoreError
from chainflow.store.database import Store


def back_up(store: Store, target: Path) -> None:
    """Copy a snapshot of the store to a new file, which gets its name only once it is complete."""
    already_exists = BadInput(f"{target} already exists, and a backup overwrites nothing. Name a new file.")
    if os.path.lexists(target):
        raise already_exists
    if not target.parent.is_dir():
        raise BadInput(f"there is no folder {target.parent}. Make it, or name another.")
    try:
        with tempfile.TemporaryDirectory(prefix=".chainflow-backup-", dir=target.parent) as scratch:
            draft = Path(scratch, "state.db")
            _copy(store, draft)
            shutil.copymode(str(store.file), draft)
            target.touch(exist_ok=False)
            draft.replace(target)
    except FileExistsError:
        raise already_exists from None
    except (OSError, sqlite3.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise StoreError(
            f"cannot write the backup {target}: {reason}. Check that there is room, and that you may write there."
        ) from None


def _copy(store: Store, file: Path) -> None:
    with store.autocommit() as connection, closing(sqlite3.connect(file)) as copy:
        source = connection.connection.driver_connection
        assert isinstance(source, sqlite3.Connection)
        copy.execute("PRAGMA fullfsync = ON")
        # In one step, which reads one snapshot and holds up no writer. In several, each write would restart it.
        source.backup(copy, pages=-1)
