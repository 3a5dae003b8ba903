"""Put a chunk step together from its options, run it, and say what came of it."""

import gc
import hashlib
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.protocols.secrets import masker
from chainflow.steps.chunk import ChunkWork
from chainflow.steps.chunk.checkpoints.repository import (
    CheckpointOwner,
    CheckpointRepository,
    checkpoint_engine,
)
from chainflow.steps.chunk.checkpoints.resume import (
    claim_checkpoint,
    note_writing,
    withdraw_note_if_unwritten,
)
from chainflow.steps.chunk.checkpoints.session import ChunkSession
from chainflow.steps.chunk.errors import CannotResume, ErrorClassifier, describe_error, is_database_error
from chainflow.steps.chunk.items import Reader, Writer
from chainflow.steps.chunk.loop import ChunkLoop
from chainflow.steps.chunk.notes import ROW_NOTE, WORK_NOTE
from chainflow.steps.chunk.options import ReaderOptions, WriterOptions
from chainflow.steps.chunk.policies import RetryInterrupted, RetryPolicy, SkipPolicy
from chainflow.steps.chunk.readers.csv.reader import CsvReader
from chainflow.steps.chunk.readers.jsonl import JsonLinesReader
from chainflow.steps.chunk.readers.sql.reader import SqlReader, keeps_to_its_part
from chainflow.steps.chunk.user_code import PythonReader, PythonWriter, load_item_function, takes_context
from chainflow.steps.chunk.values.mapper import ColumnMapper
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.files import CsvWriter, JsonLinesWriter
from chainflow.steps.chunk.writers.table import TableWriter
from chainflow.steps.context import StepContext

_COMPLETED_WITH_SKIPS = "COMPLETED_WITH_SKIPS"
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def run_step(work: ChunkWork, context: StepContext) -> dict[str, Any]:
    try:
        with suppress(RetryInterrupted), ExitStack() as cleanup:
            # By default, the collector would search every chunk's rows for cycles, several times over.
            cleanup.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
            _build_loop(work, context, cleanup).run()
    except CannotResume as error:
        raise StepFailed(f"{error} {_advice_on_starting_over(work.target, context)}") from None
    except Exception as error:
        if is_database_error(error):
            raise StepFailed(
                f"the database says: {describe_error(error)}{_advice_on_conflict(error)}"
            ) from None
        raise
    counters = {name: context.counters[name] for name in ("read", "write", "filter", "skip")}
    print(", ".join(f"{name} {count:,}" for name, count in counters.items()))
    if counters["skip"]:
        print(f"To see what was skipped: chainflow rejects {context.run_id}")
        context.exit_status = context.exit_status or _COMPLETED_WITH_SKIPS
    return counters | ({"file": work.target.subject} if work.target.kind in ("csv", "jsonl") else {})


def _build_loop(work: ChunkWork, context: StepContext, cleanup: ExitStack) -> ChunkLoop:
    task, target = context._task, work.target
    if task.part is not None:
        _check_parts_differ(work, context.partition)
    classifier, parser = (
        ErrorClassifier(work.tolerance),
        ValueParser(work.source.decimal, work.source.date_format),
    )
    retries = RetryPolicy(work.tolerance, classifier, context)
    process = load_item_function(work.process, context) if work.process else None
    session = ChunkSession(
        checkpoint_engine(target.connection, task.connections, task.root), target.connection or ""
    )
    cleanup.callback(session.close)
    reader = _reader(work.source, context, parser, classifier)
    cleanup.callback(reader.close)
    writer = retries.call(partial(_writer, target, context, session, parser))
    cleanup.callback(writer.close)
    if isinstance(reader, CsvReader):
        reader.target_columns = writer.column_names if isinstance(writer, TableWriter) else target.columns
    checkpoints = CheckpointRepository(
        session,
        CheckpointOwner(task.epoch, _checkpoint_row(context) or "", task.chain, task.step, task.run_id),
    )
    checkpoint = retries.call(partial(claim_checkpoint, work, context, checkpoints))
    if target.kind == "table":
        had_written = context.step_context[WORK_NOTE]["has_written"]
        cleanup.callback(withdraw_note_if_unwritten, context, checkpoints, had_written)
    return ChunkLoop(
        reader=reader,
        parser=parser,
        mapper=ColumnMapper(work.source, parser),
        process=process,
        writer=writer,
        can_undo=target.kind != "python",
        checkpoints=checkpoints,
        checkpoint=checkpoint,
        before_writing=partial(note_writing, work, context),
        size=work.size,
        retries=retries,
        new_skips=partial(SkipPolicy, work.tolerance.skip_limit, classifier, masker(task.secrets)),
        context=context,
    )


def _checkpoint_row(context: StepContext) -> str | None:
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
    if not (work.process and takes_context(work.process)):
        raise StepFailed(
            "every part would load all of the input, so each row would be written many times. Put {{ partition }} in"
            " the file's name, bind :partition in a query, or filter by context.partition in process(item, context)."
        )


def _reader(
    source: ReaderOptions, context: StepContext, parser: ValueParser, classifier: ErrorClassifier
) -> Reader:
    match source.kind:
        case "csv":
            return CsvReader(source, context._task.root, parser)
        case "jsonl":
            return JsonLinesReader(source, context._task.root)
        case "python":
            return PythonReader(
                source.subject,
                context,
                lambda e: classifier.is_caused_by_item(e) and not classifier.is_transient(e),
            )
    params = {"planned": context.planned, **context.params}
    return SqlReader(source, context.connection(str(source.connection)), params, context.partition)


def _writer(
    target: WriterOptions, context: StepContext, session: ChunkSession, parser: ValueParser
) -> Writer:
    task = context._task
    if target.kind == "table":
        return TableWriter(target, session, parser)
    if target.kind == "python":
        return PythonWriter(target.subject, context)
    if task.part is not None and not target.is_per_part:
        raise StepFailed(
            f"every part would write {target.subject}. Put {{{{ partition }}}} in the file's name."
        )
    draft_id = hashlib.sha256(f"{task.epoch} {_checkpoint_row(context)}".encode()).hexdigest()[:12]
    return (CsvWriter if target.kind == "csv" else JsonLinesWriter)(target, task.root, draft_id)


def _advice_on_starting_over(target: WriterOptions, context: StepContext) -> str:
    command = f"chainflow restart {context.run_id} --again"
    if target.kind == "python" or (target.kind == "table" and not target.upsert_on):
        return (
            f"Or remove what it has written, which would otherwise be there twice, and start over: {command}"
        )
    return f"Or start over: {command}"


def _advice_on_conflict(error: Exception) -> str:
    if "ON CONFLICT" in str(error):
        return ". 'upsert_on' must name the columns of the table's primary key, or of a unique index."
    return ""
