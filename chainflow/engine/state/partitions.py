"""Make the parts of a partitioned step, and add up their results."""

import hashlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from chainflow.definitions.partitions import MAX_PARTS
from chainflow.definitions.skip_share import SkipShare
from chainflow.definitions.steps import Step
from chainflow.engine.state.exit_statuses import merged_exit_status
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.masked import Masked, to_json
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import COMPLETED, StepState, StepStatus
from chainflow.protocols.text import indexable
from chainflow.protocols.wording import Control, add, by_surface
from chainflow.steps.chunk.notes import (
    CHECKPOINT_NOTE,
    ROW_NOTE,
    WORK_NOTE,
    WRITER,
    is_range,
    names_only_files,
)

# The label and the value of each part.
PartList = Sequence[Sequence[Any]]


def make_parts(step: Step, whole: StepRecord, plan: PartList, first_position: int) -> list[StepRecord]:
    """Make a record for each part, carrying over what an outdated plan had done. Raises BadInput."""
    plan = list(_with_distinct_labels(_without_numbers(plan) if step.chain else plan))
    if len(plan) > MAX_PARTS:
        raise BadInput(f"{len(plan):,} parts are too many. The limit is {MAX_PARTS:,}; make each one larger.")
    parts = [
        _new_part(whole, label, value, position)
        for position, (label, value) in enumerate(plan, first_position)
    ]
    if twice := [label for label, count in Counter(part.label for part in parts).items() if count > 1]:
        raise BadInput(f"the partition names {listing(twice)} more than once, which would do its work twice.")
    matches = match_by_value(whole.carried_over_parts, plan)
    if orphans := orphaned_parts(step, whole.carried_over_parts, matches, [value for _, value in plan]):
        raise BadInput(
            f"the partition no longer has the same parts, so {describe_orphans(orphans)}."
            f" Have it give those parts again. {starting_over_advice(whole.run_id)}"
        )
    # A checkpoint is kept under its part's first label, which must never pass to a part with another value.
    taken = {_checkpoint_name(part) for part in whole.carried_over_parts if _has_checkpoint(part)}
    for index, part in enumerate(parts):
        if old := matches.get(index):
            part.carry_over(old)
        if old and _has_checkpoint(old):
            name = _checkpoint_name(old)
        else:
            name = f"{part.label} (run {whole.run_id})" if part.label in taken else part.label
        if name != _checkpoint_name(part):
            part.context = (part.context or {}) | {ROW_NOTE: name}
    return parts


def nested_epoch(whole_epoch: str | None, part: StepRecord) -> str:
    """Return the epoch of a `chain` step's part. Each has its own, since it is the generation of an instance."""
    return f"{whole_epoch}-{_short_hash([part.label, part.part_value])}"


def match_by_value(earlier: Sequence[StepRecord], plan: PartList) -> dict[int, StepRecord]:
    """Pair places in a new plan with earlier parts of the same value, and of the same label where there is a choice."""
    free: defaultdict[str, dict[str, StepRecord]] = defaultdict(dict)
    for part in earlier:
        free[_comparable(part.part_value)][part.label] = part
    alike = [free[_comparable(value)] for _, value in plan] if earlier else []
    matches = {i: found.pop(label) for i, found in enumerate(alike) if (label := str(plan[i][0])) in found}
    return matches | {i: found.popitem()[1] for i, found in enumerate(alike) if found and i not in matches}


def has_left_output(record: StepRecord) -> bool:
    """Tell whether a chunk step or part may have written rows, or has finished a file. A draft does not count."""
    if not (note := (record.context or {}).get(WORK_NOTE)):
        return _has_checkpoint(record)
    if names_only_files(note["work"].get(WRITER, [""])[0]):
        return record.state is StepState.SUCCEEDED
    return bool(note["has_written"])


def orphaned_parts(
    step: Step, earlier: Iterable[StepRecord], matches: dict[int, StepRecord], values: Sequence[Any]
) -> list[StepRecord]:
    """Return the parts that a new plan drops although their work would then be done twice, or be left over.

    `values` are those of the new plan, in which None stands for a step with no parts.
    """
    kept = {part.name for part in matches.values()}
    added = [value for index, value in enumerate(values) if index not in matches]
    upserts, are_ranges = bool(step.chunk and step.chunk.only_upserts), all(map(is_range, added))

    def is_orphaned(part: StepRecord) -> bool:
        if _has_checkpoint(part):
            # A range divides one source, all of which the new parts read again.
            is_redone = (
                upserts and bool(added) and (is_range(part.part_value) if part.part_of else are_ranges)
            )
            return has_left_output(part) and not is_redone
        may_overlap = bool(added) and (is_range(part.part_value) or step.traits.writes_rows)
        return part.state is StepState.SUCCEEDED and may_overlap

    return [part for part in earlier if part.name not in kept and is_orphaned(part)]


def describe_orphans(parts: Sequence[StepRecord]) -> str:
    return f"what {listing([part.name for part in parts], 3)} did would be done twice or be left over"


def starting_over_advice(run: int | str) -> str:
    again = add(Control.AGAIN())
    how = by_surface(command_line=f"chainflow restart {run} --again", page=again, http_api=again)
    return f"Or remove what the step has written, which would otherwise be there twice, and start over: {how}"


class Parts:
    """The parts of one step. Their sums are kept up as they change, so an update costs the same among thousands."""

    def __init__(self, records: Sequence[StepRecord]) -> None:
        self.records = records
        self.counters: Counter[str] = Counter()
        # A part that has come halfway counts for a half.
        self.done = 0.0
        self.unfinished: set[str] = set()
        # Those of a `chain` step that have a nested run, that have a stalled one, and that wait for `max_parallel`.
        self.under_way: set[str] = set()
        self.stalled: set[str] = set()
        self.held: deque[str] = deque()
        self._counted: dict[str, tuple[dict[str, int], float]] = {}
        for part in records:
            self.recount(part)

    def recount(self, part: StepRecord) -> None:
        counters, share = self._counted.get(part.name, ({}, 0.0))
        self._counted[part.name] = new_counters, new_share = part.counters or {}, _share_done(part)
        self.counters.subtract(counters)
        self.counters.update(new_counters)
        self.done += new_share - share
        (self.unfinished.discard if part.state in COMPLETED else self.unfinished.add)(part.name)
        self.note_state(part)

    def note_state(self, part: StepRecord) -> None:
        is_stalled = part.state is StepState.STALLED
        (self.stalled.add if is_stalled else self.stalled.discard)(part.name)
        (self.under_way.add if is_stalled or part.state is StepState.RUNNING else self.under_way.discard)(
            part.name
        )

    def have_stalled(self, max_parallel: int | None) -> bool:
        """Tell whether each unfinished part has stalled, or waits for the place of one that has."""
        return len(self.stalled) >= min(len(self.unfinished), max_parallel or MAX_PARTS) > 0

    def outcome(self, sort_key: Callable[[str], str]) -> Outcome:
        """Return the whole step's outcome, once every part has completed."""
        output = {p.masked_label or p.label: p.output for p in self.records if p.state is StepState.SUCCEEDED}
        if failed := [part for part in self.records if part.state is StepState.FAILED]:
            labels = listing([part.label for part in failed], 3)
            error = f"{len(failed):,} of {len(self.records):,} parts failed ({labels}): {failed[0].error}"
            return Outcome(failed[0].status, error, output)
        if len(output) < len(self.records):
            return Outcome(StepStatus.stopped(), output=output)
        return Outcome(StepStatus.succeeded(merged_exit_status(self.records, sort_key)), output=output)


def held_to_skip_share(step: Step, outcome: Outcome) -> Outcome:
    """Fail a chunk step whose parts have all succeeded, if together they have skipped more than its share."""
    share = step.chunk.skip_limit if step.chunk else None
    if not isinstance(share, SkipShare) or outcome.status.state is not StepState.SUCCEEDED:
        return outcome
    outputs = {label: output for label, output in outcome.output.items() if isinstance(output, dict)}
    skips = Counter({label: output.get("skip", 0) for label, output in outputs.items()})
    excess = share.excess(skips.total(), sum(output.get("read", 0) for output in outputs.values()))
    if not excess:
        return outcome
    ((worst, most),) = skips.most_common(1)
    published = ", and published its file" if "file" in outputs[worst] else ""
    error = (
        f"in all parts together, {excess} The part {worst} has {most:,} of them. Every part has written its good"
        f" items{published}. To accept that, raise the limit and restart."
    )
    return Outcome(StepStatus.failed(), error, outcome.output)


def _new_part(whole: StepRecord, label: str, value: Any, position: int) -> StepRecord:
    """Make a part. Its name is a key in the store, so a very long label is shortened there."""
    part = whole.new_part(short := indexable(label), value, position)
    if short is not label:
        part.masked_label = label
    return part


def _with_distinct_labels(plan: PartList) -> Iterator[tuple[str, Any]]:
    """Number the labels that look like another once they are masked, since a part is stored under what is shown."""
    taken = {label for label, _ in plan if not isinstance(label, Masked)}
    for number, (label, value) in enumerate(plan, 1):
        while isinstance(label, Masked) and str(label) in taken:
            label = Masked(f"{label} ({number})", label.pieces)
        taken.add(str(label))
        yield label, value


def _without_numbers(plan: PartList) -> PartList:
    """Name by its value each part that is only numbered, since a nested instance is known by its part's name."""
    return [
        (_short_hash(value) if label == str(number) != str(value) else label, value)
        for number, (label, value) in enumerate(plan, 1)
    ]


def _short_hash(value: Any) -> str:
    return hashlib.sha256(_comparable(value).encode()).hexdigest()[:12]


def _comparable(value: Any) -> str:
    return json.dumps(to_json(value), sort_keys=True)


def _has_checkpoint(part: StepRecord) -> bool:
    return CHECKPOINT_NOTE in (part.context or {})


def _checkpoint_name(part: StepRecord) -> str:
    return str((part.context or {}).get(ROW_NOTE, part.label))


def _share_done(part: StepRecord) -> float:
    if part.state in COMPLETED:
        return 1
    progress = part.progress
    return max(0, min(1, progress.done / progress.total)) if progress and progress.total else 0
