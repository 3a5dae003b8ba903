"""Read the logs of a run's attempts, in chunks so that their size does not matter."""

import codecs
import io
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.state import live_drivers, shown_state
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import AttemptRecord
from chainflow.protocols.states import COMPLETED, RunState
from chainflow.rules.step_names import StepNames
from chainflow.store.database import Store
from chainflow.store.queries import remote_attempts, runs
from chainflow.workspace.folder import Folder

FOLLOW_SECONDS = 0.2
_BLOCK = 2**16


class LogChunk(NamedTuple):
    """Holds a stretch of one attempt's log."""

    attempt: AttemptRecord
    text: str


@dataclass
class _Cursor:
    offset: int
    decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )


def read_logs(
    context: Context,
    reference: str,
    step: str | None = None,
    *,
    tail: int | None = None,
    follow: bool = False,
) -> Iterator[LogChunk]:
    """Yield the logs, each beginning with an empty chunk. `follow` goes on until the step or the run is over."""
    cursors: dict[tuple[str, int], _Cursor] = {}
    finished: set[tuple[str, int]] = set()
    with context.open_store() as store:
        with store.read() as tx:
            run_id = find_run(tx, context, reference).id
            name = step and _declared_name(
                step, [record.name for record in runs.steps_of(tx, run_id)], run_id
            )
        while True:
            with store.read() as tx:
                attempts = [a for a in runs.attempts_of(tx, run_id) if name is None or _belongs_to(a, name)]
                over = _is_over(tx, context, run_id, name)
            for attempt in attempts:
                if (key := (attempt.step_name, attempt.number)) not in finished and attempt.log:
                    with _open_or_empty(store, context.folder, attempt.log) as stream:
                        if key not in cursors:
                            cursors[key] = _Cursor(0 if tail is None else _start_of_last_lines(stream, tail))
                            yield LogChunk(attempt, "")
                        yield from (LogChunk(attempt, text) for text in _read_from(stream, cursors[key]))
                    finished.update([key] if attempt.ended_at else [])
            if over or not follow:
                return
            time.sleep(FOLLOW_SECONDS)


def open_log(store: Store, folder: Folder, name: str) -> BinaryIO:
    """Open a log in the store if a worker wrote it, and else in the workspace. Raises FileNotFoundError."""
    if store.is_shared:
        from chainflow.store.queries.remote_logs import StoredLog

        if (stored := StoredLog(store, name)).size():
            return io.BufferedReader(stored, _BLOCK)
    return (folder.logs / name).open("rb")


def log_tail(context: Context, name: str | None, count: int) -> list[str]:
    """Return the last lines of a log, or none if it cannot be read."""
    if not name:
        return []
    with (
        suppress(OSError),
        context.unopened_store() as store,
        open_log(store, context.folder, name) as stream,
    ):
        start = max(_start_of_last_lines(stream, count), stream.seek(0, os.SEEK_END) - _BLOCK)
        return "".join(_read_from(stream, _Cursor(start))).splitlines()[-count:]
    return []


def _open_or_empty(store: Store, folder: Folder, name: str) -> BinaryIO:
    # An attempt is recorded a moment before its log appears.
    with suppress(FileNotFoundError):
        return open_log(store, folder, name)
    return io.BytesIO()


def _belongs_to(attempt: AttemptRecord, step: str) -> bool:
    return attempt.step_name == step or attempt.step_name.startswith(f"{step}[")


def _is_over(tx: Connection, context: Context, run_id: int, step: str | None) -> bool:
    run = find_run(tx, context, run_id)
    if run.state not in (RunState.QUEUED, RunState.RUNNING):
        return True
    dead = shown_state(run, live_drivers(tx, utc_now())) == "DEAD"
    # Attempts on workers go on without their driver.
    is_quiet = dead and not remote_attempts.of_run(tx, run_id)
    return is_quiet or bool(step and runs.state_of(tx, run_id, step) in COMPLETED)


def _declared_name(step: str, steps: list[str], run_id: int) -> str:
    names = StepNames(steps)
    if (declared := names.find(step)) is None:
        raise BadInput(f"in run {run_id}, {names.unknown_message(step)}")
    return declared


def _read_from(stream: BinaryIO, cursor: _Cursor) -> Iterator[str]:
    stream.seek(cursor.offset)
    while block := stream.read(_BLOCK):
        cursor.offset += len(block)
        yield cursor.decoder.decode(block)


def _start_of_last_lines(stream: BinaryIO, count: int) -> int:
    size = stream.seek(0, os.SEEK_END)
    end = size - 1  # The last byte ends the last line, whatever it is.
    while count and end > 0:
        start = stream.seek(max(0, end - _BLOCK))
        block = stream.read(end - start)
        if (breaks := block.count(b"\n")) >= count:
            return start + len(block.rsplit(b"\n", count)[0]) + 1
        count, end = count - breaks, start
    return 0 if count else size
