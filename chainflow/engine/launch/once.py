"""Refuse a run that could execute a `once` step a second time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import Value, bind, written
from chainflow.engine.launch.identity import identify
from chainflow.engine.launch.nested_instances import nested_instance
from chainflow.engine.restart.overrides import divide, nested_share
from chainflow.engine.restart.plan import RestartPlan
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import InstanceRecord, RestartOverrides, RunRecord
from chainflow.protocols.secrets import may_stand_for
from chainflow.protocols.wording import (
    Control,
    add,
    by_surface,
)
from chainflow.store.queries import definitions, instances, runs


class Repeat(NamedTuple):
    """A `once` step that a run could execute a second time."""

    # As the outermost chain spells it.
    step: str
    # What shows that it may have been executed.
    evidence: str

    def __str__(self) -> str:
        return f"{self.step} is marked 'once', and {self.evidence}"

    @property
    def refusal(self) -> str:
        failed = by_surface(command_line="=FAILED", page=str(Control.ASSUME_FAILED), http_api='"FAILED"')
        return (
            f"{self}. Find out whether it took effect. To go on without it, {add(Control.ASSUME_SUCCEEDED(self.step))}"
            f" (or {failed}); to execute it, {add(Control.REDO_STEP(self.step))}"
        )


@dataclass(frozen=True)
class PastRuns:
    """The runs of a chain that were for one and the same piece of work."""

    own: Sequence[RunRecord] = ()
    # Of other instances: the chain ran alone and is now nested, or the other way round.
    elsewhere: Sequence[RunRecord] = ()
    # Some of either kind were deleted, so what they executed is not known.
    purged: bool = False
    purged_elsewhere: bool = False
    # The fallback that was started in their place.
    taken_over_by: str | None = None

    def __add__(self, other: "PastRuns") -> "PastRuns":
        return PastRuns(
            [*self.own, *other.own],
            [*self.elsewhere, *other.elsewhere],
            self.purged or other.purged,
            self.purged_elsewhere or other.purged_elsewhere,
            self.taken_over_by or other.taken_over_by,
        )


@dataclass(frozen=True)
class PlannedStart:
    """A chain that a run would start: its own, or one that is nested in it."""

    chain: Chain
    instance: InstanceRecord | None
    # None if they depend on what earlier steps will give. They are then checked when the nested run opens.
    params: Mapping[str, Value] | None
    planned: datetime
    plan: RestartPlan
    overrides: RestartOverrides
    parent: Chain | None = None
    # What goes before a step's name to spell it from the outermost run, like "outer.".
    path: str = ""
    inherited: PastRuns = field(default_factory=PastRuns)


def find_repeats(tx: Connection, start: PlannedStart) -> Iterator[Repeat]:
    """Yield each `once` step that the plan could repeat, here or in a nested chain."""
    past = start.inherited + _own_runs(tx, start.instance)
    if _has_once_steps(start.chain):
        past += _runs_alone(tx, start) if start.parent else _nested_runs(tx, start)
    own, inside = divide(start.overrides, start.chain)
    yield from _repeats(tx, start, past, own.redo)
    for step, plan in start.plan.nested.items():
        nested = PlannedStart(
            start.chain.child(step),
            start.instance and nested_instance(tx, start.chain, start.instance, step),
            _nested_params(start, step),
            start.planned,
            plan,
            nested_share(inside, start.chain, step),
            parent=start.chain,
            path=f"{start.path}{step}.",
            inherited=_runs_inside(tx, past, start, step),
        )
        yield from find_repeats(tx, nested)


def _repeats(tx: Connection, start: PlannedStart, past: PastRuns, allowed: Sequence[str]) -> Iterator[Repeat]:
    """Yield each step that could be repeated, if it is `once` today or was in an earlier run."""
    chain, path, by_id = start.chain, start.path, {run.id: run for run in (*past.own, *past.elsewhere)}
    digests = {run.digest for run in by_id.values()} - {chain.digest}
    versions = [chain, *(definitions.pinned(tx, digest) for digest in digests)]
    marked = {name for version in versions for name, step in version.steps.items() if step.once}
    purged = past.purged or past.purged_elsewhere
    if not marked or not (by_id or purged or past.taken_over_by):
        return
    guarded = {chain.names.find(name) for name in marked}
    tried = runs.runs_with_attempts(tx, by_id)
    credited = runs.succeeded_steps(tx, by_id, marked)
    last_run = {chain.names.find(name): max(run_ids) for name, run_ids in tried.items()}
    gone = sorted(name for name in marked & tried.keys() if chain.names.find(name) is None)
    live = next((run.id for run in past.elsewhere if not run.ended_at), None)

    def named(run_id: int) -> str:
        if (run := by_id[run_id]) in past.own:
            return f"run {run_id}"
        how = f"nested in run {run.parent_id}" if run.parent_id else "on its own"
        return f"run {run_id} ({chain.name} with the same parameters, {how})"

    def may_have_run(step: str) -> str | None:
        if step in last_run:
            return f"{named(last_run[step])} has executed it"
        if step in credited:
            return f"{named(credited[step])} was told that it is done"
        if gone:
            return f"may be {gone[0]} under a new name, which {named(max(tried[gone[0]]))} has executed"
        if live:
            return f"{named(live)} has not ended, and may yet execute it"
        if past.taken_over_by:
            return f"{past.taken_over_by} may have done its work"
        return "a purged run may have executed it" if purged else None

    for step in chain.steps:
        if (
            step in guarded
            and start.plan.may_execute(step)
            and step not in allowed
            and (why := may_have_run(step))
        ):
            yield Repeat(path + step, why)


def _own_runs(tx: Connection, instance: InstanceRecord | None) -> PastRuns:
    if instance is None:
        return PastRuns()
    return PastRuns(
        runs.of_instance(tx, instance.id), purged=instance.purged, taken_over_by=instance.taken_over_by
    )


def _runs_alone(tx: Connection, start: PlannedStart) -> PastRuns:
    """Find the runs in which a chain that is now nested did the same work on its own."""
    if start.params is None or not (start.parent and _covers(start.chain, start.parent)):
        return PastRuns()
    alone = _own_runs(tx, instances.find(tx, start.chain.name, identify(start.chain, start.params).key))
    return PastRuns(elsewhere=alone.own, purged_elsewhere=alone.purged, taken_over_by=alone.taken_over_by)


def _nested_runs(tx: Connection, start: PlannedStart) -> PastRuns:
    """Find the runs in which a chain that is now on its own did the same work as part of another."""
    chain = start.chain
    if start.params is None or not _identifying(chain):
        return PastRuns()
    identity = identify(chain, start.params)
    same = (run for run in runs.nested(tx, chain.name) if _key_of(chain, run, start.params) == identity.key)
    found = [run for run in same if _covers(chain, definitions.pinned(tx, runs.parent_digest(tx, run)))]
    # A purge takes a nested run's parameters with it, so those of its parent have to do.
    purged = any(
        parent.items() <= identity.values.items()
        for parent in instances.purged_parent_identities(tx, chain.name)
    )
    return PastRuns(elsewhere=found, purged_elsewhere=purged)


def _runs_inside(tx: Connection, past: PastRuns, start: PlannedStart, step: str) -> PastRuns:
    """Find what a `chain` step started in the other instances that did its parent's work."""
    name = start.chain.child(step).name
    nested = [
        child
        for run in past.elsewhere
        for child in runs.children(tx, run.id)
        if child.chain_name == name
        if child.parent_step == step or start.chain.chain_step_of(str(child.parent_step)) in (step, None)
    ]
    return PastRuns(
        elsewhere=nested, purged_elsewhere=past.purged_elsewhere, taken_over_by=past.taken_over_by
    )


def _nested_params(start: PlannedStart, step: str) -> Mapping[str, Value] | None:
    if start.params is None:
        return None
    declared, values = start.chain.child(step).spec.params, {**start.params, "planned": start.planned}
    step = start.chain.chain_step_of(step) or step
    given = {name: written(value) for name, value in start.params.items() if name in declared}
    try:
        given |= {
            name: templates.render(text, values) for name, text in start.chain.steps[step].params.items()
        }
        return bind(declared, given, start.planned)
    except BadInput:
        return None


def _key_of(chain: Chain, run: RunRecord, wanted: Mapping[str, Value]) -> str | None:
    """Return the key of the instance that a nested run would have belonged to, had it run alone."""
    try:
        params = {
            name: wanted[name]
            if may_stand_for(run.params[name], written(wanted[name]))
            else chain.spec.params[name].read(run.params[name])
            for name in _identifying(chain)
        }
    except (KeyError, ValueError):
        return None
    return identify(chain, params).key


def _covers(chain: Chain, parent: Chain) -> bool:
    """Say whether a nested chain's parameters tell its work apart as finely as its parent's do."""
    return bool(outer := _identifying(parent)) and outer <= _identifying(chain)


def _identifying(chain: Chain) -> set[str]:
    return {name for name, param in chain.spec.params.items() if param.identifying}


def _has_once_steps(chain: Chain) -> bool:
    return any(step.once for step in chain.steps.values()) or any(
        map(_has_once_steps, chain.children.values())
    )
