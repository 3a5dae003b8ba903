"""List what is amiss in a grid, root causes first, each with its reason and the command that most likely helps."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.grid.cells import GridRow, GridState
from chainflow.api.grid.plans import PlanReader
from chainflow.api.runs.redaction import explain_staleness
from chainflow.api.serialize import Hidden
from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import BadInput
from chainflow.store.queries.dated_instances import InstanceLookup

if TYPE_CHECKING:
    from chainflow.engine.needs.explanation import Explainer
    from chainflow.needs.planner import JobPlan

MOST_EXPLAINED = 10
# In the order in which they are listed.
AMISS = (GridState.FAILED, GridState.MISSING, GridState.STALE, GridState.WAITING, GridState.LATE)

Words = tuple[str, ...]


class GridIssue(NamedTuple):
    """Names the dates on which a chain has instances in one state, and explains the first of those."""

    chain: str
    state: GridState
    dates: list[date]
    why: str | None = None
    next_command: str | None = None
    # The words of `next_command`, after "chainflow".
    remedy: Hidden[Words] = ()

    def stretches(self, row: GridRow) -> Iterator[tuple[date, date]]:
        """Yield the first and the last of each series of its dates between which the chain has no other instance."""
        dates = set(self.dates)
        for is_ours, same in groupby((cell.date for cell in row.cells if cell.instances), dates.__contains__):
            days = list(same)
            if is_ours:
                yield days[0], days[-1]


def find_issues(
    tx: Connection, context: Context, reader: PlanReader, rows: Sequence[GridRow], now: datetime
) -> list[GridIssue]:
    """Return an issue for each chain and state, of which the first MOST_EXPLAINED are explained."""
    groups = sorted(
        (group for row in rows for group in _groups(row)), key=lambda group: AMISS.index(group[0])
    )
    advisor, issues = Advisor(tx, context, reader, now), []
    for number, (state, instances) in enumerate(groups):
        why, remedy = advisor.explain(state, instances) if number < MOST_EXPLAINED else (None, ())
        dates = list(dict.fromkeys(each.date for each in instances))
        command = shlex.join(["chainflow", *remedy]) if remedy else None
        issues.append(GridIssue(instances[0].chain, state, dates, why, command, remedy))
    return issues


def is_amiss(row: GridRow) -> bool:
    return bool(row.problem or any(_groups(row)))


def _groups(row: GridRow) -> Iterator[tuple[GridState, list[InstanceRef]]]:
    found: dict[GridState, list[InstanceRef]] = {}
    for cell in row.cells:
        for each in cell.instances if cell.state is not GridState.DONE else ():
            for state in {each.state, GridState.LATE if each.late else each.state}.intersection(AMISS):
                found.setdefault(state, []).append(
                    InstanceRef(row.chain, cell.date, tuple(each.params.items()))
                )
    yield from found.items()


class Advisor:
    """Says why some instances of one chain are in a state, and what to type."""

    def __init__(self, tx: Connection, context: Context, reader: PlanReader, now: datetime) -> None:
        self._tx, self._context, self._reader, self._now = tx, context, reader, now

    def explain(self, state: GridState, instances: Sequence[InstanceRef]) -> tuple[str | None, Words]:
        first, last = instances[0], instances[-1]
        if state is GridState.LATE:
            if not any(map(InstanceLookup(self._tx, instances).current, instances)):
                return f"{first} has missed its deadline, and no run has started", ()
            where = "--where", f"chain_name={first.chain}", "--where", "late=true"
            return None, ("view", "instances", *where, "--from", str(first.date), "--to", str(last.date))
        if state is GridState.STALE:
            stored = InstanceLookup(self._tx, [first]).current(first)
            assert stored is not None
            assert stored.stale is not None
            why, mend = explain_staleness(self._tx, self._context.permissions, stored.stale)
            return f"{first} is stale: {why}", mend
        obstacle = self.explainer.of_instance(first)
        remedy = () if obstacle.root.is_expected else obstacle.root.remedy
        takes_several_runs = instances[1:] or obstacle.root != obstacle.own
        if state is GridState.MISSING and takes_several_runs and remedy[:1] == ("run",):
            remedy = self.backfill(instances) or remedy
        return str(obstacle), remedy

    @cached_property
    def explainer(self) -> "Explainer":
        from chainflow.engine.needs.explanation import Explainer

        return Explainer(self._tx, self._context.workspace, self._now, self._context.permissions.sees)

    def backfill(self, instances: Sequence[InstanceRef]) -> Words:
        """Return the backfill of the job that plans the first instance, for all of them that it plans."""
        with suppress(BadInput):
            chain = self._reader.chain(instances[0].chain)
            for plan in self._reader.resolver.planner.job_plans(chain, instances[0].params):
                if plan.name and _backfill_days(plan, instances[:1]):
                    days = _backfill_days(plan, instances)
                    upstream = ("--upstream",) if chain.spec.needs else ()
                    return "backfill", plan.name, "--from", str(min(days)), "--to", str(max(days)), *upstream
        return ()


def _backfill_days(plan: "JobPlan", instances: Sequence[InstanceRef]) -> list[date]:
    """Return the days by which a backfill knows these instances: with a schedule, those on which the job fires."""
    from chainflow.needs.scheduled_dates import ScheduledDates

    if plan.job and plan.job.fires_on_needs:
        return [each.date for each in instances if plan.dates is None or each.date in plan.dates]
    if isinstance(plan.dates, ScheduledDates):
        return [time.date() for each in instances if (time := plan.dates.time_of(each.date, each.params))]
    return []
