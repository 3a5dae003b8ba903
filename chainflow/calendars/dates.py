"""Define calendars that are sets of days: listed dates, or the holidays of a country, a region or an exchange."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cache, partial

from chainflow.calendars.model import Schedule, ScheduleOrigin
from chainflow.calendars.selection import whole_year
from chainflow.calendars.zones import Window, next_by_wall_clock
from chainflow.protocols.errors import counted, suggest


@dataclass(frozen=True)
class DateSet(Schedule):
    """A set of days, which `text` describes. As a schedule, it fires at the start's time of day or at midnight."""

    in_year: Callable[[int], frozenset[int]]
    # Gives a holiday's name.
    name_of: Callable[[date], str | None] | None = None

    def days_of(self, year: int, origin: ScheduleOrigin) -> frozenset[int]:
        return self.in_year(year)

    def next_after(self, moment: datetime, origin: ScheduleOrigin) -> datetime | None:
        pattern = _AtOneTime(self, origin.local_anchor.time() if origin.is_start else time())
        return next_by_wall_clock(pattern, origin.window_after(moment), origin.zone)


@dataclass(frozen=True)
class _AtOneTime:
    dates: DateSet
    at: time

    def first_in(self, window: Window) -> datetime | None:
        for year in range(window.start.year, window.end.year + 1):
            for day in sorted(self.dates.in_year(year)):
                if window.start <= (local := datetime.combine(date.fromordinal(day), self.at)):
                    return local if local < window.end else None
        return None


def listed_dates(dates: Iterable[date]) -> DateSet:
    days = frozenset(day.toordinal() for day in dates)
    words = counted(len(days), "date")
    if days:
        first, last = date.fromordinal(min(days)), date.fromordinal(max(days))
        words = f"{words} from {first} to {last}" if first != last else str(first)
    return DateSet(words, lambda year: days.intersection(whole_year(year)))


@cache
def holidays_of(code: str, categories: Sequence[str] = ()) -> DateSet:
    """Return the holidays for a code like `DE`, `DE-BY` or `NYSE`. Raises ValueError."""
    import holidays
    from holidays.registry import EntityLoader

    place, _, region = (part.strip() for part in code.replace("_", "-").partition("-"))
    places = [*EntityLoader.get_country_codes(), *EntityLoader.get_financial_codes()]
    if place.upper() not in places:
        raise ValueError(
            f"no holidays are known for '{code}'. Give an ISO code like DE or DE-BY, or an exchange like NYSE."
        )
    entity = getattr(holidays, place.upper())
    known, subdivision = entity(), None
    if region:
        regions = {name: name for name in known.subdivisions} | known.subdivisions_aliases
        subdivision = next((regions[name] for name in regions if name.casefold() == region.casefold()), None)
        if subdivision is None:
            advice = suggest(region, regions, "regions")
            raise ValueError(f"{place.upper()} has no region '{region}'. {advice}")
    for category in categories:
        if category not in known.supported_categories:
            advice = suggest(category, known.supported_categories, "categories")
            raise ValueError(f"{place.upper()} has no holidays of the category '{category}'. {advice}")
    observed = partial(entity, subdiv=subdivision, categories=categories or None)
    area = f"{place.upper()}-{subdivision}" if subdivision else place.upper()
    words = ["the", " and ".join(categories), "holidays of", area]
    in_english = cache(partial(observed, language="en_US"))
    return DateSet(
        " ".join(filter(None, words)),
        cache(lambda year: frozenset(day.toordinal() for day in observed(years=year) if day.year == year)),
        lambda day: in_english(years=day.year).get(day),
    )
