"""Read the grid: how each chain stands on each business date of a span."""

from collections.abc import Mapping, Sequence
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
from chainflow.api.grid.cells import GridRow
from chainflow.api.grid.plans import PlanReader, Plans
from chainflow.api.grid.rows import Month, RowBuilder
from chainflow.api.selection import EVERY_CHAIN, Selection
from chainflow.api.serialize import Hidden, Key
from chainflow.needs.components import strong_components
from chainflow.needs.planned_dates import month_of
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, counted, suggest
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
    with context.open_store() as store:
        warning = load_changed_files(store, context.folder)
        with store.read() as tx:
            now = utc_now()
            days = _days(span, _today(tx, now))
            reader, selected = PlanReader(tx, context, now), _select(tx, chains, selection)
            months = [(month, list(dates)) for month, dates in groupby(days, month_of)]
            plans = reader.plans(selected, months[0][0])
            names = _in_order_of_needs(_with_business_dates(reader, selected, plans), plans)
            if len(names) * len(days) > MAX_CELLS:
                raise BadInput(
                    f"{counted(len(names), 'chain')} by {counted(len(days), 'date')} are too many for one grid."
                    f" The limit is {MAX_CELLS:,} cells: name some chains, or shorten the span."
                )
            later = (Month(dates, reader.plans(names, month)) for month, dates in months[1:])
            builder = RowBuilder(tx, reader, names, [Month(months[0][1], plans), *later], now)
            rows = [builder.build(name) for name in names]
            return DateGrid(days[0], days[-1], rows, find_issues(tx, context, reader, rows, now), warning)


def _today(tx: Connection, now: datetime) -> date:
    """Return the date in whichever job's zone is furthest ahead, or else here."""
    return max(
        (now.astimezone(ZoneInfo(zone)).date() for zone in jobs.zones(tx)), default=now.astimezone().date()
    )


def _days(span: DateFilter, today: date) -> list[date]:
    usual = timedelta(days=USUAL_DAYS - 1)
    last = span.last or (span.first + usual if span.first and span.first > today else today)
    first = span.first or last - usual
    if (count := (last - first).days + 1) > MAX_DAYS:
        raise BadInput(f"from {first} to {last} is {count:,} days. The limit of one grid is {MAX_DAYS:,}.")
    return [first + timedelta(days=number) for number in range(count)]


def _select(tx: Connection, wanted: Sequence[str], selection: Selection) -> dict[str, bool]:
    """Return the chains that are meant, each with whether it was named outright. A job stands for its chain."""
    chains = {name.casefold(): name for name in sorted(catalog.chain_files(tx), key=str.casefold)}
    selected = {} if wanted else dict.fromkeys(chains.values(), False)
    for text in wanted:
        if name := chains.get(text.casefold()) or ((job := jobs.get(tx, text)) and job.chain_name):
            selected[name] = True
        elif matches := [name for key, name in chains.items() if fnmatchcase(key, text.casefold())]:
            selected |= {name: selected.get(name, False) for name in matches}
        else:
            raise BadInput(f"there is no chain '{text[:200]}'. {suggest(text, chains.values(), 'chains')}")
    allowed = selection.among(catalog.attributions(tx)) if selection else selected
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
