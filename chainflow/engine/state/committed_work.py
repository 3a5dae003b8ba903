"""Keep anything from repeating by itself a step that ended with some of its work committed."""

from collections.abc import Iterable

from chainflow.protocols.records import StepRecord

_NOTE = "not safe to repeat"


def mark_unsafe_to_repeat(step: StepRecord) -> None:
    step.note = f"{step.note}; {_NOTE}" if step.note else _NOTE


def unsafe_to_repeat(steps: Iterable[StepRecord]) -> list[str]:
    """The names of the marked steps that were executed in this run."""
    return [step.name for step in steps if step.note and step.note.endswith(_NOTE) and not step.kept_from]
