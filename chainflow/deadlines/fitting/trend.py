"""Fit how a volume or a duration changes with the date, and carry that into the future."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from chainflow.deadlines.estimates import MIN_FOR_OUTLIERS, Uncertain, noise_of, t_quantile
from chainflow.deadlines.fitting.patterns import (
    MIN_RUNS_AT_LEVEL,
    YEAR,
    Measurement,
    Patterns,
    find_patterns,
    years_before_last,
    years_between,
)
from chainflow.deadlines.fitting.regression import dot
from chainflow.deadlines.fitting.seasons import RunDate

# A slope needs so many runs over so long a time. The longer one also shows a year's growth.
MIN_RUNS, MIN_SPAN = 5, timedelta(days=6)
_MIN_RUNS_IF_LONG, LONG_SPAN = 3, timedelta(days=56)
# A trend is carried forward by at most this multiple of the time that it was seen for.
_REACH, _MAX_REACH = 20, 100 * YEAR
# In units of the noise's variance: how much worse a line may fit than the best, and still be preferred or possible.
_PREFERRED, _POSSIBLE = 1, 6
# The share of a wandering level's variance by which the line may be off today.
_WANDER_SO_FAR = 0.03
_MAX_LOG = math.log(2**63)

# The time and the logarithm of the value, for each run of a stretch with one level.
_Stretch = list[tuple[float, float]]


class SlopePrior(NamedTuple):
    """Says what is believed of a slope, whatever the runs show."""

    # So much a year is thought possible even where the runs show none.
    usual: float
    # The share by which a slope that they do show may differ in future.
    unsteadiness: float
    # No level lasts unchanged. This margin is for each year ahead.
    drift: float


# Data tends to grow, and to go on growing. A pace moves about with the machine, seldom one way for long.
OF_GROWTH, OF_PACE = SlopePrior(0.3, 0.1, 0.04), SlopePrior(0.05, 0.7, 0.09)


class _Line(NamedTuple):
    """A line through logarithms, with one slope for all stretches and the level of the last."""

    # 0 for growth by a steady share. For growth by a steady amount, that amount a year as a share of today's value.
    slowing: float
    slope: float
    centre: float
    level: float
    # The sums of squares of the times, and of the residuals.
    spread: float
    misfit: float

    @classmethod
    def through(cls, stretches: Sequence[_Stretch], slowing: float = 0) -> "_Line":
        xs: list[float] = []
        ys: list[float] = []
        for stretch in stretches:
            times, logs = [_slowed(time, slowing) for time, _ in stretch], [log for _, log in stretch]
            centre, level = fmean(times), fmean(logs)
            xs += [time - centre for time in times]
            ys += [log - level for log in logs]
        slope = dot(xs, ys) / spread if (spread := dot(xs, xs)) > 1e-12 else 0
        return cls(slowing, slope, centre, level, spread, dot(ys, ys) - slope * slope * spread)

    def offset(self, years: float) -> float:
        return _slowed(years, self.slowing) - self.centre

    def at(self, years: float) -> float:
        return self.level + self.slope * self.offset(years)


class Trend:
    """A model of a positive value by date: a level, a slope, seasons, and the scatter of single runs."""

    def __init__(self, series: Sequence[Measurement], prior: SlopePrior = OF_GROWTH) -> None:
        self._prior = prior
        series = sorted(series, key=lambda each: each.date.planned)
        self.first, self.last = series[0].date.planned, series[-1].date.planned
        self.horizon = horizon_of(len(series), self.first, self.last)
        self.has_slope = self.horizon > self.last
        times, logs = years_before_last(series), [math.log(each.value) for each in series]
        slowing = _lines([list(zip(times, logs, strict=True))])[0].slowing if self.has_slope else 0
        found = find_patterns(series, [[_slowed(time, slowing) for time in times]] if self.has_slope else [])
        self.seasons = found.seasons
        self.errors = {each.key: error for each, error in zip(series, found.errors, strict=True)}
        self._noise, self._wander = noise_of(found.errors), found.wander
        if found.seasons:
            logs = [log - self._in_season(each.date) for log, each in zip(logs, series, strict=True)]
        points = list(zip(times, logs, strict=True))
        stretches = _stretches(points, found, max(found.bends, default=0))
        # Too few runs at a new level may be a change or a mishap, so they only widen the range.
        is_unconfirmed = len(stretches) > 1 and len(stretches[-1]) < MIN_RUNS_AT_LEVEL
        self._doubt = _last_surprise(found, is_unconfirmed)
        self._fit(stretches[:-1] if is_unconfirmed else stretches)
        self._long_run_slope = _Line.through(_stretches(points, found, 0)).slope if found.bends else None

    def at(self, date: RunDate) -> Uncertain:
        years = max(self._earliest, years_between(self.last, min(date.planned, self.horizon)))
        line, ahead = self._lines[0], max(0, years)
        rise = line.slope * line.offset(years)
        likely = line.level + self._belief * rise
        others = [other.level + self._plausibility * (other.at(years) - other.level) for other in self._lines]
        if self._long_run_slope is not None:
            others.append(line.at(min(0, years)) + self._long_run_slope * ahead)
        gaps = [0, self._doubt, *(other - likely for other in others)]
        spans_ahead = ahead and ahead / years_between(self.first, self.last)
        margin = math.hypot(
            self._level_margin,
            self._slope_margin * line.offset(years),
            self._prior.drift * ahead,
            self._prior.unsteadiness * self._belief * (line.at(ahead) - line.at(0)),
            t_quantile(self._freedom) * math.sqrt(self._wander * (spans_ahead + _WANDER_SO_FAR)),
        )
        value = math.exp(min(max(likely + self._in_season(date), -_MAX_LOG), _MAX_LOG))
        return Uncertain(value, math.hypot(margin, min(gaps)), math.hypot(margin, max(gaps)), self.errors)

    def _fit(self, stretches: Sequence[_Stretch]) -> None:
        count, variance = sum(map(len, stretches)), self._noise**2
        self._earliest, self._freedom = stretches[0][0][0], max(1, count - len(stretches)) + 1
        lines = _lines(stretches, variance) if self.has_slope else [_Line.through(stretches)]
        self._lines = [line for line in lines if line.misfit <= lines[0].misfit + _POSSIBLE * variance]
        line, t = lines[0], t_quantile(self._freedom)
        self._level_margin = t * self._noise / math.sqrt(len(stretches[-1]))
        # The shares of the fitted slope that the likely value takes on, and that the range reaches towards.
        self._belief = self._plausibility = self._slope_margin = 0.0
        if self.has_slope and line.slope:
            error = math.sqrt(
                variance / line.spread
                + self._wander / (years_between(self.first, self.last) * -self._earliest)
            )
            possible = max(self._prior.usual**2, line.slope**2 - (t * error) ** 2)
            self._belief = max(0, 1 - min(1, t * error / abs(line.slope)) ** 4)
            self._plausibility = max(self._belief, possible / (possible + error**2))
            self._slope_margin = t * error * math.sqrt(self._plausibility)
        if count < MIN_FOR_OUTLIERS:
            levels = [log - self._belief * line.slope * line.offset(time) for time, log in stretches[-1]]
            self._lines[0] = line._replace(level=median(levels))

    def _in_season(self, date: RunDate) -> float:
        return sum(size for season, size in self.seasons.items() if season in date.seasons)


def horizon_of(runs: int, first: datetime, last: datetime) -> datetime:
    """Return how far the trend of so many runs can be carried. That is `last` if they are too few to show one."""
    span = last - first
    has_slope = (runs >= MIN_RUNS and span >= MIN_SPAN) or (runs >= _MIN_RUNS_IF_LONG and span >= LONG_SPAN)
    return last + min(span * _REACH, _MAX_REACH) if has_slope else last


def _slowed(years: float, slowing: float) -> float:
    return math.log1p(slowing * years) / slowing if slowing else years


def _lines(stretches: Sequence[_Stretch], variance: float = 0) -> list[_Line]:
    """Fit growth by a steady share and, if it is large enough to differ, by a steady amount. The better is first."""
    by_share = by_amount = _Line.through(stretches)
    first = stretches[0][0][0]
    for _ in range(2):
        if (rise := by_amount.at(0) - by_amount.at(first)) < 0.01:
            return [by_share]
        by_amount = _Line.through(stretches, math.expm1(-min(rise, 20)) / first)
    is_by_amount = by_amount.misfit + _PREFERRED * variance < by_share.misfit
    return [by_amount, by_share] if is_by_amount else [by_share, by_amount]


def _stretches(points: _Stretch, found: Patterns, start: int) -> list[_Stretch]:
    """Split the points from `start` on where the level changes, and leave out the outliers."""
    edges = [start, *sorted(place for place in found.shifts if place > start), len(points)]
    each = ([points[at] for at in range(*edge) if at not in found.outliers] for edge in pairwise(edges))
    return [stretch for stretch in each if stretch]


def _last_surprise(found: Patterns, is_unconfirmed: bool) -> float:
    """Return how far the latest runs are from the level that is assumed, if they may be the start of a new one."""
    if is_unconfirmed:
        return found.shifts[max(found.shifts)]
    return max(0, found.errors[-1]) if found.outliers == {len(found.errors) - 1} else 0
