"""Express what is known of a duration or a volume: its likely value, and a range that holds nine outcomes of ten."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import mul
from statistics import NormalDist, median
from typing import NamedTuple

MIN_SECONDS = 0.001
# With fewer measurements, none can be told apart from the rest.
MIN_FOR_OUTLIERS = 6
_CONFIDENCE = 0.9
# No machine repeats itself more closely, however well a few runs happen to agree.
_MIN_NOISE = 0.02
_NOISE_OF_ONE_RUN = 0.15
# In median absolute deviations. This is 3.5 standard deviations of normal noise.
_OUTLIER_DISTANCE = 5.2
_SLOW_FACTOR, SLOW_MARGIN_SECONDS = 2, 1
_MAX_MARGIN = math.log(1000)


class Estimate(NamedTuple):
    """A duration in seconds, with a range that is meant to hold nine outcomes of ten."""

    low: float
    likely: float
    high: float

    @classmethod
    def exactly(cls, seconds: float) -> "Estimate":
        return cls(seconds, seconds, seconds)

    @classmethod
    def around(cls, likely: float, below: float, above: float) -> "Estimate":
        """Make an estimate from its margins, which are the logarithms of factors."""
        return cls(
            likely / math.exp(min(below, _MAX_MARGIN)), likely, likely * math.exp(min(above, _MAX_MARGIN))
        )

    def times(self, factor: float) -> "Estimate":
        return Estimate(*(seconds * factor for seconds in self))

    def is_exceeded_by(self, seconds: float) -> bool:
        """Return whether `seconds` is well above the estimate, both relatively and absolutely."""
        return seconds > max(self.high, self.likely * _SLOW_FACTOR, self.likely + SLOW_MARGIN_SECONDS)

    def rounded(self) -> "Estimate":
        """Return the estimate to the millisecond."""
        return Estimate(*(round(seconds, 3) for seconds in self))


class Scatter(NamedTuple):
    """Says how far single runs stray from what is expected of them. All its figures are logarithms of factors."""

    # The error in each past instance, by its place in the history. Their median is 0.
    errors: Mapping[int, float] = {}
    below: float = 0
    above: float = 0

    @classmethod
    def of(cls, errors: Mapping[int, float]) -> "Scatter":
        """Take the margins of normal noise, or the errors' own where outliers are frequent enough to reach further."""
        if not errors:
            return cls()
        middle = median(errors.values())
        errors = {key: error - middle for key, error in errors.items()}
        ranked, tail = sorted(errors.values()), (1 - _CONFIDENCE) / 2
        margin = t_quantile(len(ranked) + 1) * noise_of(ranked)
        return cls(errors, max(margin, -_quantile(ranked, tail)), max(margin, _quantile(ranked, 1 - tail)))


@dataclass(frozen=True)
class Uncertain:
    """A positive number from a model. It keeps the model's own margins apart from the scatter of single runs.

    Margins and errors are logarithms of factors, so that a product's follow from those of its parts.
    """

    likely: float
    below: float = 0
    above: float = 0
    # How far off the model was in each past instance, by its place in the history.
    errors: Mapping[int, float] = field(default_factory=dict)

    def __mul__(self, other: "Uncertain") -> "Uncertain":
        errors, others = (self.errors, other.errors) if self.errors else (other.errors, {})
        return Uncertain(
            self.likely * other.likely,
            math.hypot(self.below, other.below),
            math.hypot(self.above, other.above),
            {key: error + others.get(key, 0) for key, error in errors.items()} if others else errors,
        )

    def __pow__(self, power: float) -> "Uncertain":
        below, above = (self.below, self.above) if power >= 0 else (self.above, self.below)
        errors = {key: error * power for key, error in self.errors.items()}
        return Uncertain(self.likely**power, below * abs(power), above * abs(power), errors)

    @cached_property
    def scatter(self) -> Scatter:
        return Scatter.of(self.errors)

    @property
    def estimate(self) -> Estimate:
        _, below, above = self.scatter
        return Estimate.around(self.likely, math.hypot(self.below, below), math.hypot(self.above, above))


def noise_of(errors: Collection[float]) -> float:
    """Return the standard deviation of errors, without their outliers. A guess weighs in while they are few."""
    ranked = sorted(errors)
    if len(ranked) >= MIN_FOR_OUTLIERS:
        middle = median(ranked)
        limit = _OUTLIER_DISTANCE * max(median([abs(error - middle) for error in ranked]), _MIN_NOISE)
        ranked = ranked[bisect_left(ranked, middle - limit) : bisect_right(ranked, middle + limit)]
    count, guess_weight = len(ranked), len(ranked) ** -0.5
    measured = sum(map(mul, ranked, ranked)) * (count - 1) / count
    variance = (measured + guess_weight * _NOISE_OF_ONE_RUN**2) / (count - 1 + guess_weight)
    return max(math.sqrt(variance), _MIN_NOISE)


@cache
def t_quantile(freedom: int, confidence: float = _CONFIDENCE) -> float:
    """Return Student's t for a two-sided range: exactly up to 2 degrees, then by the Cornish-Fisher series."""
    if freedom <= 1:
        return math.tan(math.pi * confidence / 2)
    if freedom == 2:
        return confidence * math.sqrt(2 / (1 - confidence**2))
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / float(freedom**order) for order, term in enumerate(terms, 1))


def _quantile(ranked: Sequence[float], share: float) -> float:
    index, rest = divmod(min(max(share * len(ranked) - 0.5, 0), len(ranked) - 1), 1)
    return ranked[int(index)] * (1 - rest) + ranked[min(int(index) + 1, len(ranked) - 1)] * rest
