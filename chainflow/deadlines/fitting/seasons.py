"""A season is a recurring part of the calendar in which runs may differ from the rest, such as Mondays."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_WEEKDAYS = ("Mondays", "Tuesdays", "Wednesdays", "Thursdays", "Fridays", "Saturdays", "Sundays")
_MIN_RUNS = 2
# Runs that are never closer than this meet the days of the week only by chance.
_MAX_GAP = timedelta(days=4)


class RunDate(NamedTuple):
    """Says when a run is planned. A forecast may ask what a Monday's run would take on a Friday's date."""

    planned: datetime
    # Each is named as in a sentence: "on Mondays", "at 14:00".
    seasons: frozenset[str]

    @classmethod
    def of(cls, planned: datetime) -> "RunDate":
        return cls(
            planned, _seasons(planned.weekday(), planned.hour, planned.day, (planned + timedelta(1)).day)
        )


def runs_by_season(dates: Sequence[RunDate]) -> dict[str, list[int]]:
    """Return the places of the runs in each season that some of them share. The dates must be in order."""
    if all(later.planned - earlier.planned > _MAX_GAP for earlier, later in pairwise(dates)):
        return {}
    places = defaultdict(list)
    for place, date in enumerate(dates):
        for season in date.seasons:
            places[season].append(place)
    return {season: each for season, each in sorted(places.items()) if _MIN_RUNS <= len(each) < len(dates)}


@lru_cache(maxsize=1024)
def _seasons(weekday: int, hour: int, day: int, next_day: int) -> frozenset[str]:
    is_in = {
        f"on {_WEEKDAYS[weekday]}": True,
        f"at {hour:02}:00": True,
        "on weekends": weekday >= 5,
        "on the first day of a month": day == 1,
        "on the last day of a month": next_day == 1,
    }
    return frozenset(season for season, holds in is_in.items() if holds)
