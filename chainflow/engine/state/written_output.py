"""Tell what the earlier attempts of a step have left behind, and whether a new plan of parts can do without it."""

from collections.abc import Iterable, Sequence
from typing import Any

from chainflow.definitions.steps import Step
from chainflow.protocols.errors import listing
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState
from chainflow.steps.chunk.fingerprint import FILE_KINDS, LEDGER_NOTE, WORK_NOTE, WRITER, is_range


def has_left_output(record: StepRecord) -> bool:
    """Tell whether a chunk step or part may have written rows, or has finished a file. A draft does not count."""
    if not (note := (record.context or {}).get(WORK_NOTE)):
        return LEDGER_NOTE in (record.context or {})
    if note["work"].get(WRITER, [""])[0] in FILE_KINDS:
        return record.state is StepState.SUCCEEDED
    return bool(note["has_written"])


def orphaned(step: Step, dropped: Iterable[StepRecord], added: Sequence[Any]) -> list[StepRecord]:
    """Return the parts that a new plan drops although their work would then be done twice, or be left over.

    `added` are the values of the parts that are new. None stands for a step with no parts.
    """
    upserts = bool(step.chunk and step.chunk.write.upsert_on)
    are_ranges = all(map(is_range, added))

    def is_orphaned(part: StepRecord) -> bool:
        if LEDGER_NOTE in (part.context or {}):
            # A range divides one source, all of which the new parts read again.
            is_redone = upserts and bool(added) and (is_range(part.part) if part.part_of else are_ranges)
            return has_left_output(part) and not is_redone
        may_overlap = bool(added) and (is_range(part.part) or step.kind in ("sql", "chunk"))
        return part.state is StepState.SUCCEEDED and may_overlap

    return list(filter(is_orphaned, dropped))


def describe_orphans(parts: Sequence[StepRecord]) -> str:
    names = listing([part.name for part in parts], 3)
    return f"what {names} did would be done twice or be left over"


def starting_over(run: int | str) -> str:
    return (
        "Or remove what the step has written, which would otherwise be there twice, and start over:"
        f" chainflow restart {run} --again"
    )
