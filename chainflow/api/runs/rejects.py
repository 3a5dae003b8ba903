"""List and export the items that the chunk steps of a run have skipped."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy.exc import DBAPIError

from chainflow.api.context import Context
from chainflow.api.runs.lookup import find_run
from chainflow.api.serialize import Hidden
from chainflow.protocols.errors import BadInput, ChainflowError, listing
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.records import StepRecord
from chainflow.rules.step_names import StepNames
from chainflow.steps.chunk import reject_export as formats
from chainflow.steps.chunk.checkpoints.repository import Reject, checkpoint_engine, read_rejects
from chainflow.steps.chunk.errors import describe_error
from chainflow.steps.chunk.notes import CHECKPOINT_NOTE
from chainflow.store.queries import runs

_FORMATS = {".csv": formats.as_csv, ".jsonl": formats.as_json_lines}


class RejectedItem(NamedTuple):
    """Says where a skipped item came from, and at which stage and why it was skipped."""

    step: str
    part: str | None
    source: str
    line: int | None
    stage: str
    reason: str
    content: str
    reject: Hidden[Reject]


class RunRejects(NamedTuple):
    """Holds the items that one run has skipped."""

    run: int
    rejects: list[RejectedItem]


def list_rejects(context: Context, reference: str, step: str | None = None) -> RunRejects:
    """List what a run, or one of its steps, has skipped, including what the runs that it restarts had skipped."""
    with context.read() as tx:
        run_id = find_run(tx, reference).id
        records = runs.steps_of(tx, run_id)
    names = StepNames([record.name for record in records if record.part_of is None])
    if step is not None and names.find(step) is None:
        raise BadInput(f"in run {run_id}, {names.unknown_message(step)}")
    wanted = step and names.find(step)
    # A step's parts share one epoch, and one database of checkpoints.
    places = {
        (record.part_of or record.name, str(record.epoch), _checkpoint_connection(record)): None
        for record in records
        if CHECKPOINT_NOTE in (record.context or {}) and wanted in (None, record.part_of or record.name)
    }
    items = [item for place in places for item in _read_step_rejects(context, run_id, *place)]
    return RunRejects(run_id, items)


def export_rejects(items: Sequence[RejectedItem], file: Path) -> None:
    """Write the rejects to a new file, if there are any. An existing file may be mended, and is never replaced."""
    # As a path, a URL has lost one of its slashes.
    if is_url(str(file).replace(":/", "://", 1)):
        raise BadInput("rejects are exported to a file on this machine, to be mended there. Give a path.")
    if (encode := _FORMATS.get(file.suffix.lower())) is None:
        raise BadInput(f"cannot tell the format of '{file}'. End the name with {' or '.join(_FORMATS)}.")
    if len(steps := list(dict.fromkeys(item.step for item in items))) > 1:
        raise BadInput(
            f"an export holds the rejects of one step. After the run, name one of: {listing(steps)}."
        )
    if not items:
        return
    content = encode([item.reject for item in items])
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(content)
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}. Choose another name.") from None


def _checkpoint_connection(record: StepRecord) -> str | None:
    connection: str | None = (record.context or {})[CHECKPOINT_NOTE]["connection"]
    return connection


def _read_step_rejects(
    context: Context, run_id: int, step: str, epoch: str, connection: str | None
) -> Iterator[RejectedItem]:
    urls = context.workspace.settings.spec.connections if connection else {}
    try:
        database = checkpoint_engine(connection, urls, context.folder.root, context.folder.checkpoints)
        for part, reject in read_rejects(database, epoch, run_id):
            origin, stage, reason = reject
            yield RejectedItem(
                step, part or None, origin.source, origin.line, stage, reason, origin.content, reject
            )
    except DBAPIError as error:
        place = f"the connection '{connection}'" if connection else context.folder.checkpoints
        raise ChainflowError(
            f"the rejects of {step} are in {place}, which cannot be read: {describe_error(error)}"
        ) from None
