"""Keep what the view `instances` shows of an instance's runs, which outlasts their purge."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Select, bindparam, insert, select, update

from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import StepState
from chainflow.store.queries import instances, lateness, runs
from chainflow.store.schema import history
from chainflow.store.schema.history import instance_summaries

_COUNTERS = ("read", "write", "skip")
# A counter can be any number, but a column holds 64 bits.
_MOST = 2**63 - 1

_ADD = insert(instance_summaries)
_UPDATE = update(instance_summaries).where(instance_summaries.c.instance_id == bindparam("instance"))


def record_end(tx: Connection, run: RunRecord, steps: Iterable[StepRecord], *, has_nested: bool) -> None:
    """Sum up an outermost run that has ended, in place of the run before it."""
    counts = _add_up(tx, run.instance_id, steps, has_nested=has_nested)
    row: dict[str, Any] = {"run_id": run.id, "started_at": run.started_at, "ended_at": run.ended_at}
    row |= {f"{name}_count": counts[name] if abs(counts[name]) <= _MOST else None for name in _COUNTERS}
    if not tx.execute(_UPDATE, {"instance": run.instance_id, **row}).rowcount:
        tx.execute(_ADD, {"instance_id": run.instance_id, "late": False, **row})


def keep_lateness(tx: Connection, instance_ids: Select[*tuple[Any, ...]]) -> None:
    """Copy these instances' deadlines and whether they were missed, since a purge is about to delete some."""
    query = (
        select(history.instances.c.id, lateness.instance_deadline(), lateness.instance_is_late())
        .join_from(history.instances, instance_summaries)
        .where(history.instances.c.id.in_(instance_ids))
    )
    if rows := [
        {"instance": key, "due_at": due, "late": late} for key, due, late in tx.execute(query) if due
    ]:
        tx.execute(_UPDATE, rows)


def _add_up(
    tx: Connection, instance_id: int, steps: Iterable[StepRecord], *, has_nested: bool
) -> Counter[str]:
    """Add up the counters of a run's steps, kept or not, and those of the nested runs that did their work."""
    counts: Counter[str] = Counter()
    epochs = set()
    # A partitioned step has the sums of its parts.
    for step in (step for step in steps if not step.part_of):
        counts.update(step.counters or {})
        if step.state is not StepState.NOT_STARTED or step.kept_from:
            epochs.add(step.epoch)
    for nested in instances.nested_in(tx, instance_id) if has_nested else ():
        for run in runs.latest(tx, instance_id=nested.id) if nested.generation in epochs else ():
            counts.update(_add_up(tx, nested.id, runs.steps_of(tx, run.id), has_nested=True))
    return counts
