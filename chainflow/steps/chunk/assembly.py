"""Put a chunk step together from its options, run it, and say what came of it."""

import gc
import hashlib
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.secrets import masker
from chainflow.steps.chunk import ChunkWork
from chainflow.steps.chunk.batch import CannotResume, Reader, Writer
from chainflow.steps.chunk.custom import CustomReader, CustomWriter, item_function, wants_context
from chainflow.steps.chunk.faults import Faults, is_from_a_database, reason
from chainflow.steps.chunk.ledger import Ledger, Owner, ledger_engine
from chainflow.steps.chunk.loop import Loop
from chainflow.steps.chunk.notes import ROW_NOTE, WORK_NOTE
from chainflow.steps.chunk.options import Source, Target
from chainflow.steps.chunk.read_files import CsvReader, JsonLinesReader
from chainflow.steps.chunk.read_sql import SqlReader, keeps_to_its_part
from chainflow.steps.chunk.resuming import note_writing, take_checkpoint, withdraw_note_if_unwritten
from chainflow.steps.chunk.retries import Retries, Stopped
from chainflow.steps.chunk.session import Session
from chainflow.steps.chunk.shaping import Shaper
from chainflow.steps.chunk.skips import Skips
from chainflow.steps.chunk.values import Notation
from chainflow.steps.chunk.write_files import CsvWriter, JsonLinesWriter
from chainflow.steps.chunk.write_table import TableWriter
from chainflow.steps.context import StepContext

WITH_SKIPS = "COMPLETED_WITH_SKIPS"
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def perform(work: ChunkWork, context: StepContext) -> dict[str, Any]:
    try:
        with suppress(Stopped), ExitStack() as cleanup:
            # By default, the collector would search every chunk's rows for cycles, several times over.
            cleanup.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
            _loop(work, context, cleanup).run()
    except CannotResume as error:
        raise StepFailed(f"{error} {_starting_over(work.target, context)}") from None
    except Exception as error:
        if is_from_a_database(error):
            raise StepFailed(f"the database says: {reason(error)}{_advice(error)}") from None
        raise
    counters = {name: context.counters[name] for name in ("read", "write", "filter", "skip")}
    print(", ".join(f"{name} {count:,}" for name, count in counters.items()))
    if counters["skip"]:
        print(f"To see what was skipped: chainflow rejects {context.run_id}")
        context.exit_status = context.exit_status or WITH_SKIPS
    return counters | ({"file": work.target.subject} if work.target.kind in ("csv", "jsonl") else {})


def _loop(work: ChunkWork, context: StepContext, cleanup: ExitStack) -> Loop:
    task, target = context._task, work.target
    if task.part is not None:
        _check_parts_differ(work, context.partition)
    faults, notation = Faults(work.tolerance), Notation(work.source.decimal, work.source.date_format)
    retries = Retries(work.tolerance, faults, context)
    process = item_function(work.process, context) if work.process else None
    session = Session(ledger_engine(target.connection, task.connections, task.root), target.connection or "")
    cleanup.callback(session.close)
    reader = _reader(work.source, context, notation, faults)
    cleanup.callback(reader.close)
    writer = retries.of(partial(_writer, target, context, session, notation))
    cleanup.callback(writer.close)
    if isinstance(reader, CsvReader):
        reader.target_columns = writer.column_names if isinstance(writer, TableWriter) else target.columns
    ledger = Ledger(
        session, Owner(task.epoch, _ledger_row(context) or "", task.chain, task.step, task.run_id)
    )
    checkpoint = retries.of(partial(take_checkpoint, work, context, ledger))
    if target.kind == "table":
        had_written = context.step_context[WORK_NOTE]["has_written"]
        cleanup.callback(withdraw_note_if_unwritten, context, ledger, had_written)
    return Loop(
        reader=reader,
        notation=notation,
        shaper=Shaper(work.source, notation),
        process=process,
        writer=writer,
        can_undo=target.kind != "python",
        ledger=ledger,
        checkpoint=checkpoint,
        before_writing=partial(note_writing, work, context),
        size=work.size,
        retries=retries,
        new_skips=partial(Skips, work.tolerance.skip_limit, faults, masker(task.secrets)),
        context=context,
    )


def _ledger_row(context: StepContext) -> str | None:
    """Return the name that a part's checkpoint is kept under, which stays when a new plan renumbers the part."""
    row: str | None = context.step_context.get(ROW_NOTE, context._task.part)
    return row


def _check_parts_differ(work: ChunkWork, partition: Any) -> None:
    """Only a table is shared for certain: a file must be named by its part, and users' code may do as it likes."""
    source, target = work.source, work.target
    if target.kind != "table" or target.is_per_part or source.is_per_part or source.kind == "python":
        return
    if source.kind in ("sql", "table") and keeps_to_its_part(source, partition):
        return
    if not (work.process and wants_context(work.process)):
        raise StepFailed(
            "every part would load all of the input, so each row would be written many times. Put {{ partition }} in"
            " the file's name, bind :partition in a query, or filter by context.partition in process(item, context)."
        )


def _reader(source: Source, context: StepContext, notation: Notation, faults: Faults) -> Reader:
    match source.kind:
        case "csv":
            return CsvReader(source, context._task.root, notation)
        case "jsonl":
            return JsonLinesReader(source, context._task.root)
        case "python":
            return CustomReader(
                source.subject, context, lambda e: faults.has_a_culprit(e) and not faults.may_pass(e)
            )
    params = {"planned": context.planned, **context.params}
    return SqlReader(source, context.connection(str(source.connection)), params, context.partition)


def _writer(target: Target, context: StepContext, session: Session, notation: Notation) -> Writer:
    task = context._task
    if target.kind == "table":
        return TableWriter(target, session, notation)
    if target.kind == "python":
        return CustomWriter(target.subject, context)
    if task.part is not None and not target.is_per_part:
        raise StepFailed(
            f"every part would write {target.subject}. Put {{{{ partition }}}} in the file's name."
        )
    draft_id = hashlib.sha256(f"{task.epoch} {_ledger_row(context)}".encode()).hexdigest()[:12]
    return (CsvWriter if target.kind == "csv" else JsonLinesWriter)(target, task.root, draft_id)


def _starting_over(target: Target, context: StepContext) -> str:
    command = f"chainflow restart {context.run_id} --again"
    if target.kind == "python" or (target.kind == "table" and not target.upsert_on):
        return (
            f"Or remove what it has written, which would otherwise be there twice, and start over: {command}"
        )
    return f"Or start over: {command}"


def _advice(error: Exception) -> str:
    if "ON CONFLICT" in str(error):
        return ". 'upsert_on' must name the columns of the table's primary key, or of a unique index."
    return ""
