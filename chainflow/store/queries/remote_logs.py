"""Store the logs of attempts that run on workers, since the machines need not share a disk."""

import io
import os
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import IntegrityError

from chainflow.store.database import Store
from chainflow.store.schema.workers import log_pieces

PIECE_BYTES = 2**18

_OF_LOG = log_pieces.c.log == bindparam("name")
_LAST_FIRST = log_pieces.c.start.desc()
_SIZE = select(log_pieces.c.start + func.length(log_pieces.c.content)).where(_OF_LOG).order_by(_LAST_FIRST)
_HOLDING = select(log_pieces.c.start).where(_OF_LOG, log_pieces.c.start <= bindparam("offset"))
# A log that grew slowly has many small pieces, so one read takes several.
_FROM = (
    select(log_pieces.c.start, log_pieces.c.content)
    .where(
        _OF_LOG,
        log_pieces.c.start >= _HOLDING.order_by(_LAST_FIRST).limit(1).correlate(None).scalar_subquery(),
        log_pieces.c.start < bindparam("end"),
    )
    .order_by(log_pieces.c.start)
)


def put(db: Connection, run_id: int, log: str, start: int, content: bytes) -> None:
    """Store a piece of a log, replacing any with the same start. If the run has been purged, do nothing."""
    piece = insert(log_pieces).values(run_id=run_id, log=log, start=start, content=content)
    with suppress(IntegrityError):
        db.execute(
            piece.on_conflict_do_update(constraint="pk_log_pieces", set_={"content": piece.excluded.content})
        )


class StoredLog(io.RawIOBase):
    """A stored log reads like a file, which grows while its attempt runs."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        self._offset = 0

    def size(self) -> int:
        with self._store.autocommit() as db:
            return db.scalar(_SIZE.limit(1), {"name": self._name}) or 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = self.size() if whence == os.SEEK_END else self._offset if whence == os.SEEK_CUR else 0
        self._offset = origin + offset
        return self._offset

    def readinto(self, buffer: Any) -> int:
        span = {"name": self._name, "offset": self._offset, "end": self._offset + len(buffer)}
        with self._store.autocommit() as db:
            pieces = db.execute(_FROM, span).all()
        found = b"".join(content[max(0, self._offset - start) :] for start, content in pieces)[: len(buffer)]
        buffer[: len(found)] = found
        self._offset += len(found)
        return len(found)
