"""List, page and export the items that the chunk steps of a run have skipped, those of nested chains included."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from chainflow.api.context import Context
from chainflow.api.numbered_pages import PagePosition, locate_page
from chainflow.api.runs.lookup import find_run
from chainflow.api.runs.reject_sources import RejectSource, find_sources
from chainflow.api.serialize import Hidden
from chainflow.protocols.errors import BadInput, ChainflowError, listing
from chainflow.protocols.file_urls import is_url
from chainflow.steps.chunk import reject_export
from chainflow.steps.chunk.checkpoints.repository import (
    Reject,
    checkpoint_engine,
    count_rejects,
    read_rejects,
)
from chainflow.steps.chunk.errors import describe_error

if TYPE_CHECKING:
    from chainflow.protocols.records import RunRecord

REJECTS_PER_PAGE = 50
_FORMATS = {".csv": reject_export.csv_pieces, ".jsonl": reject_export.json_lines_pieces}


class RejectedItem(NamedTuple):
    """Says where a skipped item came from, and at which stage and why it was skipped."""

    # For a step of a nested chain, its path, like `outer.inner`.
    step: str
    part: str | None
    source: str
    line: int | None
    stage: str
    reason: str
    content: str
    reject: Hidden[Reject]


class StepRejects(NamedTuple):
    """Counts the rejects of one step, in all its parts. They can be exported together."""

    step: str
    rejects: int
    # To export them to.
    file_name: str


class RunRejects(NamedTuple):
    """Holds the items that one run has skipped."""

    run: int
    rejects: list[RejectedItem]
    steps: Hidden[list[StepRejects]]


class RejectPage(NamedTuple):
    """Holds some of the rejects of a run or a step, and counts them all."""

    run: "RunRecord"
    rows: list[RejectedItem]
    position: PagePosition
    steps: list[StepRejects]
    # Why they cannot be read. The counts are then those that the steps have reported.
    problem: str | None = None


class RejectFile(NamedTuple):
    """Holds a file that is made while it is read. Its name has only ASCII letters, digits, dots and dashes."""

    name: str
    pieces: Iterator[bytes]


def list_rejects(context: Context, reference: str, step: str | None = None) -> RunRejects:
    """List what a run, or one of its steps, has skipped, including what the runs that it restarts had skipped."""
    run, sources = _find(context, reference, step)
    found = _count(context, sources)
    return RunRejects(run.id, list(found.items()), found.steps)


def page_rejects(context: Context, reference: str, step: str | None, page: int, size: int) -> RejectPage:
    run, sources = _find(context, reference, step)
    return _count(context, sources).page(run, page, size)


def sample_rejects(context: Context, run_id: int, step: str | None = None) -> RejectPage:
    """Read the first page for the page of a run or a step. No database is asked unless a step has reported skips."""
    run, sources = _find(context, str(run_id), step)
    sources = [source for source in sources if source.skipped]
    try:
        return _count(context, sources).page(run, 1, REJECTS_PER_PAGE)
    except ChainflowError as error:
        reported = _Counted(context, [(source, source.skipped) for source in sources])
        return RejectPage(
            run, [], locate_page(reported.total, 1, REJECTS_PER_PAGE), reported.steps, str(error)
        )


def export_rejects(context: Context, reference: str, step: str | None, file: Path) -> RunRejects:
    """Write one step's rejects to a new file, if it has any. An existing file may be mended, and is never replaced."""
    # As a path, a URL has lost one of its slashes.
    if is_url(str(file).replace(":/", "://", 1)):
        raise BadInput("rejects are exported to a file on this machine, to be mended there. Give a path.")
    if (encode := _FORMATS.get(file.suffix.lower())) is None:
        raise BadInput(f"cannot tell the format of '{file}'. End the name with {' or '.join(_FORMATS)}.")
    found = list_rejects(context, reference, step)
    _check_one_step(found.steps, "After the run, name one of")
    if found.rejects:
        content = b"".join(encode(lambda: (item.reject for item in found.rejects)))
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as stream:
                stream.write(content)
        except OSError as error:
            raise BadInput(f"cannot write {file}: {error.strerror}. Choose another name.") from None
    return found


def download_export(context: Context, reference: str, step: str | None, suffix: str) -> RejectFile:
    """Make the file that `export_rejects` would write."""
    run, sources = _find(context, reference, step)
    found = _count(context, sources)
    _check_one_step(found.steps, "Give as 'step' one of")
    name = _file_name(run.id, step or "", "export") + suffix
    return RejectFile(name, _FORMATS[suffix](lambda: (item.reject for item in found.items())))


def download_table(context: Context, reference: str, step: str | None) -> RejectFile:
    """Make a CSV file with a row for each reject of any number of steps, to read in a spreadsheet."""
    run, sources = _find(context, reference, step)
    rows = (item[:-1] for item in _count(context, sources).items())
    pieces = reject_export.table_pieces(RejectedItem._fields[:-1], rows)
    return RejectFile(_file_name(run.id, step or "") + ".csv", pieces)


@dataclass(frozen=True)
class _Counted:
    """Holds sources with the number of rejects in each, and reads those."""

    context: Context
    counts: list[tuple[RejectSource, int]]

    @property
    def total(self) -> int:
        return sum(count for _, count in self.counts)

    @property
    def steps(self) -> list[StepRejects]:
        by_step: Counter[str] = Counter()
        for source, count in self.counts:
            by_step[source.path.plain] += count
        names = ["rejects-" + re.sub(r"[^\w.]+", "-", step)[:60] for step in by_step]
        if len({name.casefold() for name in names}) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
        return [
            StepRejects(step, count, f"{name if len(names) > 1 else 'rejects'}.csv")
            for (step, count), name in zip(by_step.items(), names, strict=True)
        ]

    def items(self) -> Iterator[RejectedItem]:
        for source, count in self.counts:
            yield from _read(self.context, source, 0, count)

    def page(self, run: "RunRecord", number: int, size: int) -> RejectPage:
        position = locate_page(self.total, number, size)
        rows: list[RejectedItem] = []
        to_pass = position.first - 1
        for source, count in self.counts:
            if to_pass < count and len(rows) < size:
                rows += _read(self.context, source, to_pass, size - len(rows))
            to_pass = max(0, to_pass - count)
        return RejectPage(run, rows, position, self.steps)


def _find(context: Context, reference: str, step: str | None) -> tuple["RunRecord", list[RejectSource]]:
    with context.read() as tx:
        run = find_run(tx, context, reference)
        return run, find_sources(tx, context.permissions, run, step)


def _count(context: Context, sources: Iterable[RejectSource]) -> _Counted:
    """Count the rejects, and leave out the sources that have none."""
    counts = []
    for _, group in groupby(sources, key=lambda source: source.connection):
        together = list(group)
        with _database(context, together[0]) as engine, engine.connect() as connection:
            counts += [(s, count_rejects(connection, s.epoch, s.last_run, s.only_part)) for s in together]
    return _Counted(context, [(source, count) for source, count in counts if count])


def _read(context: Context, source: RejectSource, offset: int, limit: int) -> Iterator[RejectedItem]:
    with _database(context, source) as engine:
        for part, reject in read_rejects(
            engine, source.epoch, source.last_run, source.only_part, offset, limit
        ):
            (origin, stage, reason), label = reject, source.labels.get(part, part) or None
            yield RejectedItem(
                source.path.full, label, origin.source, origin.line, stage, reason, origin.content, reject
            )


@contextmanager
def _database(context: Context, source: RejectSource) -> Iterator[Engine]:
    folder, connection = context.folder, source.connection
    urls = context.workspace.settings.spec.connections if connection else {}
    try:
        yield checkpoint_engine(connection, urls, folder.root, folder.checkpoints)
    except DBAPIError as error:
        place = f"the connection '{connection}'" if connection else folder.checkpoints
        raise ChainflowError(
            f"the rejects of {source.path.full} are in {place}, which cannot be read: {describe_error(error)}"
        ) from None


def _check_one_step(steps: Sequence[StepRejects], advice: str) -> None:
    if len(steps) > 1:
        raise BadInput(
            f"an export holds the rejects of one step. {advice}: {listing([s.step for s in steps])}."
        )


def _file_name(*words: object) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", " ".join(map(str, ["rejects", *words])))[:100].rstrip("-")
