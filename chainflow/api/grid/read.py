"""Read the grid: how each chain stands on each business date of a span."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.api.catalog import load_changed_files
from chainflow.api.context import Context
from chainflow.api.date_span import DateFilter, Day, read_span
from chainflow.api.grid.attention import GridIssue, find_issues
from chainflow.api.grid.cells import GridRow, GridState, state_in
from chainflow.api.grid.plans import PlanReader, Plans
from chainflow.api.grid.rows import Month, RowBuilder
from chainflow.api.permissions import Permissions
from chainflow.api.selection import EVERY_CHAIN, Selection
from chainflow.api.serialize import Hidden, Key
from chainflow.needs.components import strong_components
from chainflow.needs.instances import InstanceRef
from chainflow.needs.planned_dates import month_of
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, counted, listing, suggest
from chainflow.store.queries import catalog, jobs

USUAL_DAYS = 31
MAX_DAYS = 1830
MAX_CELLS = 500_000


class DateGrid(NamedTuple):
    """Has a row for each chain, after those that it needs, and lists what is amiss in them."""

    first: Annotated[date, Key("from")]
    last: Annotated[date, Key("to")]
    rows: Annotated[list[GridRow], Key("chains")]
    issues: Annotated[list[GridIssue], Key("attention")]
    warning: Hidden[str | None]


def get_grid(
    context: Context,
    chains: Sequence[str] = (),
    first: Day | None = None,
    last: Day | None = None,
    selection: Selection = EVERY_CHAIN,
) -> DateGrid:
    """Read the grid of these chains, each a name or a pattern, or else of all that have a business date."""
    span = read_span(first, last)
    with open_grid(context) as source:
        days = source.days(span)
        return source.grid(source.rows(source.chains(chains, selection, days[0]), days), days)


@contextmanager
def open_grid(context: Context) -> Iterator["GridSource"]:
    with context.open_store() as store:
        warning = load_changed_files(store, context.folder)
        with store.read() as tx:
            yield GridSource(tx, context, utc_now(), warning)


class GridSource:
    """Reads any part of the grid from one snapshot of the store."""

    def __init__(self, tx: Connection, context: Context, now: datetime, warning: str | None) -> None:
        self.tx, self._context, self.now, self.warning = tx, context, now, warning
        self.plans = PlanReader(tx, context, now)
        # In whichever job's zone is furthest ahead, or else here.
        self.today = max(
            (now.astimezone(ZoneInfo(zone)).date() for zone in jobs.zones(tx)),
            default=now.astimezone().date(),
        )

    def days(self, span: DateFilter) -> list[date]:
        return _days(span, self.today)

    def selected(self, wanted: Sequence[str], selection: Selection) -> dict[str, bool]:
        return _select(self.tx, self._context.permissions, wanted, selection)

    def chains(self, wanted: Sequence[str], selection: Selection, day: date) -> list[str]:
        """Return the selected chains that have a business date, each after those that it needs."""
        selected = self.selected(wanted, selection)
        plans = self.plans.plans(selected, month_of(day))
        return _in_order_of_needs(_with_business_dates(self.plans, selected, plans), plans)

    def chain_named(self, wanted: str, day: date) -> str:
        """Return the name of the one chain that is meant. Raises BadInput unless it has a business date."""
        is_exact = self._context.permissions.sees(wanted) and catalog.file_of(self.tx, wanted)
        names = [wanted] if is_exact else list(self.selected([wanted], EVERY_CHAIN))
        if names[1:]:
            raise BadInput(f"'{wanted[:200]}' stands for {listing(names)}. Name one of them.")
        return _with_business_dates(self.plans, {names[0]: True}, self.plans.plans(names, month_of(day)))[0]

    def rows(self, names: Sequence[str], days: Sequence[date]) -> list[GridRow]:
        """Build the rows of these chains for these dates, which are in order."""
        if len(names) * len(days) > MAX_CELLS:
            raise BadInput(
                f"{counted(len(names), 'chain')} by {counted(len(days), 'date')} are too many for one grid."
                f" The limit is {MAX_CELLS:,} cells: name some chains, or shorten the span."
            )
        months = [
            Month(list(dates), self.plans.plans(names, month)) for month, dates in groupby(days, month_of)
        ]
        builder = RowBuilder(self.tx, self.plans, names, months, self.now)
        rows = [builder.build(name) for name in names]
        if self._context.permissions.is_limited:  # Their own files are valid, so the mistake is in another.
            rows = [row._replace(problem=row.problem and "another file has a mistake") for row in rows]
        return rows

    def grid(self, rows: list[GridRow], days: Sequence[date]) -> DateGrid:
        issues = find_issues(self.tx, self._context, self.plans, rows, self.now)
        return DateGrid(days[0], days[-1], rows, issues, self.warning)

    def states(self, wanted: Sequence[InstanceRef]) -> dict[InstanceRef, GridState]:
        """Return the state of each of a few instances, or that of its date if the grid does not have it."""
        wanted = [each for each in wanted if self._context.permissions.sees(each.chain)]
        if not wanted:
            return {}
        rows = self.rows(sorted({each.chain for each in wanted}), sorted({each.date for each in wanted}))
        cells = {(row.chain, cell.date): cell for row in rows for cell in row.cells}
        return {each: state_in(cells[each.chain, each.date], each) for each in wanted}


def _days(span: DateFilter, today: date) -> list[date]:
    usual = timedelta(days=USUAL_DAYS - 1)
    last = span.last or (span.first + usual if span.first and span.first > today else today)
    first = span.first or last - usual
    if (count := (last - first).days + 1) > MAX_DAYS:
        raise BadInput(f"from {first} to {last} is {count:,} days. The limit of one grid is {MAX_DAYS:,}.")
    return [first + timedelta(days=number) for number in range(count)]


def _select(
    tx: Connection, permissions: Permissions, wanted: Sequence[str], selection: Selection
) -> dict[str, bool]:
    """Return the chains that are meant, each with whether it was named outright. A job stands for its chain."""
    chains = {
        name.casefold(): name for name in sorted(permissions.seen(catalog.chain_files(tx)), key=str.casefold)
    }
    selected = {} if wanted else dict.fromkeys(chains.values(), False)
    for text in wanted:
        job = jobs.get(tx, text) if permissions.sees_job(text) else None
        if name := chains.get(text.casefold()) or (job and job.chain_name):
            selected[name] = True
        elif matches := [name for key, name in chains.items() if fnmatchcase(key, text.casefold())]:
            selected |= {name: selected.get(name, False) for name in matches}
        else:
            raise BadInput(f"there is no chain '{text[:200]}'. {suggest(text, chains.values(), 'chains')}")
    allowed = selection.among(permissions.seen(catalog.attributions(tx))) if selection else selected
    return {name: is_named for name, is_named in selected.items() if name in allowed}


def _with_business_dates(reader: PlanReader, selected: Mapping[str, bool], plans: Plans) -> list[str]:
    for name in (name for name, is_named in selected.items() if is_named and plans[name] is None):
        from chainflow.definitions.needs import business_date_advice

        advice = business_date_advice(reader.chain(name).spec.params)
        raise BadInput(f"{name} has no business date, so it has no place in the grid. {advice}")
    return [name for name in selected if plans[name]]


def _in_order_of_needs(names: Sequence[str], plans: Plans) -> list[str]:
    by_key = {name.casefold(): name for name in names}

    def needed(name: str) -> list[str]:
        keys = map(str.casefold, plan.needed_chains if (plan := plans[name]) else ())
        return [by_key[key] for key in keys if key in by_key]

    return [name for group in strong_components(names, needed) for name in group]
