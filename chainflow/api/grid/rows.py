"""Build the rows of a grid from one snapshot of the store."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.grid.cells import GridInstance, GridRow, GridState, cell_of, is_among, stored_instances
from chainflow.api.grid.plans import PlanReader, Plans
from chainflow.engine.runtime.ownership import is_alive
from chainflow.needs.instances import InstanceRef
from chainflow.needs.month_plan import MonthPlan, PlannedEntry
from chainflow.protocols.errors import BadInput
from chainflow.store.queries import drivers, instance_states
from chainflow.store.queries.dated_instances import InstanceLookup
from chainflow.store.queries.instance_states import InstanceRow


class Month(NamedTuple):
    """Holds the dates that a grid has of one month, with the chains' plans for it."""

    days: Sequence[date]
    plans: Plans


class RowBuilder:
    """Reads what is stored of all the chains at once, and then builds a row at a time."""

    def __init__(
        self, tx: Connection, reader: PlanReader, names: Sequence[str], months: Sequence[Month], now: datetime
    ) -> None:
        self._tx, self._reader, self._months, self._now = tx, reader, months, now.timestamp()
        first, last = months[0].days[0], months[-1].days[-1]
        self._live_drivers = {key for key, driver in drivers.get_all(tx).items() if is_alive(driver, now)}
        self._queued_firings = instance_states.queued_firings(tx)
        self._late_firings = instance_states.late_firings(tx, now)
        self._stored: defaultdict[str, defaultdict[date, list[InstanceRow]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for row in instance_states.between(tx, names, first, last, now):
            self._stored[row.chain][row.date].append(row)
        self._awaited: defaultdict[str, defaultdict[date, list[InstanceRef]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for each in instance_states.awaited(tx, first, last):
            self._awaited[each.chain][each.date].append(each)

    def build(self, name: str) -> GridRow:
        cells, problem = [], None
        stored, awaited = self._stored[name], self._awaited[name]
        for days, plans in self._months:
            plan = plans[name] or MonthPlan()
            problem = problem or plan.problem
            planned: dict[int, list[PlannedEntry]] = {}
            for entry in plan.instances or ():
                planned.setdefault(entry[0], []).append(entry)
            for day in days:
                found = stored_instances(stored.get(day, ()), plan.further_params, self._live_drivers)
                if plan.further_params or not found:
                    self._add_absent(found, name, day, plan, planned.get(day.day, ()), awaited.get(day, ()))
                cells.append(cell_of(day, None if plan.instances is None else day.day in planned, found))
        return GridRow(name, cells, problem)

    def _add_absent(
        self,
        found: list[GridInstance],
        name: str,
        day: date,
        plan: MonthPlan,
        planned: Sequence[PlannedEntry],
        awaited: Sequence[InstanceRef],
    ) -> None:
        """Add the instances that have no run, although they are planned or a run waits for them."""
        for _, params, planned_at in planned:
            if not is_among(instance := InstanceRef(name, day, tuple(dict(params).items())), found):
                state = self._state_of_absent(instance, plan, planned_at)
                found.append(GridInstance(dict(params), state, late=(name, planned_at) in self._late_firings))
        for instance in awaited:
            if not is_among(instance, found):
                found.append(GridInstance(dict(instance.params), GridState.MISSING))

    def _state_of_absent(self, instance: InstanceRef, plan: MonthPlan, planned_at: float) -> GridState:
        if planned_at > self._now:
            return GridState.UPCOMING
        if (instance.chain, planned_at) in self._queued_firings:
            return GridState.WAITING
        # A job with `trigger: needs` opens no run until they are met. Older dates were never expected of it.
        first_seen = self._reader.anchors.get(plan.needs_job or "")
        if first_seen and first_seen.timestamp() <= planned_at and self._has_unmet_needs(instance):
            return GridState.WAITING
        return GridState.MISSING

    def _has_unmet_needs(self, instance: InstanceRef) -> bool:
        with suppress(BadInput):
            needed = self._reader.resolver.needed_instances(self._reader.chain(instance.chain), instance)
            return None in map(InstanceLookup(self._tx, needed).meeting_run, needed)
        return False
