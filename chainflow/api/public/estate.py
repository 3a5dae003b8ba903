"""Say how the chains of a workspace stand, and how tonight will go."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import TYPE_CHECKING

from chainflow.api.public.arguments import PathLike, context_for, logger
from chainflow.api.results import (
    Chain,
    GridDate,
    Instance,
    Plan,
    PlannedRun,
)
from chainflow.api.serialize import to_json

if TYPE_CHECKING:
    pass


def grid(
    *chains: Chain | str,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    from_date: date | str | None = None,
    to_date: date | str | None = None,
) -> tuple[GridDate, ...]:
    """Say how these chains, or all, stand on each business date: by default, of the 31 days up to today."""
    from chainflow.api.grid.read import get_grid

    names = [chain.name if isinstance(chain, Chain) else chain for chain in chains]
    return tuple(
        GridDate(
            chain=row.chain,
            date=cell.date,
            state=cell.state.value,
            runs=tuple(each.run for each in cell.instances if each.run),
        )
        for row in get_grid(
            context_for(next(iter(chains), None), workspace, profile, db), names, from_date, to_date
        ).rows
        for cell in row.cells
    )


def instances(
    chain: Chain | str | None = None,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    from_date: date | str | None = None,
    to_date: date | str | None = None,
) -> tuple[Instance, ...]:
    """List the stored instances of a chain, or of all, by business date."""
    from chainflow.api.admin.views import list_instances

    name = chain.name if isinstance(chain, Chain) else chain
    rows = list_instances(context_for(chain, workspace, profile, db), name, from_date, to_date, 0)
    return tuple(Instance(**row | {flag: row[flag] == "TRUE" for flag in ("stale", "late")}) for row in rows)


def plan(
    *,
    workspace: PathLike | None = None,
    db: PathLike | None = None,
    profile: str | None = None,
    date: str | date | None = None,
    delay: Mapping[str, str | timedelta] | None = None,
) -> Plan:
    """Predict the runs of one business date or, by default, those that are live or planned within 24 hours.

    `delay` supposes that some chains start, or go on, so much later: `{"ingest": "2h"}`.
    """
    from chainflow.api.admin.plan import get_plan

    found = get_plan(context_for(None, workspace, profile, db), date, delay)
    for warning in found.warnings:
        logger.warning("%s", warning)
    return Plan(runs=tuple(PlannedRun(**to_json(run)) for run in found.runs))
