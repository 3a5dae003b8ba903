"""Judge the edits made since a step last ran: it goes on, it begins from nothing, or the restart is refused."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.definitions.partitions import Partition
from chainflow.definitions.steps import Step
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.restart.plan import RestartPlan
from chainflow.engine.state.partitions import (
    describe_orphans,
    has_left_output,
    match_by_value,
    orphaned_parts,
)
from chainflow.protocols.errors import StepFailed
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.masked import has_masked
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState
from chainflow.steps.chunk.checkpoints.fingerprint import (
    INPUT_FILE,
    TARGET_DATABASE,
    WorkChange,
    find_changes,
)
from chainflow.steps.chunk.files.input import open_local
from chainflow.steps.chunk.files.packing import packing_of
from chainflow.steps.chunk.notes import WORK_NOTE
from chainflow.steps.chunk.readers.lines import LineBuffer
from chainflow.workspace.globs import matching_paths

# These stand for parts that are still to be planned, and equal none of the old ones.
_SOME_VALUE = {"value": "?"}
_SOME_RANGE = {"low": "?", "high": "?"}


class Edit(NamedTuple):
    """An edit after which a step cannot go on from its checkpoints and finished parts."""

    what: str
    # Whether it can begin from nothing instead, with no row doubled or left over.
    is_harmless: bool


def review(
    today: BoundChain, plan: RestartPlan, before: Chain, records: Sequence[StepRecord]
) -> tuple[RestartPlan, dict[str, str]]:
    """Return the plan with harmless edits beginning from nothing, and by step the edits that must be refused."""
    entries, refused, replanned = dict(plan.steps), {}, set()
    by_name = {record.name: record for record in records}
    for name, entry in plan.steps.items():
        if not entry.resumes or (name in today.chain.children and not today.chain.steps[name].partition):
            continue
        whole = by_name[plan.records[name].name]
        old_parts = [record for record in records if record.part_of == whole.name] or whole.carried_over_parts
        old, step = before.steps[whole.name].partition, today.chain.steps[name]
        found = [_edited_work(today, name, [whole, *old_parts])]
        if what := _partition_change(today, name, old, old_parts):
            replanned.add(name)
            values = None if has_masked([part.part_value for part in old_parts]) else _values(today, name)
            # Parts that only a live run can plan are checked then. Ranges are not put at that risk, since a table
            # that has grown would never give the old ones again.
            if values is not None or old is None or old.ranges:
                found.append(
                    _edited_partition(step, what, old_parts if old else [whole], values or [_SOME_VALUE])
                )
        edits = sorted(filter(None, found), key=lambda edit: edit.is_harmless)
        if edits and edits[0].is_harmless:
            reason = f"{entry.reason}; begins from the top, because {edits[0].what}"
            entries[name] = entry._replace(reason=reason, resumes=False)
        elif edits:
            refused[name] = edits[0].what
    return replace(plan, steps=entries, replanned=replanned), refused


def renamed_sql_steps(
    today: Chain, before: Chain, records: Sequence[StepRecord]
) -> Iterator[tuple[str, str]]:
    """Pair each new `sql` step with one of the same SQL that is gone, but has parts that have committed."""
    committed = {part.part_of for part in records if part.part_of and part.state is StepState.SUCCEEDED}
    for old in sorted(committed):
        if (script := before.steps[old].sql) and not today.names.find(old):
            for name, step in today.steps.items():
                if (step.sql or "").split() == script.split() and not before.names.find(name):
                    yield name, old


def changed_since_finished(today: BoundChain, name: str, part: StepRecord, value: Any) -> list[WorkChange]:
    """Compare what a finished part read and wrote with what a part of that value would read and write today."""
    return find_changes(
        (part.context or {}).get(WORK_NOTE, {}).get("work", {}), today.fingerprint(name, value)
    )


def _edited_work(today: BoundChain, name: str, records: Sequence[StepRecord]) -> Edit | None:
    step, has_output = today.chain.steps[name], any(map(has_left_output, records))
    if step.chunk is None:
        return Edit(f"it was a chunk step and is now a {step.kind} step", False) if has_output else None
    changed = [
        change
        for record in records
        if has_left_output(record) or record.state is StepState.SUCCEEDED
        for change in _changes(today, name, record)
    ]
    if not changed:
        return None
    is_redone = step.chunk.only_upserts and all(change.keeps_the_rows for change in changed)
    first_of_each = {change.aspect: change for change in reversed(changed)}
    return Edit("; ".join(map(str, reversed(first_of_each.values()))), is_redone or not has_output)


def _changes(today: BoundChain, name: str, record: StepRecord) -> list[WorkChange]:
    note: Mapping[str, Any] = (record.context or {}).get(WORK_NOTE, {})
    now = today.fingerprint(name, record.part_value if record.part_of else None)

    def is_left_to_the_step(change: WorkChange) -> bool:
        """Tell whether the step can find out for itself that a file or a database has only moved."""
        if change.aspect == INPUT_FILE and _begins_otherwise(today, name, record, note.get("first_lines")):
            return False
        is_other_connection = change.aspect == TARGET_DATABASE and change.before != change.now
        return change.may_be_a_move and record.state is not StepState.SUCCEEDED and not is_other_connection

    return [change for change in find_changes(note.get("work", {}), now) if not is_left_to_the_step(change)]


def _begins_otherwise(
    today: BoundChain, name: str, record: StepRecord, first: Mapping[str, int] | None
) -> bool:
    """Tell whether today's input file is known not to begin with the first chunk that was written."""
    chunk = today.chain.steps[name].chunk
    path = chunk and today.render(chunk.read.subject, record.part_value if record.part_of else None)
    if not (chunk and path and first and today.workspace):
        return False
    try:
        if is_url(path) or packing_of(path):
            return False  # The store is locked, so fetching and unpacking are left to the step.
        with closing(LineBuffer(open_local(today.workspace.folder.root, path), chunk.read.encoding)) as lines:
            lines.fill(first["lines"])
            lines.consume(len(lines.buffered))
            return bool(lines.position()["digest"] != first["digest"])
    except StepFailed:
        return False  # It may be the work of a step that is still to run.


def _partition_change(
    today: BoundChain, name: str, old: Partition | None, old_parts: Sequence[StepRecord]
) -> str:
    """Say how the step's `partition` has changed, if it has."""
    new = today.chain.steps[name].partition
    before, now = old.method if old else None, new.method if new else None
    if before == now and new and new.values and old_parts and (values := _values(today, name)):
        # The same templates give other values if a parameter has changed.
        before, now = {"values": [part.part_value for part in old_parts]}, {"values": values}
    return "" if before == now else f"its partition was {_written(before)} and is now {_written(now)}"


def _edited_partition(
    step: Step, what: str, earlier: Sequence[StepRecord], values: Sequence[Any]
) -> Edit | None:
    matches = match_by_value([part for part in earlier if part.part_of], [("", value) for value in values])
    if orphans := orphaned_parts(step, earlier, matches, values):
        return Edit(f"{what}, so {describe_orphans(orphans)}", False)
    return Edit(what, True) if step.chunk and not matches else None


def _values(today: BoundChain, name: str) -> list[Any] | None:
    """Return the values of today's parts, or None if only a live run can tell."""
    partition = today.chain.steps[name].partition
    if partition is None:
        return [None]
    if partition.ranges:
        return [_SOME_RANGE]
    if isinstance(partition.values, str):
        return today.part_values(partition.values)
    if partition.values:
        values = [today.render(text) for text in partition.values]
        return None if None in values else values
    if partition.files and today.workspace and (pattern := today.render(partition.files)):
        # With no match, the files may be the work of a step that is still to run.
        return None if is_url(pattern) else matching_paths(pattern, today.workspace.folder.root) or None
    return None


def _written(method: Mapping[str, Any] | None) -> str:
    if method is None:
        return "none"
    ((way, value),) = ((way, value) for way, value in method.items() if value is not None)
    if isinstance(value, dict):
        value = ", ".join(f"{key}: {each}" for key, each in value.items())
    elif isinstance(value, list):
        value = ", ".join([*map(str, value[:8]), *(["..."] if value[8:] else [])])
    return f"{way} ({value})"
