"""Estimate one step's volume and duration on a given date, from its past runs."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean, median, mode
from typing import NamedTuple

from chainflow.deadlines.estimates import MIN_SECONDS, Uncertain, noise_of
from chainflow.deadlines.fitting.growth import GrowthFit, Point, fit_growth, no_fit_reason
from chainflow.deadlines.fitting.patterns import Measurement
from chainflow.deadlines.fitting.regression import dot
from chainflow.deadlines.fitting.seasons import RunDate
from chainflow.deadlines.fitting.trend import OF_PACE, Trend, horizon_of
from chainflow.protocols.states import StepStatus

# So many of the latest runs say how a step usually ends, and whether it reports a volume.
RECENT_RUNS = 7
# The weight of a guess at how a step's volume follows the chain's: that of one run which is 5% off the trend.
_GUESS_WEIGHT = 0.05**2
# A volume this far outside its range says more about the run than any trend.
_UNUSUAL = 1.5


class StepSample(NamedTuple):
    """The duration, volume and result of one step in one past instance."""

    seconds: float
    volume: int | None = None
    status: StepStatus = StepStatus.succeeded()


class DatedSample(NamedTuple):
    """A step's sample, with what is known of its instance."""

    # The instance's place in the history.
    key: int
    date: RunDate
    chain_volume: int | None
    sample: StepSample


class StepStatistics:
    """Estimates a step's duration from its own volume, from the chain's if it reports none, or else by date.

    Each model is fitted when it is first needed.
    """

    def __init__(self, samples: Sequence[DatedSample], lead: "StepStatistics | None" = None) -> None:
        """Take the samples in the order of their runs. The volume of `lead` is the chain's."""
        self.status = mode(each.sample.status for each in reversed(samples[-RECENT_RUNS:]))
        samples = [each for each in samples if each.sample.status.state is self.status.state]
        self.count = len(samples)
        self.has_volume = any(each.sample.volume for each in samples[-RECENT_RUNS:])
        self._lead = lead
        self._samples = sorted(samples, key=lambda each: each.date.planned)
        volumes = ((s, s.sample.volume if self.has_volume else s.chain_volume) for s in self._samples)
        self._measured = [(each, volume) for each, volume in volumes if volume]

    @property
    def points(self) -> list[Point]:
        return [Point(volume, each.sample.seconds) for each, volume in self._measured]

    @cached_property
    def fit(self) -> GrowthFit | None:
        return fit_growth([_duration(each) for each, _ in self._measured], [n for _, n in self._measured])

    @cached_property
    def volume_trend(self) -> Trend | None:
        if not self.has_volume:
            return self._lead.volume_trend if self._lead else None
        return Trend([Measurement(each.key, each.date, volume) for each, volume in self._measured])

    def usual_volume(self, date: RunDate) -> Uncertain | None:
        """Return the volume that the duration goes by, as its trend has it."""
        return self.volume_trend.at(date) if self.volume_trend else None

    def volume_given(self, date: RunDate, chain_volume: Uncertain | None) -> Uncertain | None:
        """Return the volume that the duration goes by, if the chain's is known and says anything of it."""
        if not (self.has_volume and self._lead):
            return chain_volume
        return self._share.at(date) * chain_volume**self._power if chain_volume and self._share else None

    def chain_volume_at(self, date: RunDate, volume: float) -> Uncertain | None:
        """Infer the chain's volume from the step's. Return None if the chain's own trend says as much."""
        if not (self._share and self._power > 0.5 and self._lead):
            return None
        inferred = (self._share.at(date) ** -1 * Uncertain(volume)) ** (1 / self._power)
        is_telling = noise_of(inferred.errors.values()) <= noise_of(self._lead._volume_errors.values())
        return inferred if is_telling or self._is_unusual(date, volume) else None

    def duration(self, date: RunDate, volume: Uncertain | None = None) -> Uncertain:
        """Estimate the duration at a volume or, with none, at the usual one for the date."""
        if volume and self.has_volume and not self.fit:
            return self._pace.at(date) * self._in_proportion(volume)
        if not volume and self._goes_by_volume:
            volume = self.usual_volume(date)
        return self._pace.at(date) * self.fit.at(volume) if volume and self.fit else self._by_date.at(date)

    @property
    def seasons(self) -> set[str]:
        """Return the seasons in which the step's duration differs."""
        trends = [self.volume_trend, self._pace] if self._goes_by_volume else [self._by_date]
        return {season for trend in trends if trend for season in trend.seasons}

    @cached_property
    def _by_date(self) -> Trend:
        return Trend(list(map(_duration, self._samples)))

    @cached_property
    def _pace(self) -> Trend:
        """Return the trend of what the volume leaves unexplained: the duration as a multiple of the fitted one."""
        fitted = self.fit.seconds_at if self.fit else float
        return Trend([_duration(each, fitted(volume)) for each, volume in self._measured], OF_PACE)

    @cached_property
    def _goes_by_volume(self) -> bool:
        """Return whether the step has a fit, and has not been timed for long before it had a volume."""
        if not (self.fit and self.volume_trend):
            return False
        first, last = self._samples[0].date.planned, self._samples[-1].date.planned
        has_dates = horizon_of(self.count, first, last) > last
        return not has_dates or (self.volume_trend.has_slope and 2 * len(self._measured) > self.count)

    def _in_proportion(self, volume: Uncertain) -> Uncertain:
        """Scale linearly, for lack of a fit. The margins allow for constant to quadratic growth."""
        margin = abs(math.log(volume.likely / median(n for _, n in self._measured[-RECENT_RUNS:])))
        return volume * Uncertain(1, margin, margin)

    def _is_unusual(self, date: RunDate, volume: float) -> bool:
        usual = self.usual_volume(date)
        return bool(usual and not usual.estimate.low / _UNUSUAL <= volume <= usual.estimate.high * _UNUSUAL)

    @property
    def _volume_errors(self) -> Mapping[int, float]:
        return self.volume_trend.errors if self.volume_trend else {}

    @cached_property
    def _pairs(self) -> list[tuple[DatedSample, int, int]]:
        """Return the samples that have both the step's volume and the chain's."""
        with_both = ((each, n, each.chain_volume) for each, n in self._measured if each.chain_volume)
        return list(with_both) if self.has_volume and self._lead else []

    @cached_property
    def _power(self) -> float:
        """Return how the step's volume follows a surprise in the chain's: 1 in proportion, and 0 not at all."""
        owns, totals = [math.log(n) for _, n, _ in self._pairs], [math.log(n) for _, _, n in self._pairs]
        guess = 1.0
        if not no_fit_reason([total for _, _, total in self._pairs]):
            middle = fmean(totals)
            offsets = [total - middle for total in totals]
            guess = min(max(dot(offsets, owns) / dot(offsets, offsets), 0), 1)
        own, total = (
            [errors[each.key] for each, _, _ in self._pairs]
            for errors in (self._volume_errors, self._lead._volume_errors if self._lead else {})
        )
        power = (dot(own, total) + _GUESS_WEIGHT * guess) / (dot(total, total) + _GUESS_WEIGHT)
        return round(min(max(power, 0), 3), 2)

    @cached_property
    def _share(self) -> Trend | None:
        """Return the trend of the step's volume, once the chain's is taken out of it."""
        shares = [Measurement(s.key, s.date, own / total**self._power) for s, own, total in self._pairs]
        return Trend(shares) if shares else None


def _duration(dated: DatedSample, unit: float = 1) -> Measurement:
    return Measurement(dated.key, dated.date, max(dated.sample.seconds, MIN_SECONDS) / unit)
