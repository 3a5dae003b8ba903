"""List the instances that one needs, and those that need it."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.grid.cells import GridState
from chainflow.api.runs.redaction import redacted_needs
from chainflow.api.runs.report import RunReport
from chainflow.needs.instances import InstanceRef
from chainflow.store.queries import run_needs
from chainflow.store.queries.run_needs import NeedRecord

MOST_RELATED = 40


class RelatedInstance(NamedTuple):
    """This is the other end of a need. `met_by` is a run of the end that is needed."""

    instance: InstanceRef
    met_by: int | None
    waived: bool
    # Of an instance that has the need: the latest of its runs that did.
    run: int | None = None
    state: GridState | None = None
    why: str | None = None

    @property
    def is_missing(self) -> bool:
        return self.met_by is None and not self.waived


class RelatedInstances(NamedTuple):
    """Holds the first of some instances, beginning with those whose need is missing."""

    shown: list[RelatedInstance]
    total: int


class RunRelations(NamedTuple):
    """Holds what a run needs, and what has needed its instance."""

    needs: RelatedInstances
    dependents: RelatedInstances


def get_run_relations(context: Context, report: RunReport) -> RunRelations:
    if report.business_date is None:
        return RunRelations(_first([]), _first([]))
    with context.read() as tx:
        return RunRelations(
            needs_among(context, run_needs.of_run(tx, report.run.id)),
            dependents_of(tx, context, report.run.chain_name, report.business_date, report.identity),
        )


def needs_among(context: Context, needs: Sequence[NeedRecord]) -> RelatedInstances:
    needs = redacted_needs(context.permissions, needs)
    return _first(
        [RelatedInstance(need.needed, need.met_by, need.waived, why=need.problem) for need in needs]
    )


def dependents_of(
    tx: Connection, context: Context, chain_name: str, day: date, identity: Mapping[str, str]
) -> RelatedInstances:
    """Return the instances that have had a run which needed this one."""
    found = (
        RelatedInstance(dependent, need.met_by, need.waived, need.run_id)
        for dependent, need in run_needs.needing(tx, chain_name, day)
        if need.needed.matches(identity) and context.permissions.sees(dependent.chain)
    )
    return _first(list({each.instance: each for each in found}.values()))


def _first(related: list[RelatedInstance]) -> RelatedInstances:
    in_order = sorted(related, key=lambda each: (not each.is_missing, each.instance))
    return RelatedInstances(in_order[:MOST_RELATED], len(related))
