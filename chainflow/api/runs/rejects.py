"""List and export the items that the chunk steps of a run have skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy.exc import DBAPIError

from chainflow.api.context import find_run, open_store
from chainflow.protocols.errors import BadInput, ChainflowError, listing
from chainflow.protocols.records import StepRecord
from chainflow.rules.step_names import StepNames
from chainflow.steps.chunk import reject_export as formats
from chainflow.steps.chunk.checkpoints.repository import Reject, checkpoint_engine, read_rejects
from chainflow.steps.chunk.errors import describe_error
from chainflow.steps.chunk.notes import CHECKPOINT_NOTE
from chainflow.store.queries import runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

_FORMATS = {".csv": formats.as_csv, ".jsonl": formats.as_json_lines}


@dataclass(frozen=True)
class RejectedItem:
    step: str
    part: str | None
    reject: Reject

    def as_json(self) -> dict[str, Any]:
        origin, stage, why = self.reject
        place = {"step": self.step, "part": self.part, "source": origin.source, "line": origin.line}
        return place | {"stage": stage, "reason": why, "content": origin.content}


def list_rejects(folder: Folder, reference: str, step: str | None = None) -> tuple[int, list[RejectedItem]]:
    """The run's number, and what it has skipped. That includes what the runs that it resumed had skipped."""
    with open_store(folder) as store, store.read() as tx:
        run_id = find_run(tx, reference).id
        records = runs.steps_of(tx, run_id)
    names = StepNames([record.name for record in records if record.part_of is None])
    if step is not None and names.find(step) is None:
        raise BadInput(f"in run {run_id}, {names.unknown_message(step)}")
    wanted = step and names.find(step)
    # A step's parts share one epoch, and one ledger.
    ledgers = {
        (record.part_of or record.name, str(record.epoch), _ledger_of(record)): None
        for record in records
        if CHECKPOINT_NOTE in (record.context or {}) and wanted in (None, record.part_of or record.name)
    }
    return run_id, [skipped for ledger in ledgers for skipped in _read_ledger(folder, run_id, *ledger)]


def export_rejects(found: Sequence[RejectedItem], file: Path) -> None:
    """Write the rejects to a new file, if there are any. An existing file may be mended, and is never replaced."""
    if (written := _FORMATS.get(file.suffix.lower())) is None:
        raise BadInput(f"cannot tell the format of '{file}'. End the name with {' or '.join(_FORMATS)}.")
    if len(steps := list(dict.fromkeys(skipped.step for skipped in found))) > 1:
        raise BadInput(
            f"an export holds the rejects of one step. After the run, name one of: {listing(steps)}."
        )
    if not found:
        return
    content = written([skipped.reject for skipped in found])
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(content)
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}. Choose another name.") from None


def _ledger_of(record: StepRecord) -> str | None:
    connection: str | None = (record.context or {})[CHECKPOINT_NOTE]["connection"]
    return connection


def _read_ledger(
    folder: Folder, run_id: int, step: str, epoch: str, connection: str | None
) -> Iterator[RejectedItem]:
    urls = Workspace(folder).settings.spec.connections if connection else {}
    try:
        for part, reject in read_rejects(checkpoint_engine(connection, urls, folder.root), epoch, run_id):
            yield RejectedItem(step, part or None, reject)
    except DBAPIError as error:
        place = f"the connection '{connection}'" if connection else ".chainflow/chunks.db"
        raise ChainflowError(
            f"the rejects of {step} are in {place}, which cannot be read: {describe_error(error)}"
        ) from None
