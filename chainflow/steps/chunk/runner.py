"""Assemble a chunk step from its options, run it, and report its counters."""

import os
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from chainflow.definitions.skip_share import SkipShare
from chainflow.definitions.sql.parser import placeholders
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.text import hints_for_profile
from chainflow.steps.chunk.checkpoints import resume
from chainflow.steps.chunk.checkpoints.dialects import session_for
from chainflow.steps.chunk.checkpoints.repository import CheckpointRepository, checkpoint_engine
from chainflow.steps.chunk.checks.skip_share import SkipShareCheck
from chainflow.steps.chunk.checks.totals import ControlTotals
from chainflow.steps.chunk.errors import (
    CannotResume,
    ErrorClassifier,
    TransactionLost,
    describe_error,
    is_database_error,
)
from chainflow.steps.chunk.interfaces import Reader, StepResources, Writer
from chainflow.steps.chunk.loop import ChunkLoop
from chainflow.steps.chunk.notes import ROW_NOTE, WORK_NOTE
from chainflow.steps.chunk.options import ChunkOptions, ReaderOptions, WriterOptions
from chainflow.steps.chunk.policies import RetryInterrupted, RetryPolicy
from chainflow.steps.chunk.read_ahead import ReadAhead
from chainflow.steps.chunk.user_code import load_item_function, takes_context
from chainflow.steps.chunk.values.mapper import ColumnMapper
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.group import WriterGroup
from chainflow.steps.context import StepContext, task_of

_COMPLETED_WITH_SKIPS = "COMPLETED_WITH_SKIPS"
_UPSERT_ADVICE = ". 'upsert_on' must name the columns of the table's primary key, or of a unique index."


def run_step(work: ChunkOptions, context: StepContext) -> dict[str, Any]:
    """Run the step and return its output: the counters, and the names of the files that it wrote."""
    try:
        with suppress(RetryInterrupted), ExitStack() as cleanup:
            _build_loop(work, context, cleanup).run()
    except CannotResume as error:
        undo = "remove what it has written, which would otherwise be there twice, and "
        advice = f"{'' if work.is_idempotent else undo}start over"
        hint = _for_profile(f"Or {advice}: chainflow restart {context.run_id} --again", context)
        raise StepFailed(f"{error} {hint}") from None
    except Exception as error:
        if not (is_database_error(error) or isinstance(error, TransactionLost)):
            raise
        upserts = any(target.upsert_on for target in work.targets)
        advice = _UPSERT_ADVICE if "ON CONFLICT" in str(error) and upserts else ""
        raise StepFailed(f"the database says: {describe_error(error)}{advice}") from None
    counters = {name: context.counters[name] for name in ("read", "write", "filter", "skip")}
    print(", ".join(f"{name} {count:,}" for name, count in counters.items()))
    if counters["skip"]:
        print(_for_profile(f"To see what was skipped: chainflow rejects {context.run_id}", context))
        context.exit_status = context.exit_status or _COMPLETED_WITH_SKIPS
    files = [target.subject for target in work.targets if target.traits.is_file]
    return counters | ({"file": files[0]} if files else {}) | ({"files": files} if files[1:] else {})


def _build_loop(work: ChunkOptions, context: StepContext, cleanup: ExitStack) -> ChunkLoop:
    source, task = work.source, task_of(context)
    reader_class: type[Reader] = _class_of(source)
    _check_targets_differ(work, task.root)
    if task.part is not None:
        _check_parts_differ(work, reader_class, context.partition)
    classifier, parser = ErrorClassifier(work.tolerance), ValueParser(source.decimal, source.date_format)
    retries = RetryPolicy(work.tolerance, classifier, context)
    process = load_item_function(work.process, context) if work.process else None
    engine = checkpoint_engine(work.connection, task.connections, task.root, task.checkpoints)
    state_folder = (task.root / task.checkpoints).parent
    session = cleanup.enter_context(closing(session_for(engine, work.connection or "", state_folder)))
    row = context.step_context.get(ROW_NOTE, task.part)
    resources = StepResources(context, parser, classifier, session, row, ReadAhead())
    reader = reader_class(source, resources)
    cleanup.callback(resources.read_ahead.close_reader, reader)
    writers = [
        cleanup.enter_context(closing(retries.call(partial(_make_writer, target, resources))))
        for target in work.targets
    ]
    writer = WriterGroup(writers, resources) if writers[1:] else writers[0]
    reader.target_columns, reader.may_give_cells = writer.column_names, work.only_copies_to_csv
    checkpoints = CheckpointRepository(session, task, row or "")
    checkpoint = retries.call(partial(resume.claim_checkpoint, work, context, checkpoints))
    if work.is_transactional:
        had_written = context.step_context[WORK_NOTE]["has_written"]
        cleanup.callback(resume.withdraw_note, context, checkpoints, had_written)
    mapper = ColumnMapper(source, parser)
    loop = ChunkLoop(
        work, context, reader, mapper, process, writer, retries, checkpoints, checkpoint, resources.read_ahead
    )
    if work.totals:
        loop.totals = ControlTotals(work, context, parser)
    if isinstance(share := work.tolerance.skip_limit, SkipShare):
        loop.skip_share = SkipShareCheck(share, work, checkpoints, task.part_count)
    return loop


def _class_of(end: ReaderOptions | WriterOptions) -> Any:
    try:
        return resolve_name(f"{__package__}.{end.traits.factory}")
    except ModuleNotFoundError as error:
        if not (extra := end.traits.extra):
            raise
        raise StepFailed(
            f"{end.subject} needs the extra '{extra}', and {error.name} is not installed."
            f" In chainflow's folder, run: pip install '.[{extra}]'"
        ) from None


def _make_writer(target: WriterOptions, resources: StepResources) -> Writer:
    writer: Writer = _class_of(target)(target, resources)
    return writer


def _check_targets_differ(work: ChunkOptions, root: Path) -> None:
    """Fail if two writers turn out to name one file or table, now that their templates are rendered."""
    seen = set()
    for target in work.targets:
        name = target.subject
        if target.traits.is_file and not is_url(name):
            name = os.path.realpath(root / os.path.expanduser(name))
        elif target.traits.subject == "table":
            name = name.casefold()
        if name in seen:
            raise StepFailed(
                f"two writers write {target.subject}, which would get each item twice. Remove one."
            )
        seen.add(name)


def _check_parts_differ(work: ChunkOptions, reader: type[Reader], partition: Any) -> None:
    """Fail if every part would load the whole input into the same table."""
    source = work.source
    if source.is_per_part or not any(_is_shared_by_parts(target) for target in work.targets):
        return
    if not (reader.keeps_to_its_part(source, partition) or (work.process and takes_context(work.process))):
        raise StepFailed(
            "every part would load all of the input, so each row would be written many times. Put {{ partition }} in"
            " the file's name, bind :partition in a query, or filter by context.partition in process(item, context)."
        )


def _is_shared_by_parts(target: WriterOptions) -> bool:
    # Only a database is shared for certain: a file must be named by its part, and users' code may do as it likes.
    if target.traits.subject == "query":
        return all(name != "partition" for name, _ in placeholders(target.subject))
    return target.traits.is_transactional and not target.is_per_part


def _for_profile(hint: str, context: StepContext) -> str:
    return hints_for_profile(hint, task_of(context).env.get("CHAINFLOW_PROFILE"))
