"""Forecast how long a chain will take as time passes and its data grows, and when it will break its deadlines."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from chainflow.deadlines.duration_model import DurationModel
from chainflow.deadlines.estimates import Estimate, Uncertain
from chainflow.deadlines.fitting.growth import Point
from chainflow.deadlines.fitting.patterns import YEAR, years_between
from chainflow.deadlines.fitting.seasons import RunDate
from chainflow.deadlines.fitting.trend import LONG_SPAN
from chainflow.deadlines.projection import Projection
from chainflow.deadlines.run_estimate import RunEstimate
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.errors import Refused
from chainflow.protocols.states import StepState

# The forecast reaches up to this multiple of the largest volume seen, and this many years ahead.
MAX_VOLUME_FACTOR, MAX_YEARS = 1000, 30
# What would multiply by more than this in a year is starting up, or being tried out. It says nothing of a year.
_MAX_YEARLY_FACTOR = 100
_MAX_VOLUME = 2**63
# A search stops within this share of its answer.
_PRECISION = 1 / 500
_LOW, _LIKELY, _HIGH = range(3)


class BreachPoint(NamedTuple):
    """The volume and the day at which a deadline is first missed. None means unknown, or out of reach."""

    volume: int | None
    day: date | None


class Breach(NamedTuple):
    """The range of points at which one deadline breaks. `step` is empty for the whole run."""

    step: str
    allowed: float
    earliest: BreachPoint
    likely: BreachPoint
    latest: BreachPoint


class StepForecast(NamedTuple):
    """Says how one step's duration grows, and what it comes to at the forecast's target."""

    step: str
    runs: int
    law: str | None
    could_be: list[str]
    worse_than_linear: bool
    volume: int | None
    seconds_now: Estimate
    seconds: Estimate
    points: list[Point]


class Target(NamedTuple):
    """A point that a forecast is made for. Without a volume, the chain has the one that is expected by then."""

    moment: datetime
    volume: float | None = None


@dataclass(frozen=True)
class Forecast:
    """A chain's expected duration and deadline breaches, by its trend or at a given volume or rate of growth."""

    model: DurationModel
    # The seconds from the planned time to each deadline, by step.
    allowed: Mapping[str, float]
    now: datetime
    asked_volume: int | None = None
    # The growth per year: 0.4 is 40%.
    asked_growth: float | None = None
    # The ends that have a deadline, and the run's, by target and seasons. The searches ask for many of them twice.
    _ends: dict[tuple[Target, frozenset[str]], dict[str, Estimate | None]] = field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        if (self.asked_volume or self.asked_growth is not None) and (reason := self.model.why_not_by_volume):
            raise Refused(
                f"{self.model.chain.name} cannot be forecast at another volume: {reason}"
                " For its trend by date, leave out --volume and --growth."
            )

    @property
    def volume_now(self) -> int | None:
        """Return the largest of the last three volumes, which ignores a small correction run."""
        return max(self.model.volumes[-3:], default=None)

    @cached_property
    def horizon(self) -> datetime | None:
        """Return the last moment that the forecast has a date for, or None if it has no dates."""
        farthest = self.now + MAX_YEARS * YEAR
        if self.asked_growth is not None:
            return farthest
        return (
            min(self.model.horizon, farthest)
            if self.model.has_dates and self.model.horizon > self.now
            else None
        )

    @cached_property
    def shows_years(self) -> bool:
        """Return whether the history is long and steady enough for figures a year ahead, or a growth was given."""
        model = self.model
        if self.asked_growth is not None:
            return True
        if model.last - model.first < LONG_SPAN or not self.horizon or self.horizon < self.now + YEAR:
            return False
        then, today = (self._likely_size(Target(moment)) for moment in (self.now + YEAR, self.now))
        return then <= _MAX_YEARLY_FACTOR * today

    @cached_property
    def growth(self) -> float | None:
        """Return the growth of the chain's volume over the year after its last run, as asked for or by its trend."""
        lead = self.model.history.lead
        if self.asked_growth is not None or not (lead and self.shows_years):
            return self.asked_growth
        return self.growth_of(str(self.model.history.lead_step))

    def growth_of(self, step: str) -> float | None:
        """Return how much a step's own volume grows in a year by its trend, if it has one."""
        stats, last = self.model.history.steps[step], self.model.last
        if not (stats.has_volume and (trend := stats.volume_trend) and trend.horizon >= last + YEAR):
            return None
        then, today = (trend.at(RunDate(moment, frozenset())).likely for moment in (last + YEAR, last))
        return then / today - 1

    @cached_property
    def target(self) -> Target:
        """Return the volume that was asked for, or else a year from now, or else today."""
        if self.asked_volume:
            return self.reaching(self.asked_volume)
        return Target(self.now + YEAR * self.shows_years)

    @cached_property
    def volume(self) -> int | None:
        return self.volume_at(self.target)

    @cached_property
    def duration(self) -> Estimate:
        return self.duration_at(self.target)

    @cached_property
    def critical_path(self) -> list[str]:
        return self._projection.path_to(self._projection.last)

    @cached_property
    def unknown_steps(self) -> list[str]:
        """Return the steps that would run but have no history, and so count as taking no time."""
        chain, known = self.model.chain, self.model.history.steps
        return [step for step in self._projection.ends if step not in known and not chain.steps[step].skip]

    @cached_property
    def years(self) -> list[tuple[date, int | None, Estimate]]:
        """Return the day, volume and duration for today and up to three years on, if those can be told."""
        moments = [self.now + YEAR * count for count in range(4)] if self.shows_years else []
        targets = [Target(moment) for moment in moments if self.horizon and moment <= self.horizon]
        return [(each.moment.date(), self.volume_at(each), self.duration_at(each)) for each in targets]

    @cached_property
    def breaches(self) -> list[Breach]:
        return [
            Breach(step, seconds, *(self._breach_point(seconds, step, b) for b in (_HIGH, _LIKELY, _LOW)))
            for step, seconds in self.allowed.items()
        ]

    def steps(self) -> Iterator[StepForecast]:
        for name in self.model.chain.steps:
            stats = self.model.history.steps.get(name)
            if stats and stats.status.state is not StepState.STOPPED:
                volume, seconds = self._step_at(name, self.target)
                yield StepForecast(
                    step=name,
                    runs=stats.count,
                    law=stats.fit.model.value if stats.fit else None,
                    could_be=[law.value for law in stats.fit.alternatives] if stats.fit else [],
                    worse_than_linear=bool(stats.fit and stats.fit.is_worse_than_linear),
                    volume=volume,
                    seconds_now=self._step_at(name, Target(self.now))[1].rounded(),
                    seconds=seconds.rounded(),
                    points=stats.points,
                )

    def duration_at(self, target: Target, seasons: frozenset[str] | None = None) -> Estimate:
        """Estimate the runs of these seasons or, by default, a range for those of all."""

        def duration_in(seasons: frozenset[str]) -> Estimate:
            return self._end(target, seasons) or Estimate.exactly(0)

        return self._over_seasons(duration_in) if seasons is None else duration_in(seasons)

    def volume_at(self, target: Target, seasons: frozenset[str] | None = None) -> int | None:
        """Return the chain's volume in the runs of these seasons or, by default, in the typical ones."""
        if not (lead := self.model.history.lead):
            return None
        date = RunDate(target.moment, self.model.rhythm.typical if seasons is None else seasons)
        return _whole(self._given_volume(target, date.seasons) or lead.usual_volume(date))

    def reaching(self, volume: float, seasons: frozenset[str] | None = None) -> Target:
        """Return the target at which the chain has this volume: on the day that it grows to it, if it grows."""
        if not self.horizon:
            return Target(self.now, volume)
        start = self.model.first if self.asked_growth is None else self.model.last

        def volume_after(days: int) -> int:
            return self.volume_at(Target(start + timedelta(days)), seasons) or 0

        days = range((self.horizon - start).days)
        if volume_after(days[-1]) <= volume_after(0):
            return Target(self.now, volume)
        return Target(start + timedelta(bisect_left(days, volume, key=volume_after)), volume)

    def _given_volume(self, target: Target, seasons: frozenset[str]) -> Uncertain | None:
        """Return the chain's volume, unless it is left to its trend."""
        lead = self.model.history.lead
        if target.volume or not (lead and lead.volume_trend and self.volume_now):
            return Uncertain(target.volume) if target.volume else None
        if self.asked_growth is None and self.model.has_dates:
            return None
        trend = lead.volume_trend
        latest = trend.at(RunDate(trend.last, seasons)) if trend.has_slope else Uncertain(self.volume_now)
        years = min(max(0, years_between(trend.last, target.moment)), MAX_YEARS)
        return latest * Uncertain(min((1 + (self.asked_growth or 0)) ** years, _MAX_VOLUME))

    def _estimate(self, target: Target, seasons: frozenset[str]) -> RunEstimate:
        return self.model.estimate(RunDate(target.moment, seasons), self._given_volume(target, seasons))

    def _end(self, target: Target, seasons: frozenset[str], step: str = WHOLE_RUN) -> Estimate | None:
        if (key := (target, seasons)) not in self._ends:
            estimate = self._estimate(target, seasons)
            self._ends[key] = {name: estimate.end(name) for name in {WHOLE_RUN, *self.allowed}}
        return self._ends[key][step]

    @cached_property
    def _projection(self) -> Projection:
        return self._estimate(self.target, self.model.rhythm.typical).likely

    def _over_seasons(self, estimate_in: Callable[[frozenset[str]], Estimate]) -> Estimate:
        each = {seasons: estimate_in(seasons) for seasons in set(self.model.rhythm[:3])}
        lows, _, highs = zip(*each.values(), strict=True)
        return Estimate(min(lows), each[self.model.rhythm.typical].likely, max(highs))

    def _step_at(self, step: str, target: Target) -> tuple[int | None, Estimate]:
        """Return the step's own volume, if it reports one, and its duration."""
        stats, typical = self.model.history.steps[step], RunDate(target.moment, self.model.rhythm.typical)

        def volume_on(date: RunDate) -> Uncertain | None:
            return stats.volume_given(date, self._given_volume(target, date.seasons))

        def duration_in(seasons: frozenset[str]) -> Estimate:
            return stats.duration(date := RunDate(target.moment, seasons), volume_on(date)).estimate

        volume = _whole(volume_on(typical) or stats.usual_volume(typical)) if stats.has_volume else None
        return volume, self._over_seasons(duration_in)

    def _likely_size(self, target: Target) -> float:
        return self.volume_at(target) or self.duration_at(target).likely

    def _breach_point(self, seconds: float, step: str, bound: int) -> BreachPoint:
        """Find where a bound of the duration passes `seconds`, for the heaviest runs, which are late first."""
        seasons = self.model.rhythm.heaviest

        def is_late(target: Target) -> bool:
            end = self._end(target, seasons, step)
            return bool(end and end[bound] > seconds)

        most_days = (self.horizon - self.now).days if self.horizon else 0
        days = _first_true(lambda days: is_late(Target(self.now + timedelta(days))), 0, 7, most_days)
        day = None if days is None else (self.now + timedelta(days)).date()
        if self.model.why_not_by_volume:
            return BreachPoint(None, day)
        largest = max(self.model.volumes)
        most = largest * MAX_VOLUME_FACTOR
        return BreachPoint(_first_true(lambda n: is_late(self.reaching(n, seasons)), 1, largest, most), day)


def _first_true(holds: Callable[[int], bool], least: int, guess: int, most: int) -> int | None:
    """Return about the least number for which a test holds: by doubling from a guess, and then by halving the gap."""
    fails, passes = least - 1, min(guess, most)
    while not holds(passes):
        if passes >= most:
            return least if holds(least) else None
        fails, passes = passes, min(2 * passes, most)
    if fails < least and holds(least):
        return least
    while passes - fails > max(1, passes * _PRECISION):
        middle = (fails + passes) // 2
        fails, passes = (fails, middle) if holds(middle) else (middle, passes)
    return passes


def _whole(volume: Uncertain | None) -> int | None:
    return max(1, round(min(volume.likely, _MAX_VOLUME))) if volume else None
