"""Resolve one need: from an instance to those that it requires, and back."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.needs import DATE_WORDS, PERIODS, DateRange, Need
from chainflow.definitions.params import Value
from chainflow.needs.instances import FurtherParams, InstanceRef, further_param_names
from chainflow.needs.planned_dates import PlannedDates
from chainflow.needs.planner import DatePlanner, wanted_params
from chainflow.protocols.errors import BadInput
from chainflow.protocols.formats import read_date

# For one need of one instance. A year of an hourly chain is within it.
MAX_INSTANCES = 10_000
# How far from a date its dependents are looked for, if their need is a template that says nothing of its reach.
_REACH = timedelta(days=800)
_DAY = timedelta(days=1)


class ResolvedNeed(NamedTuple):
    """These are the instances that one need of one instance requires."""

    instances: list[InstanceRef]
    # False if nothing plans them, so that only a run by hand can meet the need. None if that is unknown.
    is_planned: bool | None


class BoundNeed:
    """This is a need, together with the chain that has it and the chain that it names."""

    def __init__(self, planner: DatePlanner, chain: Chain, need: Need) -> None:
        """Raise BadInput if the other chain cannot be needed."""
        self.chain, self.need, self.other = chain, need, planner.needed_chain(chain, need)
        self._planner = planner
        self._has_further_params = bool(further_param_names(self.other))

    @property
    def is_own_previous(self) -> bool:
        """Tell whether this is the need that a chain's earliest instance does not have."""
        return self.other is self.chain and self.need.date == "previous"

    @property
    def is_optional(self) -> bool:
        """Tell whether the need is dropped where nothing is planned for it."""
        return self.need.if_unplanned == "skip" or self.is_own_previous

    def resolve(self, instance: InstanceRef) -> ResolvedNeed:
        """Return what an instance of the chain requires. Raises BadInput."""
        planner, other, params = self._planner, self.other, self.wanted_params(instance)
        dates = planner.planned_dates(other, params)
        first, last = self.date_range(instance, dates)
        if dates is None:
            return ResolvedNeed(planner.possible_instances(other, last, params), None)
        days = dates.between(first, last) if first != last else [last] if last in dates else []
        if self._has_further_params:
            found = self._planned_instances(days, params)
        else:
            found = [InstanceRef(other.name, day) for day in days]
        if found:
            return ResolvedNeed(found, True)
        if self.is_optional:
            return ResolvedNeed([], True)
        return ResolvedNeed(planner.possible_instances(other, last, params), False)

    def wanted_params(self, instance: InstanceRef) -> FurtherParams:
        return (
            wanted_params(self.other, self.need, self._values(instance)) if self._has_further_params else ()
        )

    def date_range(self, instance: InstanceRef, dates: PlannedDates | None) -> tuple[date, date]:
        """Return the first and the last date that the need covers, given the other chain's planned dates."""
        wanted, day = self.need.date, instance.date
        if wanted == "same":
            return day, day
        if isinstance(wanted, str) and wanted not in DATE_WORDS:
            day = self._render(wanted, instance)
            return day, day
        if dates is None:
            raise BadInput(self.unknown_dates_message)
        if isinstance(wanted, DateRange):
            first, last = self._render(wanted.first, instance), self._render(wanted.last, instance)
            if (last - first).days >= MAX_INSTANCES:
                raise BadInput(
                    f"from {first} to {last} is over {MAX_INSTANCES:,} days, the limit of one need."
                )
            return first, last
        if wanted in PERIODS:
            return period_of(day, wanted)
        day = (
            (dates.latest(day) or day) if wanted == "latest" else (dates.previous(day) or _moved(day, -_DAY))
        )
        return day, day

    @property
    def unknown_dates_message(self) -> str:
        what = "a span" if isinstance(self.need.date, DateRange) else f"'{self.need.date}'"
        return (
            f"{what} goes by the planned dates of {self.other.name}, and no schedule tells them."
            f" Add them to {self.other.file}, like dates: FREQ=DAILY"
        )

    def dates_that_may_need(self, day: date, params: FurtherParams) -> tuple[date, date]:
        """Return a range of our dates outside which no instance with these parameters needs the other's `day`."""
        wanted = self.need.date
        if wanted == "same":
            return day, day
        if isinstance(wanted, str) and wanted in PERIODS:
            return period_of(day, wanted)
        if wanted in ("latest", "previous"):
            ours = self.wanted_params(InstanceRef(self.chain.name, day, params))
            dates = self._planner.planned_dates(self.other, ours)
            return day, (dates and next(dates.after(day), None)) or _moved(day, _REACH)
        return _moved(day, -_REACH), _moved(day, _REACH)

    def _planned_instances(self, days: list[date], params: FurtherParams) -> list[InstanceRef]:
        found: list[InstanceRef] = []
        for day in days:
            found += self._planner.planned_instances(self.other, day, params)
            if len(found) > MAX_INSTANCES:
                raise BadInput(
                    f"that is over {MAX_INSTANCES:,} instances of {self.other.name}, the limit of one need."
                )
        return found

    @cached_property
    def _functions(self) -> Mapping[str, Callable[[date], date] | None]:
        wanted = self.need.date
        texts = (wanted.first, wanted.last) if isinstance(wanted, DateRange) else (wanted,)
        return {text: templates.date_function(text, str(self.chain.date_param)) for text in texts}

    def _render(self, text: str, instance: InstanceRef) -> date:
        try:
            if function := self._functions[text]:
                return function(instance.date)
            return read_date(templates.render(text, self._values(instance)))
        except (ValueError, OverflowError) as error:
            raise BadInput(f"for {instance.date}, {text!r} gives no date: {error}") from None

    def _values(self, instance: InstanceRef) -> dict[str, Value]:
        declared = self.chain.spec.params
        further = {name: declared[name].read(text) for name, text in instance.params}
        return further | {str(self.chain.date_param): instance.date}


@lru_cache(maxsize=4096)
def period_of(day: date, period: str) -> tuple[date, date]:
    """Return the first and the last day of the ISO week, the month, the quarter or the year in which a date lies."""
    if period == "week":
        monday = day - day.weekday() * _DAY
        return monday, _moved(monday, 6 * _DAY)
    months = {"month": 1, "quarter": 3, "year": 12}[period]
    first = date(day.year, day.month - (day.month - 1) % months, 1)
    return first, templates.month_end(templates.add_months(first, months - 1))


def _moved(day: date, span: timedelta) -> date:
    """Add a span to a date, but stop at the ends of the calendar."""
    return date.fromordinal(min(max(day.toordinal() + span.days, 1), date.max.toordinal()))
