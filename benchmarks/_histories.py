"""Seeded histories of one chain, whose true law is known, so that its future can be drawn as well as its past."""

import math
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from chainflow.deadlines.history import PastInstance
from chainflow.deadlines.step_statistics import StepSample
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain

TODAY, YEAR = datetime(2026, 3, 2, 1, tzinfo=UTC), 365.25
STAGES = (("extract",), ("pair", "north", "south", "west"), ("load",), ("report",))
CHAIN = read_chain(
    Document(
        """
steps: {extract: {run: x}, pair: {run: x}, north: {run: x}, south: {run: x}, west: {run: x}, load: {run: x},
        report: {run: x}}
rules: |
  TRUE                                    -> START extract
  extract SUCCEEDED                       -> START pair, north, south, west
  ALL(pair, north, south, west) SUCCEEDED -> START load
  load SUCCEEDED                          -> START report
  report SUCCEEDED                        -> END
""",
        "nightly.yaml",
    )
)
# Today's seconds, the power of the volume, and whether the step reports that volume.
_STEPS = {
    "extract": (1800, 1, True),
    "pair": (1500, 2, True),
    **dict.fromkeys(("north", "south", "west"), (2000, 1, False)),
    "load": (2400, 1, True),
    "report": (600, 0, False),
}
# The length of a step's stretches of even pace, as a share of its work.
STRETCH = 0.05


@dataclass(frozen=True)
class Kind:
    """A kind of history. Each seed draws its own figures around these."""

    runs: int = 365
    days_apart: float = 1
    # Of each step's duration. The runs also have a share of it in common.
    noise: float = 0.06
    # The logarithm of a year's factor, for the volumes.
    growth: float = 0.3
    has_volumes: bool = True
    has_rhythm: bool = False
    # The chance that a step takes 1.5 to 4 times as long.
    outliers: float = 0
    changes_level: bool = False
    grows_apart: bool = False
    # The volumes were flat until some months ago.
    bends: bool = False
    # The machine's speed takes a random walk, by this much in a year.
    wander: float = 0


MONTH = YEAR / 12
KINDS = {
    "nightly": Kind(),
    "30 steep nights": Kind(runs=30, growth=4),
    "monthly": Kind(runs=18, days_apart=MONTH),
    "6 months": Kind(runs=6, days_apart=MONTH),
    "noisy": Kind(noise=0.2),
    "no volumes": Kind(runs=120, has_volumes=False),
    "weekly rhythm": Kind(has_rhythm=True),
    "outliers": Kind(outliers=0.03),
    "monthly outliers": Kind(runs=24, days_apart=MONTH, outliers=0.03),
    "change of level": Kind(changes_level=True),
    "monthly change": Kind(runs=24, days_apart=MONTH, changes_level=True),
    "steps grow apart": Kind(runs=18, days_apart=MONTH, grows_apart=True),
    "growth sets in": Kind(growth=0.6, bends=True),
    "wandering speed": Kind(wander=0.15),
}


@dataclass
class World:
    """The true law of one chain."""

    kind: Kind
    chance: random.Random
    _speeds: list[float] = field(default_factory=lambda: [0.0])

    def __post_init__(self) -> None:
        kind, chance = self.kind, self.chance
        self.span = (kind.runs - 1) * kind.days_apart
        self._noise, self._growth = kind.noise * chance.uniform(0.5, 1.5), kind.growth * chance.uniform(0, 2)
        self._own_growth = chance.uniform(0.8, 1.4) if kind.grows_apart else None
        self._is_by_amount = chance.random() < 0.5
        self._overheads = {step: chance.uniform(0, 0.3) for step in _STEPS}
        weekend = chance.uniform(0.3, 0.8)
        self._week = [chance.uniform(1.1, 1.6), 1, 1, 1, chance.uniform(1, 1.2), weekend, weekend]
        self._changed_on = -(chance.randrange(3, kind.runs * 3 // 4) - 0.5) * kind.days_apart
        self._change = chance.uniform(1.3, 2.5) ** chance.choice((-1, 1))
        # A step's pace, or every volume.
        self._changed = chance.choice(("extract", "load", "north", "volume")) if kind.changes_level else None
        self._flat_until = -chance.uniform(60, 200) if kind.bends else -math.inf

    def past(self) -> list[PastInstance]:
        return [self.run(number * self.kind.days_apart) for number in range(1 - self.kind.runs, 1)]

    def run(self, day: float) -> PastInstance:
        """Draw the run of this many days after today."""
        planned, draw = TODAY + timedelta(days=day), self.chance.lognormvariate
        before = self._change if day < self._changed_on else 1
        volume = self._size(max(day, self._flat_until) / YEAR) * draw(0, self._noise / 2)
        volume *= self._week[planned.weekday()] if self.kind.has_rhythm else 1
        volume /= before if self._changed == "volume" else 1
        machine, steps = draw(0, self._noise / 2) * self._speed(day), {}
        for step, (seconds, power, reports) in _STEPS.items():
            own = math.exp(self._own_growth * day / YEAR) if self._own_growth and step == "pair" else volume
            own *= draw(0, self._noise / 4) if reports else 1
            seconds *= self._overheads[step] + (1 - self._overheads[step]) * own**power
            seconds *= machine * draw(0, self._noise) / (before if self._changed == step else 1)
            seconds *= self.chance.uniform(1.5, 4) if self.chance.random() < self.kind.outliers else 1
            rows = round(own * (1e6 if step == "extract" else 1e5))
            steps[step] = StepSample(seconds, rows if reports and self.kind.has_volumes else None)
        return PastInstance(planned, steps)

    def stretches(self) -> list[float]:
        """Draw the share of a step's time that each stretch of its work takes, between its start-up and its close."""
        pace, slowing, shares = 0.0, self.chance.gauss(0.05, 0.1), []
        for number in range(round(1 / STRETCH)):
            pace = 0.7 * pace + self.chance.gauss(0, 1.5 * self._noise)
            shares.append(math.exp(pace + slowing * number * STRETCH) * STRETCH)
        shares = [self.chance.uniform(0, 0.05), *shares, self.chance.expovariate(1 / 0.015)]
        return [share / sum(shares) for share in shares]

    def _size(self, years: float) -> float:
        """Grow by a steady share, or by the steady amount that gives the same rise over the history."""
        span = self.span / YEAR
        if self._is_by_amount:
            return 1 - years * math.expm1(-self._growth * span) / span
        return math.exp(self._growth * years)

    def _speed(self, day: float) -> float:
        while len(self._speeds) <= (index := round(day + self.span)):
            self._speeds.append(self._speeds[-1] + self.chance.gauss(0, self.kind.wander / math.sqrt(YEAR)))
        return math.exp(self._speeds[index])


def duration_of(run: PastInstance) -> float:
    return sum(max(run.steps[step].seconds for step in stage) for stage in STAGES)
