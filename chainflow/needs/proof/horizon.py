"""Decide which runs the proof covers: those that lie ahead, up to a last date."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency, ChainGraph
from chainflow.needs.instances import InstanceRef
from chainflow.needs.scheduled_dates import MAX_LAG_MONTHS
from chainflow.protocols.errors import BadInput
from chainflow.protocols.formats import read_date
from chainflow.templates import add_days, add_months

_DEFAULT = "2y"
MAX_YEARS = 10

# The days and the months in each unit. A bare `m` means minutes everywhere else.
_UNITS = {
    **dict.fromkeys(["", "d", "day", "days"], (1, 0)),
    **dict.fromkeys(["w", "week", "weeks"], (7, 0)),
    **dict.fromkeys(["mo", "month", "months"], (0, 1)),
    **dict.fromkeys(["y", "yr", "year", "years"], (0, 12)),
}


class Horizon(NamedTuple):
    """A horizon runs from now, in the workspace's zone, to a last business date."""

    now: datetime
    last: date

    @property
    def today(self) -> date:
        return self.now.date()


def read_horizon(text: str | None, now: datetime) -> Horizon:
    """Parse a span like `90d` or `2y`, or the last date itself. None is the default. Raises BadInput."""
    text = _DEFAULT if text is None else text
    today, shown = now.date(), f"{text[:60]!r}"
    limit = add_months(today, 12 * MAX_YEARS)
    try:
        last = _last_date(text.strip().lower(), today)
    except ValueError as error:
        advice = f"{shown} is no span or date. Write it like 90d, 6mo, 2y or {today.year + 1}-12-31."
        raise BadInput(f"the horizon {error if 'could be' in str(error) else advice}") from None
    if last < today:
        raise BadInput(
            f"the horizon {shown} lies in the past. Give a span like 90d, or a date from {today} on."
        )
    if last > limit:
        raise BadInput(f"the horizon {shown} is too far. The limit is {MAX_YEARS}y, which is {limit}.")
    return Horizon(now, last)


def _last_date(text: str, today: date) -> date:
    with suppress(ValueError):
        return read_date(text)
    span = re.fullmatch(r"(\d{1,30})\s*([a-z]*)", text)
    if not span or span[2] not in _UNITS:
        return read_date(text)
    days, months = (int(span[1]) * size for size in _UNITS[span[2]])
    try:
        return add_days(add_months(today, months), days)
    except (ValueError, OverflowError):
        return date.max


def first_open_dates(graph: ChainGraph, horizon: Horizon) -> dict[Chain, date]:
    """Return the date from which each chain's runs lie ahead. Earlier ones are taken to have succeeded.

    That is today, unless a run for an earlier date has yet to fire, as one for last month may.
    """
    planner, today = graph.planner, horizon.today
    earliest = today - timedelta(days=31 * MAX_LAG_MONTHS)
    first: dict[Chain, date] = {}

    def lies_ahead(chain: Chain, instance: InstanceRef) -> bool:
        if planned := planner.scheduled_time(chain, instance):
            return planned >= horizon.now
        return any(job.fires_on_needs for job in chain.spec.jobs.values()) and any(
            is_still_to_be_met(link, instance) for link in graph.links[chain] if link.other is not chain
        )

    def is_still_to_be_met(link: ChainDependency, instance: InstanceRef) -> bool:
        needed, is_planned = link.bound.resolve(instance)
        return bool(is_planned and needed) and needed[-1].date >= first.get(link.other, today)

    for chain in graph.group_of:
        first[chain] = today
        for plan in planner.job_plans(chain) if chain.date_param else ():
            dates, day = planner.declared_dates(chain) or plan.dates, today
            with suppress(BadInput):  # The proof meets the same error again, and reports it.
                while dates and (day := dates.previous(day) or earliest) > earliest:
                    if not any(lies_ahead(chain, each) for each in planner.planned_instances(chain, day)):
                        break
                    first[chain] = min(first[chain], day)
    return first
