"""Store checkpoints and rejects: in the writer's connection if it has one, and otherwise in the workspace."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, event, func, select

from chainflow.connections.databases import engine_for
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.text import displayable
from chainflow.steps.chunk.checkpoints import tables
from chainflow.steps.chunk.checkpoints.fingerprint import Fingerprint
from chainflow.steps.chunk.checkpoints.session import ChunkSession
from chainflow.steps.chunk.items import ItemOrigin
from chainflow.steps.task import Task

_ROWS_AT_ONCE, _SPOOLED_BYTES = 500, 2**20
_ROW = "WHERE epoch = ? AND part = ?"
_INSERT = "INSERT INTO chainflow_checkpoints VALUES (?, ?, ?, ?, ?, 0, NULL, ?)"
_TAKE_OVER = f"UPDATE chainflow_checkpoints SET token = ? {_ROW}"
_LOCK = f"UPDATE chainflow_checkpoints SET token = token {_ROW}"
_SELECT = f"SELECT token, state FROM chainflow_checkpoints {_ROW}"
_UPDATE = """
    UPDATE chainflow_checkpoints SET token = ?, skipped = ?, state = ?, saved_at = ?
    WHERE epoch = ? AND part = ? AND token = ?"""
_SKIPPED = "SELECT sum(skipped) FROM chainflow_checkpoints WHERE epoch = ?"
_STATES = "SELECT state FROM chainflow_checkpoints WHERE epoch = ? AND state IS NOT NULL"


@dataclass(frozen=True)
class Checkpoint:
    """The state of a step or part after its last committed chunk. It is stored as JSON under these names."""

    # The kinds of reader and writer that the positions belong to.
    route: str
    input: Any = None
    output: Any = None
    assumed_mark: str | None = None
    read: int = 0
    write: int = 0
    filter: int = 0
    skip: int = 0
    is_final: bool = False
    # None in a checkpoint of the first release.
    work: Fingerprint | None = None
    # By column, what control totals have added up.
    sums: Mapping[str, Sequence[Any]] | None = None

    @property
    def counters(self) -> dict[str, int]:
        return {"read": self.read, "write": self.write, "filter": self.filter, "skip": self.skip}


class Reject(NamedTuple):
    """An item that was skipped, with the stage that failed (read, process or write) and the reason."""

    origin: ItemOrigin
    stage: str
    reason: str


class CheckpointRepository:
    """Stores one checkpoint. Each write is conditional on a token, so only the latest attempt can advance it."""

    def __init__(self, session: ChunkSession, task: Task, part: str) -> None:
        self.session = session
        self._task = task
        self._row = (task.epoch, tables.part_key(part, session.engine.dialect.name))
        self._token = self._next_token = ""
        self._is_advancing_rows = False
        self.may_have_committed_rows = False

    def create_tables(self) -> None:
        self.session.lock("tables")
        for table in (tables.checkpoints, tables.rejects):
            self.session.create_if_missing(table)
        self.session.commit()

    def has_row(self) -> bool:
        return self.session.execute(_SELECT, *self._row).fetchone() is not None

    def take_over(self) -> Checkpoint | None:
        """Fence off any earlier attempt, and return the checkpoint that it had committed."""
        self._next_token = uuid.uuid4().hex
        self.session.lock(" ".join(self._row))
        if not self.session.execute(_TAKE_OVER, self._next_token, *self._row).rowcount:
            owner = _storable(self._task.chain), self._task.step
            self.session.execute(_INSERT, *self._row, *owner, self._next_token, _now())
        _, state = self.session.execute(_SELECT, *self._row).fetchone()
        self.commit()
        return Checkpoint(**json.loads(state)) if state else None

    def reset(self) -> None:
        """Forget the checkpoint that was taken over, and its rejects."""
        self._update(0, None)
        self.session.execute(f"DELETE FROM chainflow_rejects {_ROW}", *self._row)
        self.commit()

    def advance(self, checkpoint: Checkpoint, rejects: Sequence[Reject]) -> None:
        """Write the checkpoint and its new rejects. The row stays locked until `commit`."""
        self._update(checkpoint.skip, json.dumps(vars(checkpoint)))
        self._is_advancing_rows = checkpoint.write > 0
        for number, (origin, stage, reason) in enumerate(rejects, checkpoint.skip - len(rejects) + 1):
            texts = (_storable(reason), _storable(origin.source), origin.line, _storable(origin.content))
            self.session.execute(
                "INSERT INTO chainflow_rejects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(*self._row, number, self._task.run_id, stage, *texts),
                origin.layout and json.dumps(origin.layout),
            )

    def skipped_in_all_parts(self) -> int:
        """Count the skips of all parts, under a lock that keeps two parts from both taking the last one."""
        self.session.lock(self._task.epoch)
        return int(self.session.execute(_SKIPPED, self._task.epoch).fetchone()[0])

    def of_all_parts(self) -> list[Checkpoint]:
        states = self.session.execute(_STATES, self._task.epoch).fetchall()
        return [Checkpoint(**json.loads(state)) for (state,) in states]

    def commit(self) -> None:
        self.may_have_committed_rows |= self._is_advancing_rows
        self.session.commit()
        self._token = self._next_token

    def recover_commit(self) -> Checkpoint | None:
        """Return the new checkpoint if the last commit went through although its connection was lost."""
        # The lock waits for a commit that the server is still working on.
        self.session.execute(_LOCK, *self._row)
        token, state = self.session.execute(_SELECT, *self._row).fetchone() or ("", "")
        self.session.rollback()
        if token == self._token or token != self._next_token:
            return None
        self._token = token
        return Checkpoint(**json.loads(state))

    def _update(self, skipped: int, state: str | None) -> None:
        self._next_token = uuid.uuid4().hex
        values = (self._next_token, skipped, state, _now())
        if self.session.execute(_UPDATE, *values, *self._row, self._token).rowcount != 1:
            raise StepFailed(
                "another attempt has taken over this step's checkpoint, so this one writes no more."
            )


def checkpoint_engine(connection: str | None, urls: Mapping[str, str], root: Path, file: str) -> Engine:
    """Open the connection or, with none, the workspace's own file of checkpoints."""
    if connection:
        engine = engine_for(connection, urls, root)
        if engine.dialect.driver == "pymysql":
            # A narrower character set in the URL would turn what it lacks into question marks.
            event.listen(engine, "connect", lambda driver, _: driver.set_character_set("utf8mb4"))
        return engine
    engine = engine_for("", {"": f"sqlite:///{file}"}, root)
    # On macOS a plain sync stops at the disk's cache.
    event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA fullfsync = ON"))
    return engine


def count_rejects(connection: Connection, epoch: str, last_run: int, part: str | None = None) -> int:
    query = select(func.count()).where(*_of_step(connection, epoch, last_run, part))
    return connection.execute(query).scalar_one()


def read_rejects(
    engine: Engine,
    epoch: str,
    last_run: int,
    part: str | None = None,
    offset: int = 0,
    limit: int | None = None,
) -> Iterator[tuple[str, Reject]]:
    """Yield each reject with the name of its part.

    They go by way of a temporary file, so that memory does not limit them, and a slow caller holds up no load.
    """
    column = tables.rejects.c
    query = select(*column["part", "stage", "reason", "source", "line", "content", "layout"])
    query = query.order_by(column.part, column.line, column.number).offset(offset or None).limit(limit)
    with SpooledTemporaryFile(_SPOOLED_BYTES) as spool:
        with engine.connect() as connection:
            query = query.where(*_of_step(connection, epoch, last_run, part))
            for rows in connection.execution_options(yield_per=_ROWS_AT_ONCE).execute(query).partitions():
                spool.write(json.dumps(list(map(tuple, rows))).encode() + b"\n")
        spool.seek(0)
        for key, stage, reason, source, line, content, layout in chain.from_iterable(map(json.loads, spool)):
            origin = ItemOrigin(source or "", line, content or "", layout and json.loads(layout))
            yield tables.part_name(key, engine.dialect.name), Reject(origin, stage, reason or "")


def _of_step(
    connection: Connection, epoch: str, last_run: int, part: str | None
) -> list[ColumnElement[bool]]:
    column = tables.rejects.c
    of_part = [] if part is None else [column.part == tables.part_key(part, connection.dialect.name)]
    return [column.epoch == epoch, column.run <= last_run, *of_part]


def _now() -> str:
    return datetime.now(UTC).isoformat(" ", "seconds")


def _storable(value: str) -> str:
    """PostgreSQL holds no NUL, and neither database half of a surrogate pair."""
    return displayable(value.replace("\0", "\ufffd"))
