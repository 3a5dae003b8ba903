"""Forecast how long a chain will take as its data grows, and when it will break its deadlines."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import combinations
from statistics import median
from typing import NamedTuple

from chainflow.deadlines.estimates import Estimate, Point, no_fit_reason
from chainflow.deadlines.history import ChainHistory, PastInstance
from chainflow.deadlines.projection import ParallelLimits, Projection, RemainingWork, RunPosition, project
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import Refused, counted
from chainflow.protocols.states import StepState, StepStatus

YEAR = timedelta(days=365.25)
# The forecast reaches up to this multiple of the largest volume seen, and this many years ahead.
MAX_VOLUME_FACTOR, MAX_YEARS = 1000, 30
# A shorter history is too little to estimate the yearly growth from.
_MIN_HISTORY = timedelta(days=56)
_LOW, _LIKELY, _HIGH = range(3)


class BreachPoint(NamedTuple):
    """The volume and the day at which a deadline is first missed. None means beyond the forecast's reach."""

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
    """Says how one step's duration grows, and what it comes to at the forecast's volume."""

    step: str
    runs: int
    law: str | None
    could_be: list[str]
    worse_than_linear: bool
    volume: int | None
    seconds_now: Estimate
    seconds: Estimate
    points: list[Point]


class DurationModel:
    """A model of a chain's duration as a function of its volume."""

    def __init__(self, chain: Chain, history: ChainHistory, limits: ParallelLimits) -> None:
        """Build the model. Raises Refused if the history is too thin for a forecast."""
        self.chain, self.history, self._limits = chain, history, limits
        self.measured = [(past, volume) for past in history.instances if (volume := history.volume_in(past))]
        refusal = f"{chain.name} cannot be forecast"
        if not history.instances:
            raise Refused(f"{refusal}: it has no successful run yet. It needs three, of different volumes.")
        if not self.measured:
            raise Refused(
                f"{refusal}: none of its steps reports a volume. A chunk step does; any other may report"
                " a counter named 'volume' or 'read'."
            )
        if reason := no_fit_reason([volume for _, volume in self.measured]):
            raise Refused(
                f"{refusal} from {counted(len(self.measured), 'successful run')}: {reason}."
                " Run it on more or less data first."
            )
        self.largest = max(volume for _, volume in self.measured)
        if self.projection(self.largest).end is None:
            raise Refused(
                f"{refusal}: by today's rules, it does not succeed if its steps end as they used to."
            )

    def projection(self, volume: float, bound: int = _LIKELY) -> Projection:
        steps = self.history.steps
        return self._project(lambda name: steps[name].expected(steps[name].volume_at(volume))[bound])

    def at(self, volume: float) -> Estimate:
        ends = [self.projection(volume, bound).end for bound in (_LOW, _LIKELY, _HIGH)]
        known = [end for end in ends if end is not None] or [0]
        return Estimate(min(known), ends[_LIKELY] or max(known), max(known))

    def observed(self) -> Iterator[Point]:
        """Yield the volume and duration of each past instance, without the time spent waiting for restarts."""
        for past, volume in self.measured:
            projection = self._replay(past)
            if projection.end and all(s in past.steps for s in projection.ends if s in self.history.steps):
                yield Point(volume, projection.end)

    def volume_exceeding(self, seconds: float, step: str, bound: int) -> int | None:
        """Return the least volume at which the run, or the step, takes longer than `seconds`."""

        def is_late(volume: int) -> bool:
            projection = self.projection(volume, bound)
            return ((projection.ends.get(step) if step else projection.end) or 0) > seconds

        fits, late = 0, self.largest * MAX_VOLUME_FACTOR
        if not is_late(late):
            return None
        while late - fits > max(1, late / 2000):
            middle = max(fits + 1, math.isqrt(max(fits, 1) * late))
            fits, late = (fits, middle) if is_late(middle) else (middle, late)
        return late

    def _replay(self, past: PastInstance) -> Projection:
        return self._project(lambda name: past.steps[name].seconds if name in past.steps else 0)

    def _project(self, seconds_of: Callable[[str], float]) -> Projection:
        def work_of(name: str) -> RemainingWork:
            stats = self.history.steps.get(name)
            if stats is None or self.chain.steps[name].skip:
                return RemainingWork(0, StepStatus.succeeded())
            never_ends = stats.status.state is StepState.STOPPED
            return RemainingWork(math.inf if never_ends else seconds_of(name), stats.status)

        return project(self.chain, work_of, self._limits, RunPosition(facts=self.history.facts))


@dataclass(frozen=True)
class Forecast:
    """A chain's expected duration and deadline breaches, at a given volume or rate of growth."""

    model: DurationModel
    # The seconds from the planned time to each deadline, by step.
    allowed: Mapping[str, float]
    now: datetime
    asked_volume: int | None = None
    # The growth per year: 0.4 is 40%.
    asked_growth: float | None = None

    @cached_property
    def baseline(self) -> tuple[PastInstance, int]:
        """Return today's instance and volume: the largest of the last three, which ignores a small correction run."""
        return max(reversed(self.model.measured[-3:]), key=lambda pair: pair[1])

    @cached_property
    def growth(self) -> float | None:
        """Return the yearly growth that was asked for, or else the median over all pairs of past runs."""
        if self.asked_growth is not None:
            return self.asked_growth
        rates = [
            math.log(later / earlier) / ((second.planned - first.planned) / YEAR)
            for (first, earlier), (second, later) in combinations(self.model.measured, 2)
            if abs(second.planned - first.planned) >= _MIN_HISTORY / 2
        ]
        times = [past.planned for past, _ in self.model.measured]
        return math.expm1(median(rates)) if max(times) - min(times) >= _MIN_HISTORY else None

    @cached_property
    def volume(self) -> int:
        """Return the volume that was asked for, or else that of a year from now, or else today's."""
        return self.asked_volume or self._volume_on(self.now + YEAR)

    @cached_property
    def duration(self) -> Estimate:
        return self.model.at(self.volume)

    @cached_property
    def critical_path(self) -> list[str]:
        projection = self.model.projection(self.volume)
        return projection.path_to(projection.last)

    @cached_property
    def unknown_steps(self) -> list[str]:
        """Return the steps that would run but have no history, and so count as taking no time."""
        chain, known = self.model.chain, self.model.history.steps
        reached = self.model.projection(self.volume).ends
        return [step for step in reached if step not in known and not chain.steps[step].skip]

    @cached_property
    def years(self) -> list[tuple[date, int, Estimate]]:
        """Return the day, volume and duration for today and the next three years, if the growth is known."""
        moments = [self.now + YEAR * count for count in range(4)] if self.growth is not None else []
        return [(at.date(), volume := self._volume_on(at), self.model.at(volume)) for at in moments]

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
                volume = stats.volume_at(self.volume)
                yield StepForecast(
                    step=name,
                    runs=stats.count,
                    law=stats.fit.model.value if stats.fit else None,
                    could_be=[law.value for law in stats.fit.alternatives] if stats.fit else [],
                    worse_than_linear=bool(stats.fit and stats.fit.is_worse_than_linear),
                    volume=round(volume) if volume and stats.has_volume else None,
                    seconds_now=stats.expected(stats.volume_at(self.baseline[1])).rounded(),
                    seconds=stats.expected(volume).rounded(),
                    points=list(stats.points),
                )

    def _volume_on(self, moment: datetime) -> int:
        past, volume = self.baseline
        years = min(max(0, (moment - past.planned) / YEAR), MAX_YEARS)
        return max(1, round(min(volume * (1 + (self.growth or 0)) ** years, 2**63)))

    def _breach_point(self, seconds: float, step: str, bound: int) -> BreachPoint:
        past, today = self.baseline
        volume = self.model.volume_exceeding(seconds, step, bound)
        if volume and volume <= today:
            return BreachPoint(volume, self.now.date())
        if not (volume and self.growth and self.growth > 0):
            return BreachPoint(volume, None)
        years = math.log(volume / today) / math.log1p(self.growth)
        day = max(self.now, past.planned + YEAR * years).date() if years <= MAX_YEARS else None
        return BreachPoint(volume, day)
