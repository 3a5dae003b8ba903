"""Convert the typed records of runs and steps to rows, and back. These are stored formats."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any, TypeVar

from chainflow.protocols.masked import Masked
from chainflow.protocols.records import (
    InstanceRecord,
    PendingResult,
    Progress,
    RuleError,
    RunOptions,
    RunRecord,
    Staleness,
    StepRecord,
)
from chainflow.protocols.states import StepState, StepStatus

_Instance = TypeVar("_Instance", bound=InstanceRecord)

# What is stored of a carried-over part, besides its value.
_OF_A_PART = (
    "state",
    "error_code",
    "exit_status",
    "kept_from",
    "epoch",
    "output",
    "counters",
    "context",
    "run_context",
)
# Fields that have no column, or a text column that cannot hold references to secrets. They go into `held`.
_BESIDE_THE_RESULT = ("exit_status", "masked_label", "unsafe_to_repeat")


def instance_from_row(row: Mapping[Any, Any], kind: type[_Instance]) -> _Instance:
    return kind(**{**row, "stale": Staleness(**row["stale"]) if row["stale"] else None})


def run_to_row(run: RunRecord) -> dict[str, Any]:
    """Return the columns of a new run."""
    row = vars(run) | {"options": options_column(run)}
    row["closing_as"] = row.pop("pending_final_state")
    del row["id"]
    return row


def run_from_row(row: Mapping[Any, Any]) -> RunRecord:
    values = {**row, "options": RunOptions(**row["options"])}
    if error := values["rule_error"]:
        values["rule_error"] = RuleError(**error | {"since": datetime.fromisoformat(error["since"])})
    return RunRecord(pending_final_state=values.pop("closing_as"), **values)


def options_column(run: RunRecord) -> dict[str, Any]:
    return {name: value for name, value in run.options._asdict().items() if value}


def rule_error_column(run: RunRecord) -> dict[str, Any] | None:
    error = run.rule_error
    return error._asdict() | {"since": error.since.isoformat()} if error else None


def step_from_row(row: Mapping[Any, Any]) -> StepRecord:
    """Read a step. If it is a `chain` step, its `context` is still to be turned into `nested_overrides`."""
    values = dict(row)
    part, held, progress = values.pop("part"), values.pop("held"), values.pop("progress")
    step = StepRecord(**values)
    if step.part_of:
        step.part_value = part
    elif part:
        step.carried_over_parts = [_part_from_json(step, label, stored) for label, stored in part.items()]
    if progress:
        step.progress = Progress(progress["done"], progress["total"], progress["at"], *progress["first"])
    if held and "status" in held:
        state, error_code, exit_status = held["status"]
        step.pending_result = PendingResult(
            StepStatus(StepState(state), error_code, exit_status), held["order"]
        )
    for name in _BESIDE_THE_RESULT if held else ():
        setattr(step, name, held.get(name, getattr(step, name)))
    return step


def _part_from_json(whole: StepRecord, label: str, stored: dict[str, Any]) -> StepRecord:
    values: dict[str, Any] = {name: stored[name] for name in _OF_A_PART} | {
        "state": StepState(stored["state"])
    }
    return replace(whole.new_part(label, stored["part"]), **values)


def _part_column(step: StepRecord) -> Any:
    if not step.carried_over_parts:
        return step.part_value
    return {
        part.label: {"part": part.part_value} | {name: getattr(part, name) for name in _OF_A_PART}
        for part in step.carried_over_parts
    }


def _held_column(step: StepRecord) -> dict[str, Any] | None:
    held = step.pending_result._asdict() if step.pending_result else {}
    if step.masked_label or step.unsafe_to_repeat or isinstance(step.exit_status, Masked):
        held |= {name: getattr(step, name) for name in _BESIDE_THE_RESULT}
    return held or None


def _progress_column(step: StepRecord) -> dict[str, Any] | None:
    if (progress := step.progress) is None:
        return None
    done, total, at, *first = progress
    return {"done": done, "total": total, "rate": progress.rate, "at": at, "first": first}


# The columns of a step that are not simply its field of the same name.
STEP_COLUMNS: dict[str, Callable[[StepRecord], Any]] = {
    "part": _part_column,
    "held": _held_column,
    "progress": _progress_column,
    "context": lambda step: asdict(step.nested_overrides) if step.nested_overrides else step.context,
}
