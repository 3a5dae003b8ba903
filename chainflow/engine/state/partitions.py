"""The parts of a partitioned step, and what they add up to."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from chainflow.definitions.partitions import MAX_PARTS
from chainflow.definitions.steps import Step
from chainflow.engine.state.results import merged_exit_status
from chainflow.engine.state.written_output import describe_orphans, orphaned, starting_over
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.masked import Masked, to_json
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.steps.chunk.fingerprint import LEDGER_NOTE, ROW_NOTE
from chainflow.steps.task import Outcome

_BEQUEATHED = (
    "part",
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


def planned(
    step: Step, whole: StepRecord, plan: Sequence[Sequence[Any]], first_position: int
) -> list[StepRecord]:
    """`plan` is each part's name and value. Raises BadInput."""
    if len(plan) > MAX_PARTS:
        raise BadInput(f"{len(plan):,} parts are too many. The limit is {MAX_PARTS:,}; make each one larger.")
    if twice := [name for name, count in Counter(name for name, _ in plan).items() if count > 1]:
        raise BadInput(f"the partition names {listing(twice)} more than once, which would do its work twice.")
    records = [
        StepRecord(
            run_id=whole.run_id,
            name=f"{whole.name}[{name}]",
            position=position,
            part_of=whole.name,
            part=value,
            masked_label=name if isinstance(name, Masked) else None,
            restart_on_recovery=whole.restart_on_recovery,
        )
        for position, (name, value) in enumerate(plan, first_position)
    ]
    earlier = bequeathed(whole)
    heirs = match(earlier, plan)
    kept = {part.name for part in heirs.values()}
    added = [part.part for index, part in enumerate(records) if index not in heirs]
    if orphans := orphaned(step, (part for part in earlier if part.name not in kept), added):
        raise BadInput(
            f"the partition no longer has the same parts, so {describe_orphans(orphans)}."
            f" Have it give those parts again. {starting_over(whole.run_id)}"
        )
    # A checkpoint is kept under its part's first name, which must never pass to a part with another value.
    taken = {_ledger_row(part) for part in earlier if LEDGER_NOTE in (part.context or {})}
    for index, part in enumerate(records):
        if old := heirs.get(index):
            part = records[index] = replace(part, **{name: getattr(old, name) for name in _BEQUEATHED})
        if old and LEDGER_NOTE in (old.context or {}):
            row = _ledger_row(old)
        else:
            row = f"{label(part)} (run {whole.run_id})" if label(part) in taken else label(part)
        if row != _ledger_row(part):
            part.context = (part.context or {}) | {ROW_NOTE: row}
    return records


def bequest(parts: Iterable[StepRecord]) -> dict[str, Any]:
    """Return what the parts of an outdated plan leave to the parts of the same value in the new one."""
    return {label(part): {name: getattr(part, name) for name in _BEQUEATHED} for part in parts}


def bequeathed(whole: StepRecord) -> list[StepRecord]:
    """Return the parts of the outdated plan, for a step that is to be planned anew."""
    return [
        StepRecord(
            name=f"{whole.name}[{name}]",
            position=0,
            part_of=whole.name,
            **left | {"state": StepState(left["state"])},
        )
        for name, left in (whole.part or {}).items()
    ]


def match(earlier: Sequence[StepRecord], plan: Sequence[Sequence[Any]]) -> dict[int, StepRecord]:
    """Pair places in a new plan with earlier parts of the same value: of the same name too, where there is a choice."""
    free: defaultdict[str, dict[str, StepRecord]] = defaultdict(dict)
    for part in earlier:
        free[_comparable(part.part)][label(part)] = part
    alike = [free[_comparable(value)] for _, value in plan] if earlier else []
    heirs = {
        index: found.pop(name) for index, found in enumerate(alike) if (name := str(plan[index][0])) in found
    }
    return heirs | {
        index: found.popitem()[1] for index, found in enumerate(alike) if found and index not in heirs
    }


def _comparable(value: Any) -> str:
    return json.dumps(to_json(value), sort_keys=True)


def _ledger_row(part: StepRecord) -> str:
    return str((part.context or {}).get(ROW_NOTE, label(part)))


def label(part: StepRecord) -> str:
    return part.name[len(part.part_of or "") + 1 : -1]


class Parts:
    """The sums are kept up as parts change, so that news of one costs the same among ten thousand."""

    def __init__(self, records: Sequence[StepRecord]) -> None:
        self.records = records
        self.counters: Counter[str] = Counter()
        # A part that has come halfway counts for a half.
        self.done = 0.0
        self.unfinished: set[str] = set()
        self._counted: dict[str, tuple[dict[str, int], float]] = {}
        for part in records:
            self.note(part)

    def note(self, part: StepRecord) -> None:
        counters, share = self._counted.get(part.name, ({}, 0.0))
        self._counted[part.name] = new_counters, new_share = part.counters or {}, _share(part)
        self.counters.subtract(counters)
        self.counters.update(new_counters)
        self.done += new_share - share
        (self.unfinished.discard if part.state in COMPLETED else self.unfinished.add)(part.name)

    def outcome(self, sort_key: Callable[[str], str]) -> Outcome:
        output = {
            part.masked_label or label(part): part.output
            for part in self.records
            if part.state is StepState.SUCCEEDED
        }
        if failed := [part for part in self.records if part.state is StepState.FAILED]:
            names = listing([label(part) for part in failed], 3)
            error = f"{len(failed):,} of {len(self.records):,} parts failed ({names}): {failed[0].error}"
            return Outcome(failed[0].status, error, output)
        if len(output) < len(self.records):
            return Outcome(StepStatus.stopped(), output=output)
        return Outcome(StepStatus.succeeded(merged_exit_status(self.records, sort_key)), output=output)


def _share(part: StepRecord) -> float:
    if part.state in COMPLETED:
        return 1
    progress = part.progress
    return min(1, progress["done"] / progress["total"]) if progress and progress["total"] else 0
