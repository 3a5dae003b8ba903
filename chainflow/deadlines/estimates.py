"""Estimate a duration and its range from past runs, by fitting how it grows with volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist, fmean, median, stdev
from typing import NamedTuple

MIN_VOLUMES = 3
# The least ratio of the largest volume to the smallest. Below it, noise would look like growth.
MIN_SPREAD = 1.2
_CONFIDENCE = 0.9
# No machine repeats itself more closely, however well a few points happen to agree.
_MIN_NOISE = 0.03
_NOISE_OF_ONE_RUN = 0.15
_SLOW_FACTOR, _SLOW_MARGIN_SECONDS = 2, 1
_MIN_POINTS_FOR_OUTLIERS = 6
_MIN_SECONDS = 0.001
_MAX_RELATIVE_ERROR = math.log(20)


class Estimate(NamedTuple):
    """A duration in seconds, with a range that is meant to hold nine outcomes of ten."""

    low: float
    likely: float
    high: float

    @classmethod
    def exactly(cls, seconds: float) -> "Estimate":
        return cls(seconds, seconds, seconds)

    @classmethod
    def around(cls, likely: float, relative_error: float) -> "Estimate":
        factor = math.exp(min(relative_error, _MAX_RELATIVE_ERROR))
        return cls(likely / factor, likely, likely * factor)

    def times(self, factor: float) -> "Estimate":
        return Estimate(*(seconds * factor for seconds in self))

    def is_exceeded_by(self, seconds: float) -> bool:
        """Return whether `seconds` is well above the estimate, both relatively and absolutely."""
        return seconds > max(self.high, self.likely * _SLOW_FACTOR, self.likely + _SLOW_MARGIN_SECONDS)

    def rounded(self) -> "Estimate":
        """Return the estimate to the millisecond."""
        return Estimate(*(round(seconds, 3) for seconds in self))


class Point(NamedTuple):
    """One measurement of a duration at a volume."""

    volume: float
    seconds: float


class GrowthModel(StrEnum):
    """The ways in which a duration may grow with volume."""

    CONSTANT = "constant"
    LINEAR = "linear"
    N_LOG_N = "n log n"
    QUADRATIC = "quadratic"
    CUBIC = "cubic"


_SHAPES: dict[GrowthModel, Callable[[float], float]] = {
    GrowthModel.CONSTANT: lambda _: 0,
    GrowthModel.LINEAR: lambda n: n,
    GrowthModel.N_LOG_N: lambda n: n * math.log1p(n),
    GrowthModel.QUADRATIC: lambda n: n**2,
    GrowthModel.CUBIC: lambda n: n**3,
}


@dataclass(frozen=True)
class _Curve:
    """The curve `seconds = overhead + slope * shape(volume)`, fitted by least squares of the relative errors."""

    model: GrowthModel
    overhead: float
    slope: float
    residual: float
    # The weights' sum, and the weighted mean and scatter of the shapes: what the error of a prediction needs.
    weight: float
    centre: float
    scatter: float

    @classmethod
    def through(cls, points: Sequence[Point], model: GrowthModel) -> "_Curve":
        rows = [(_SHAPES[model](volume), seconds, seconds**-2) for volume, seconds in points]
        weight = sum(w for _, _, w in rows)
        centre, level = sum(w * x for x, _, w in rows) / weight, sum(w * y for _, y, w in rows) / weight
        scatter = sum(w * (x - centre) ** 2 for x, _, w in rows)
        # Neither the slope nor the overhead may be negative.
        slope = max(0, sum(w * (x - centre) * y for x, y, w in rows) / scatter) if scatter else 0
        if (overhead := level - slope * centre) < 0:
            overhead, slope = 0, sum(w * x * y for x, y, w in rows) / sum(w * x * x for x, _, w in rows)
        residual = sum(math.log((overhead + slope * x) / y) ** 2 for x, y, _ in rows)
        return cls(model, overhead, slope, residual, weight, centre, scatter)

    def at(self, volume: float, margin: float) -> Estimate:
        x = _SHAPES[self.model](volume)
        likely = max(self.overhead + self.slope * x, _MIN_SECONDS)
        leverage = 1 / self.weight + ((x - self.centre) ** 2 / self.scatter if self.scatter else 0)
        error = margin * math.sqrt(likely**2 + leverage)
        return Estimate(likely**2 / (likely + error), likely, likely + error)


@dataclass(frozen=True)
class GrowthFit:
    """The best-fitting curve, followed by the alternatives that the points cannot rule out."""

    _curves: Sequence[_Curve]
    _margin: float

    @property
    def model(self) -> GrowthModel:
        return self._curves[0].model

    @property
    def alternatives(self) -> list[GrowthModel]:
        return [] if self.model is GrowthModel.CONSTANT else [curve.model for curve in self._curves[1:]]

    @property
    def is_worse_than_linear(self) -> bool:
        return not {GrowthModel.CONSTANT, GrowthModel.LINEAR} & {curve.model for curve in self._curves}

    def at(self, volume: float) -> Estimate:
        """Estimate the duration. The range covers the alternatives, so it widens quickly beyond the volumes seen."""
        each = [curve.at(volume, self._margin) for curve in self._curves]
        return Estimate(min(e.low for e in each), each[0].likely, max(e.high for e in each))


def no_fit_reason(volumes: Sequence[float]) -> str | None:
    if (distinct := len(set(volumes))) < MIN_VOLUMES:
        return f"it needs {MIN_VOLUMES} different volumes, and has {distinct}"
    if max(volumes) < MIN_SPREAD * min(volumes):
        return (
            f"its volumes, {min(volumes):,.0f} to {max(volumes):,.0f}, are too close together:"
            f" the largest must be {MIN_SPREAD - 1:.0%} above the smallest"
        )
    return None


def fit_growth(points: Sequence[Point]) -> GrowthFit | None:
    """Fit a growth model to points with positive volumes. Return None if they are too few or too alike."""
    if no_fit_reason([point.volume for point in points]):
        return None
    points = [Point(float(volume), max(seconds, _MIN_SECONDS)) for volume, seconds in points]
    points = _without_outliers(points)
    curves = {model: _Curve.through(points, model) for model in GrowthModel}
    best, freedom = min(curve.residual for curve in curves.values()), len(points) - 2
    variance = max(best / freedom, _MIN_NOISE**2)
    margin = _t_quantile(freedom) * math.sqrt(variance)
    # Wider than the range, since ruling out the true model costs more than keeping a false one.
    tolerated = best + max(margin**2, 6 * variance)
    ratios = [math.log(seconds / volume) for volume, seconds in points]
    if curves[GrowthModel.CONSTANT].residual <= tolerated < stdev(ratios) ** 2 * (len(points) - 1):
        return GrowthFit([curves[GrowthModel.CONSTANT], curves[GrowthModel.LINEAR]], margin)
    possible = [c for c in curves.values() if c.model is not GrowthModel.CONSTANT and c.residual <= tolerated]
    # The slowest-growing model that fits about as well as the best.
    chosen = next(curve for curve in possible if curve.residual <= best + 2 * variance)
    # Cubic work is rare, and would blow up every range, so it counts only where it fits best.
    alternatives = [c for c in possible if c is not chosen and c.model is not GrowthModel.CUBIC]
    return GrowthFit([chosen, *alternatives], margin)


def estimate_typical(durations: Sequence[float]) -> Estimate:
    """Estimate the next duration of a series that has no trend."""
    logs = [math.log(max(seconds, _MIN_SECONDS)) for seconds in durations]
    count, middle = len(logs), median(logs)
    # One guessed deviation joins the measured ones, so that a run or two give a range, and a sane one.
    deviations = [_NOISE_OF_ONE_RUN**2, *((each - middle) ** 2 for each in logs)]
    error = _t_quantile(count + 1) * math.sqrt(fmean(deviations) * (1 + 1 / count))
    return Estimate.around(math.exp(middle), error)


def _without_outliers(points: list[Point]) -> list[Point]:
    """Drop the points that lie far off the trend. The ends stay, since a slowdown shows first at the largest volume."""
    logs = sorted((math.log(volume), math.log(seconds)) for volume, seconds in points)
    pairs = zip(logs, logs[len(logs) // 2 :], strict=False)
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x2 > x1]
    if len(points) < _MIN_POINTS_FOR_OUTLIERS or not slopes:
        return points
    slope = median(slopes)
    levels = [math.log(seconds) - slope * math.log(volume) for volume, seconds in points]
    middle = median(levels)
    limit = max(math.log(2), 6 * median(abs(level - middle) for level in levels))
    ends = min(points), max(points)
    volumes = [point.volume for point in points]
    kept = [
        point
        for point, level in zip(points, levels, strict=True)
        if abs(level - middle) <= limit or (point in ends and volumes.count(point.volume) == 1)
    ]
    return points if no_fit_reason([point.volume for point in kept]) else kept


def _t_quantile(freedom: int) -> float:
    """Return Student's t for a two-sided range: exactly for 1 and 2 degrees, then by the Cornish-Fisher series."""
    if freedom == 1:
        return math.tan(math.pi * _CONFIDENCE / 2)
    if freedom == 2:
        return _CONFIDENCE * math.sqrt(2 / (1 - _CONFIDENCE**2))
    z = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
