"""Work out the fingerprints of chunk steps outside their processes, for today's definition and for earlier runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, bind, read_stored, written
from chainflow.protocols.errors import BadInput, StepFailed
from chainflow.protocols.masked import has_masked
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState
from chainflow.steps.chunk.checkpoints.fingerprint import Fingerprint, fingerprint
from chainflow.steps.chunk.notes import CHECKPOINT_NOTE, WORK_NOTE
from chainflow.steps.chunk.work import ChunkWork, work_for
from chainflow.steps.partition import checked_values
from chainflow.store.queries import definitions, runs
from chainflow.workspace.files import Workspace

_MOST_RUNS = 1000


@dataclass(frozen=True)
class BoundChain:
    """A chain with as much as is known of its values before it runs."""

    chain: Chain
    params: Mapping[str, Value]
    planned: datetime
    # Without it, files and databases are left for the step itself to check.
    workspace: Workspace | None
    # What else templates see, once the run is under way.
    live_values: Mapping[str, Any] = field(default_factory=dict)
    # Where it is nested, like "outer.inner.", with no part named.
    step_path: str = ""
    _works: dict[str, ChunkWork] = field(default_factory=dict, init=False)
    _fingerprints: dict[tuple[str, ...], Fingerprint] = field(default_factory=dict, init=False)

    def render(self, text: str, partition: Any = None) -> str | None:
        """Render a template, or return None if it needs what only a live run knows."""
        values = {**self.params, "planned": self.planned, **self.live_values}
        values |= {} if partition is None or has_masked(partition) else {"partition": partition}
        names = templates.names_used(text)
        try:
            return templates.render(text, values) if names <= values.keys() else None
        except BadInput:
            return None

    def part_values(self, template: str) -> list[Any] | None:
        """Return the list that a template gives, or None if only a live run can tell."""
        try:
            found = templates.evaluate(template, {**self.params, "planned": self.planned})
            return checked_values(found, template)
        except (BadInput, StepFailed):
            return None

    def fingerprint(self, step: str, partition: Any = None) -> Fingerprint:
        if (chunk := self.chain.steps[step].chunk) is None:
            return {}
        if step not in self._works:
            self._works[step] = work_for(chunk, str)
        work = self._works[step]
        read, *names = (
            end.subject if end.traits.subject == "query" else self.render(end.subject, partition) or ""
            for end in (work.source, *work.targets)
        )
        if (key := (step, read, *names)) not in self._fingerprints:
            connections = self.workspace.settings.spec.connections if self.workspace else {}
            root = self.workspace.folder.root if self.workspace else Path()
            targets = [replace(each, subject=name) for each, name in zip(work.targets, names, strict=True)]
            self._fingerprints[key] = fingerprint(
                replace(work.source, subject=read), targets, self.params, connections, root
            )
        return self._fingerprints[key]

    def nested(self, step: str) -> "BoundChain":
        child, step = self.chain.child(step), self.chain.chain_step_of(step) or step
        given: dict[str, str | None] = {
            n: written(v) for n, v in self.params.items() if n in child.spec.params
        }
        given |= {name: self.render(text) for name, text in self.chain.steps[step].params.items()}
        unknown = {name for name, text in given.items() if text is None}
        unknown |= self.chain.spec.params.keys() - self.params.keys() - given.keys()
        known = {name: param for name, param in child.spec.params.items() if name not in unknown}
        try:
            params = bind(known, {name: given[name] for name in known if name in given}, self.planned)
        except BadInput:
            params = {}
        return BoundChain(child, params, self.planned, self.workspace, step_path=f"{self.step_path}{step}.")


class PastRun(NamedTuple):
    """An earlier run of an instance, or one that was nested in it."""

    # Empty for the outermost chain, else like "outer.inner.".
    path: str
    # That of the outermost run, which only --again changes.
    generation: str
    record: RunRecord
    steps: list[StepRecord]
    # The path with no part named: "outer." for "outer[north].".
    step_path: str = ""


def past_runs(tx: Connection, instance_id: int, workspace: Workspace | None) -> list[PastRun]:
    """Return the runs of an instance and those nested in them, oldest first, with a work note on each chunk step."""

    def with_nested(run: RunRecord, path: str, generation: str, step_path: str = "") -> Iterator[PastRun]:
        steps = runs.steps_of(tx, run.id)
        yield PastRun(path, generation, run, steps, step_path)
        wholes = {step.name: step.part_of for step in steps}
        for child in runs.children(tx, run.id):
            step = wholes.get(str(child.parent_step)) or child.parent_step
            yield from with_nested(child, f"{path}{child.parent_step}.", generation, f"{step_path}{step}.")

    roots = runs.latest(tx, _MOST_RUNS, instance_id=instance_id)
    found = sorted(
        (past for root in roots for past in with_nested(root, "", root.generation)), key=lambda p: p.record.id
    )
    notes: dict[tuple[str, str, str | None], dict[str, Any]] = {}
    for past in found:
        _add_missing_notes(tx, past, notes, workspace)
    return found


def _add_missing_notes(
    tx: Connection,
    past: PastRun,
    notes: dict[tuple[str, str, str | None], dict[str, Any]],
    workspace: Workspace | None,
) -> None:
    """Work out the work notes that the first release did not keep. `notes` has those of the runs before."""
    lacking = [
        s for s in past.steps if s.context and CHECKPOINT_NOTE in s.context and WORK_NOTE not in s.context
    ]
    if not lacking:
        return
    chain = definitions.pinned(tx, past.record.digest)
    params = read_stored(chain.spec.params, past.record.params)
    bound = BoundChain(chain, params, past.record.planned, workspace)
    epochs = {step.name: step.epoch for step in past.steps}
    for step in lacking:
        name = step.part_of or step.name
        key = (past.path, step.name, epochs[name])
        has_ended = step.state in (StepState.SUCCEEDED, StepState.FAILED) and not step.interrupted
        # An attempt that failed with no counters never got as far as its checkpoint.
        has_worked = step.attempts and (step.counters or not has_ended)
        if has_worked or key not in notes:
            wrote_nothing = has_ended and (step.counters or {}).get("write") == 0
            work = bound.fingerprint(name, step.part_value if step.part_of else None)
            notes[key] = {"work": work, "has_written": not wrote_nothing}
        step.context = (step.context or {}) | {WORK_NOTE: notes[key]}
