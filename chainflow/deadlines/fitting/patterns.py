"""Find what stands out in a series of measurements: outliers, changes of level, bends in the trend, and seasons.

Each is a column that could be added to a regression. The one that explains the most is added for as long as chance
cannot account for it, so an outlier is not taken for a change, nor a change for a trend.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import reduce
from itertools import accumulate, pairwise
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from chainflow.deadlines.estimates import MIN_FOR_OUTLIERS, noise_of, t_quantile
from chainflow.deadlines.fitting.regression import MIN_NEW_SHARE, Column, Regression, dot
from chainflow.deadlines.fitting.seasons import RunDate, runs_by_season

YEAR = timedelta(days=365.25)
# So many runs in a row make a new level.
MIN_RUNS_AT_LEVEL = 3
# High, since hundreds of candidates each get their chance.
_CONFIDENCE = 0.9998
# Where a trend may bend, as shares of the series. A bend at the very start is a drift of the whole.
_BEND_PLACES = (0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9)
_MIN_RUNS_AFTER_BEND, _MIN_TIME_AFTER_BEND = 8, timedelta(days=14)
_MAX_FINDINGS = 40
# A wandering level shows in the steps between the means of blocks of runs, once those exceed what noise would give.
_MIN_BLOCKS, _MAX_BLOCKS, _MIN_BLOCK_EXCESS = 6, 12, 1.4
# Averaging leaves two thirds of a random walk's variance in such a step, and the fit takes over half of that.
_WALK_FACTOR = 4


class Measurement(NamedTuple):
    """One value of a series, from one past instance."""

    # The instance's place in the history.
    key: int
    date: RunDate
    value: float


@dataclass
class Patterns:
    """Holds what was found in a series. Sizes are logarithms of factors, and places count from its start."""

    # What is left of each value. An outlier keeps its whole distance from the rest.
    errors: list[float]
    # The logarithm of each value as it would be today and outside of every season.
    levelled: list[float]
    outliers: set[int] = field(default_factory=set)
    # By the place of the first run at the new level.
    shifts: dict[int, float] = field(default_factory=dict)
    bends: list[int] = field(default_factory=list)
    seasons: dict[str, float] = field(default_factory=dict)
    # The variance that a wandering level gathers in the time that the series spans.
    wander: float = 0


class _Kind(Enum):
    OUTLIER = auto()
    SHIFT = auto()
    SEASON = auto()
    BEND = auto()


# Anything smaller counts as noise, however sure it is.
_MIN_SIZES = {_Kind.OUTLIER: 0.2, _Kind.SHIFT: 0.07, _Kind.SEASON: 0.03, _Kind.BEND: 0.1}


class _Finding(NamedTuple):
    kind: _Kind
    column: Column
    place: int = 0
    season: str = ""


def years_before_last(series: Sequence[Measurement]) -> list[float]:
    """Return the time of each measurement in years, from negative up to 0 for the last."""
    return [years_between(series[-1].date.planned, each.date.planned) for each in series]


def years_between(first: datetime, second: datetime) -> float:
    return (second - first) / YEAR


def find_patterns(series: Sequence[Measurement], columns: Sequence[Column] = ()) -> Patterns:
    """Find the patterns in positive values, sorted by date, once `columns` have explained what they can."""
    logs = [math.log(each.value) for each in series]
    fit = Regression(logs)
    for column in ([1.0] * len(logs), *columns):
        fit = fit.with_column(column)
    plain = fit
    findings: list[_Finding] = []
    if len(logs) >= MIN_FOR_OUTLIERS:
        candidates = _Candidates(series)
        while len(findings) < min(len(logs) // 3, _MAX_FINDINGS) and (best := candidates.best_for(fit)):
            wider = fit.with_column(best.column)
            if not _is_significant(fit, wider, [*findings, best]):
                break
            fit = wider
            findings.append(best)
    found = _summarise(logs, fit, findings)
    found.wander = _wander(plain, fit, findings, noise_of(found.errors))
    return found


class _Candidates:
    """Ranks every possible finding against a growing regression, in time that is linear in the series."""

    def __init__(self, series: Sequence[Measurement]) -> None:
        self._count = count = len(series)
        self._shift_places = range(2, count - MIN_RUNS_AT_LEVEL + 1)
        seasons = runs_by_season([each.date for each in series])
        self._seasons = {season: (places, itemgetter(*places)) for season, places in seasons.items()}
        years, self._bends = years_before_last(series), []
        for place in dict.fromkeys(round(share * count) for share in _BEND_PLACES):
            if count - place >= _MIN_RUNS_AFTER_BEND and -years[place] >= _MIN_TIME_AFTER_BEND / YEAR:
                ramp = [1 - year / years[place] for year in years[place:]]
                self._bends.append(_Finding(_Kind.BEND, [0.0] * place + ramp, place))
        # The candidates, in the order of `_dots`. Of each column's square, the regression does not span `_new`.
        self._min_sizes = (
            [_MIN_SIZES[_Kind.OUTLIER]] * count
            + [_MIN_SIZES[_Kind.SHIFT]] * len(self._shift_places)
            + [_MIN_SIZES[_Kind.SEASON]] * len(seasons)
            + [_MIN_SIZES[_Kind.BEND]] * len(self._bends)
        )
        self._new = self._dots([1.0] * count)
        self._new[len(self._new) - len(self._bends) :] = [dot(b.column, b.column) for b in self._bends]
        self._spanned = 0

    def best_for(self, fit: Regression) -> _Finding | None:
        for unit in fit.basis[self._spanned :]:
            self._new = [new - share * share for new, share in zip(self._new, self._dots(unit), strict=True)]
        self._spanned, least_new = len(fit.basis), MIN_NEW_SHARE * self._count
        gains = [
            share * share / new if new > least_new and abs(share) >= size * new else 0
            for share, new, size in zip(self._dots(fit.residuals), self._new, self._min_sizes, strict=True)
        ]
        return self._finding(gains.index(gain)) if (gain := max(gains)) else None

    def _dots(self, vector: Column) -> list[float]:
        """Return the dot product of the vector with the column of each candidate."""
        from_each_on = list(accumulate(reversed(vector)))[::-1]
        return [
            *vector,
            *from_each_on[self._shift_places.start : self._shift_places.stop],
            *(sum(pick(vector)) for _, pick in self._seasons.values()),
            *(dot(bend.column, vector) for bend in self._bends),
        ]

    def _finding(self, index: int) -> _Finding:
        if index < self._count:
            return _Finding(_Kind.OUTLIER, self._indicator([index]), index)
        if (index := index - self._count) < len(self._shift_places):
            place = self._shift_places[index]
            return _Finding(_Kind.SHIFT, self._indicator(range(place, self._count)), place)
        if (index := index - len(self._shift_places)) < len(self._seasons):
            season, (places, _) = list(self._seasons.items())[index]
            return _Finding(_Kind.SEASON, self._indicator(places), season=season)
        return self._bends[index - len(self._seasons)]

    def _indicator(self, places: Sequence[int]) -> Column:
        column = [0.0] * self._count
        for place in places:
            column[place] = 1.0
        return column


def _is_significant(fit: Regression, wider: Regression, findings: Sequence[_Finding]) -> bool:
    """Return whether the last finding explains more than the noise that is left without it could."""
    outliers = {finding.place for finding in findings if finding.kind is _Kind.OUTLIER}
    left = [residual for place, residual in enumerate(wider.residuals) if place not in outliers]
    freedom = len(wider.residuals) - len(wider.basis)
    if freedom < 2:
        return False
    inflation = math.sqrt(len(left) / freedom)
    noise = noise_of([residual * inflation for residual in left])
    gain = dot(fit.residuals, fit.residuals) - dot(wider.residuals, wider.residuals)
    return gain > (t_quantile(freedom + 2, _CONFIDENCE) * noise) ** 2


def _wander(plain: Regression, fit: Regression, findings: Sequence[_Finding], noise: float) -> float:
    """Measure how much the level moves about. One shift or bend is an event, but more are a habit that will go on."""
    count = len(fit.residuals)
    if (blocks := min(count // MIN_RUNS_AT_LEVEL, _MAX_BLOCKS)) < _MIN_BLOCKS:
        return 0
    if habits := [finding for finding in findings if finding.kind in (_Kind.SHIFT, _Kind.BEND)][1:]:
        fit = reduce(Regression.with_column, (f.column for f in findings if f not in habits), plain)
    edges = [count * block // blocks for block in range(blocks + 1)]
    means = [sum(fit.residuals[start:end]) / (end - start) for start, end in pairwise(edges)]
    variance = fmean((later - earlier) ** 2 for earlier, later in pairwise(means))
    return _WALK_FACTOR * blocks * max(0, variance - _MIN_BLOCK_EXCESS * 2 * noise**2 * blocks / count)


def _summarise(logs: list[float], fit: Regression, findings: Sequence[_Finding]) -> Patterns:
    # A fit lies closer to the values that it has seen than it will to the next.
    ordinary = len(logs) - sum(finding.kind is _Kind.OUTLIER for finding in findings)
    inflation = math.sqrt(ordinary / max(1, len(logs) - len(fit.basis)))
    found = Patterns([residual * inflation for residual in fit.residuals], logs)
    sizes = fit.coefficients()[len(fit.basis) - len(findings) :]
    for (kind, column, place, season), size in zip(findings, sizes, strict=True):
        if kind is _Kind.OUTLIER:
            found.outliers.add(place)
            found.errors[place] = size
            continue
        if kind is _Kind.SHIFT:
            found.shifts[place] = size
        elif kind is _Kind.BEND:
            found.bends.append(place)
        else:
            found.seasons[season] = size
        today = 0 if kind is _Kind.SEASON else 1
        found.levelled = [log + size * (today - x) for log, x in zip(found.levelled, column, strict=True)]
    return found
