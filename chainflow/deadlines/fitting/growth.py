"""Fit how a duration grows with volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from chainflow.deadlines.estimates import MIN_SECONDS, Uncertain, t_quantile
from chainflow.deadlines.fitting.patterns import Measurement, find_patterns
from chainflow.deadlines.fitting.regression import dot

MIN_VOLUMES = 3
# The least ratio of the largest volume to the smallest. Below it, noise would look like growth.
MIN_SPREAD = 1.2
# A few runs may agree by chance, so two with this much noise are counted with them.
_GUESSED_NOISE, _GUESSED_RUNS = 0.08, 2
# No run follows a model more closely than this, so a model that is off by less is not ruled out.
_TOLERATED_MISFIT = 0.015
_RULED_OUT = 0.99
# From so many runs on, no verdict may rest on the largest alone.
_MIN_RUNS_TO_SPARE_ONE = 5
_MAX_VOLUME = 1e30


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
    misfit: float
    # The weighted mean and sum of squares of the shapes, from which the error of the slope follows.
    centre: float
    spread: float

    @classmethod
    def through(cls, points: Sequence[Point], model: GrowthModel) -> "_Curve":
        xs, ys = [_SHAPES[model](volume) for volume, _ in points], [seconds for _, seconds in points]
        weights = [y**-2 for y in ys]
        centre, level = dot(weights, xs) / sum(weights), dot(weights, ys) / sum(weights)
        offsets = [x - centre for x in xs]
        weighted = [weight * offset for weight, offset in zip(weights, offsets, strict=True)]
        # Neither the slope nor the overhead may be negative.
        slope = max(0, dot(weighted, ys) / spread) if (spread := dot(weighted, offsets)) > 0 else 0
        if (overhead := level - slope * centre) < 0:
            ratios = [x / y for x, y in zip(xs, ys, strict=True)]
            overhead, slope = 0, sum(ratios) / dot(ratios, ratios)
        errors = [math.log((overhead + slope * x) / y) for x, y in zip(xs, ys, strict=True)]
        # Relative weights favour the quick runs, which would put the curve too low.
        bias = fmean(errors)
        misfit = max(0, dot(errors, errors) - len(errors) * bias**2)
        return cls(model, overhead / math.exp(bias), slope / math.exp(bias), misfit, centre, spread)

    def at(self, volume: float) -> float:
        return max(self.overhead + self.slope * _SHAPES[self.model](min(volume, _MAX_VOLUME)), MIN_SECONDS)

    def margin(self, volume: float, noise_margin: float) -> float:
        """Return how far off the slope may put the curve at this volume, as the logarithm of a factor."""
        offset = abs(_SHAPES[self.model](min(volume, _MAX_VOLUME)) - self.centre)
        return (
            math.log1p(noise_margin * offset / math.sqrt(self.spread) / self.at(volume))
            if self.spread > 0
            else 0
        )


class GrowthFit:
    """The model that fits some points best, and the alternatives that they cannot rule out."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._points = points
        curves = {model: _Curve.through(points, model) for model in GrowthModel}
        best, freedom = min(curve.misfit for curve in curves.values()), len(points) - 2 + _GUESSED_RUNS
        variance = (best + _GUESSED_RUNS * _GUESSED_NOISE**2) / freedom
        self._noise_margin = t_quantile(freedom) * math.sqrt(variance)
        slight = len(points) * _TOLERATED_MISFIT**2
        self._could_be_linear = (
            curves[GrowthModel.LINEAR].misfit
            <= best + slight + t_quantile(freedom, _RULED_OUT) ** 2 * variance
        )
        # Wider than the range, since ruling out the true model costs more than keeping a false one.
        tolerated = best + slight + max(self._noise_margin**2, 6 * variance)
        ratios = [math.log(seconds / volume) for volume, seconds in points]
        in_proportion = dot(ratios, ratios) - sum(ratios) ** 2 / len(ratios)
        if curves.pop(GrowthModel.CONSTANT).misfit <= tolerated < in_proportion:
            self._curves = [_Curve.through(points, GrowthModel.CONSTANT), curves[GrowthModel.LINEAR]]
            return
        # The slowest-growing model that fits about as well as the best.
        chosen = next(curve for curve in curves.values() if curve.misfit <= best + slight + 2 * variance)
        # Noise can make a linear step look like n log n, from which it hardly differs.
        if chosen.model is GrowthModel.N_LOG_N and curves[GrowthModel.LINEAR].misfit <= tolerated:
            chosen = curves[GrowthModel.LINEAR]
        # Cubic work is rare, and would blow up every range, so it counts only where it fits best.
        possible = {curve.model for curve in curves.values() if curve.misfit <= tolerated} - {
            GrowthModel.CUBIC
        }
        possible |= {GrowthModel.LINEAR} if self._could_be_linear else set()
        self._curves = [chosen, *(c for c in curves.values() if c.model in possible and c is not chosen)]

    @property
    def model(self) -> GrowthModel:
        return self._curves[0].model

    @property
    def alternatives(self) -> list[GrowthModel]:
        return [] if self.model is GrowthModel.CONSTANT else [curve.model for curve in self._curves[1:]]

    @cached_property
    def is_worse_than_linear(self) -> bool:
        if any(curve.model is GrowthModel.LINEAR for curve in self._curves):
            return False
        rest = sorted(self._points)[:-1]
        return len(self._points) < _MIN_RUNS_TO_SPARE_ONE or not GrowthFit(rest)._could_be_linear

    def seconds_at(self, volume: float) -> float:
        return self._curves[0].at(volume)

    def at(self, volume: Uncertain) -> Uncertain:
        """Return the duration. Its margins cover the alternatives, so they widen quickly beyond the volumes seen."""
        n, likely = volume.likely, self.seconds_at(volume.likely)
        reaches = [(math.log(c.at(n) / likely), c.margin(n, self._noise_margin)) for c in self._curves]
        below, above = (
            max(margin - gap for gap, margin in reaches),
            max(gap + margin for gap, margin in reaches),
        )
        low, _, high = Uncertain(n, volume.below, volume.above).estimate
        elasticity = math.log(self.seconds_at(n * 1.01) / likely, 1.01)
        return Uncertain(
            likely,
            math.hypot(below, math.log(likely / self.seconds_at(low))),
            math.hypot(above, math.log(self.seconds_at(high) / likely)),
            (volume**elasticity).errors,
        )


def no_fit_reason(volumes: Sequence[float]) -> str | None:
    if (distinct := len(set(volumes))) < MIN_VOLUMES:
        return f"it needs {MIN_VOLUMES} different volumes, and has {distinct}"
    if max(volumes) < MIN_SPREAD * min(volumes):
        return (
            f"its volumes, {min(volumes):,.0f} to {max(volumes):,.0f}, are too close together:"
            f" the largest must be {MIN_SPREAD - 1:.0%} above the smallest"
        )
    return None


def fit_growth(durations: Sequence[Measurement], volumes: Sequence[float]) -> GrowthFit | None:
    """Fit durations, sorted by date, to their volumes. Return None if those are too few or too alike.

    What the volume does not explain is first taken out, lest a step that became slower one day look quadratic.
    """
    if no_fit_reason(volumes):
        return None
    logs, spread = [math.log(volume) for volume in volumes], max(volumes) / min(volumes)
    # Over a wide span of volumes the logarithms lie on a curve, since the overhead fades.
    degree, middle = max(1, min(1 + (spread > 2) + (spread > 10), len(logs) // 4)), fmean(logs)
    found = find_patterns(
        durations, [[(x - middle) ** power for x in logs] for power in range(1, degree + 1)]
    )
    points = [Point(float(n), math.exp(log)) for n, log in zip(volumes, found.levelled, strict=True)]
    # A slowdown shows first at the largest volume, so a run that alone has been there is no outlier.
    alone_from = MIN_SPREAD * sorted(volumes)[-2]
    kept = [p for place, p in enumerate(points) if place not in found.outliers or p.volume >= alone_from]
    return GrowthFit(points if no_fit_reason([point.volume for point in kept]) else kept)
