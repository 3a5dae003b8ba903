"""Find the chunk steps whose rejects belong to a run: its own, and those of the runs nested in it at any depth."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.permissions import Permissions
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.rules.step_names import fold_case
from chainflow.steps.chunk.notes import CHECKPOINT_NOTE, ROW_NOTE
from chainflow.store.queries import runs


class StepPath(NamedTuple):
    """Names a step from the outermost run."""

    # Like `regions[north].load`.
    full: str = ""
    # Like `regions.load`, which stands for that step in every part.
    plain: str = ""
    # Every name that stands for this step or for one that it is inside.
    names: frozenset[str] = frozenset()

    def to(self, step: StepRecord) -> "StepPath":
        dot, whole = "." * bool(self.full), step.part_of or step.name
        full, plain = f"{self.full}{dot}{step.name}", f"{self.plain}{dot}{whole}"
        return StepPath(full, plain, self.names | {full, plain, f"{self.full}{dot}{whole}"})


class RejectSource(NamedTuple):
    """Says where the rejects of one chunk step, or of one of its parts, are kept."""

    path: StepPath
    connection: str | None
    epoch: str
    # Later runs may have added to them.
    last_run: int
    # The label of each part, by the name that its rejects are kept under.
    labels: Mapping[str, str]
    # As the step has last reported it.
    skipped: int
    # One of the keys of `labels`.
    only_part: str | None = None


def find_sources(
    tx: Connection, permissions: Permissions, run: RunRecord, step: str | None = None
) -> list[RejectSource]:
    """List the sources of a run, or of one step with all that is inside it. Raises BadInput for an unknown step."""
    paths: set[str] = set()
    sources = list(_walk(tx, permissions, run, StepPath(), paths))
    if step is None:
        return sources
    # The labels of two parts may differ only in case.
    same: Callable[[str], bool] = (
        step.__eq__ if step in paths else lambda name: fold_case(name) == fold_case(step)
    )
    if not any(map(same, paths)):
        raise BadInput(
            f"in run {run.id}, there is no step '{step[:200]}'. {suggest(step, sorted(paths), 'steps')}"
        )
    return [source for source in sources if any(map(same, source.path.names))] or [
        source._replace(only_part=key)
        for source in sources
        for key, label in source.labels.items()
        if same(f"{source.path.full}[{label}]")
    ]


def _walk(
    tx: Connection, permissions: Permissions, run: RunRecord, outer: StepPath, paths: set[str]
) -> Iterator[RejectSource]:
    """Yield the sources in the order of the steps, and add the names of all steps to `paths`."""
    with_parts: defaultdict[str, list[StepRecord]] = defaultdict(list)
    for step in runs.steps_of(tx, run.id):
        with_parts[step.part_of or step.name].append(step)
    # A step that a restart has kept still has its epoch, and so finds the nested run of an earlier parent.
    nested = {
        child.generation: child
        for child in runs.children_so_far(tx, run)
        if permissions.sees(child.chain_name)
    }
    for whole, *parts in with_parts.values():
        records = [whole, *parts, *whole.carried_over_parts]
        yield from _of_chunk_step(outer.to(whole), records, run.id)
        for record in records:
            path = outer.to(record)
            paths |= path.names
            if child := nested.pop(record.epoch or "", None):
                yield from _walk(tx, permissions, child, path, paths)


def _of_chunk_step(path: StepPath, records: Sequence[StepRecord], run_id: int) -> Iterator[RejectSource]:
    """`records` has the whole step and then its parts, which share one epoch and one database."""
    noted = [
        (record, record.context) for record in records if record.context and CHECKPOINT_NOTE in record.context
    ]
    labels = {
        context.get(ROW_NOTE, record.label): record.label for record, context in noted if record.part_of
    }
    skips = [(record.counters or {}).get("skip", 0) for record in records]
    places = {(context[CHECKPOINT_NOTE]["connection"], str(record.epoch)): None for record, context in noted}
    for connection, epoch in places:
        yield RejectSource(path, connection, epoch, run_id, labels, max(skips[0], sum(skips[1:])))
