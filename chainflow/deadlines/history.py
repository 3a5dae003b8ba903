"""Load a chain's successful runs, and derive statistics for its steps from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from math import log
from statistics import linear_regression, median, mode
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.deadlines.estimates import (
    Estimate,
    GrowthFit,
    Point,
    estimate_typical,
    fit_growth,
    no_fit_reason,
)
from chainflow.definitions.chain import Chain
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.store.queries import run_history, runs
from chainflow.store.queries.run_history import StepTiming

# How many of the newest runs are read, so that the cost never grows with the store. A huge chain gets fewer.
MAX_RUNS, _MIN_RUNS, _MAX_TIMINGS = 60, 8, 30_000
# Without a growth model, only this many recent runs count, so that a drift is followed.
_RECENT = 7
_IN_A_ROW = 5


class StepSample(NamedTuple):
    """The duration, volume and result of one step in one past instance."""

    seconds: float
    volume: int | None = None
    status: StepStatus = StepStatus.succeeded()


@dataclass(frozen=True)
class PastInstance:
    """An instance that succeeded, in however many runs."""

    planned: datetime
    steps: Mapping[str, StepSample]
    facts: Mapping[str, bool | None] | None = None


def volume_of(counters: Mapping[str, int] | None) -> int | None:
    volume = counters.get("volume", counters.get("read")) if counters else None
    return volume if volume and 0 < volume < 2**63 else None


class StepStatistics:
    """Estimates a step's duration from its own volume or, if it reports none, from the chain's."""

    def __init__(self, samples: Sequence[tuple[StepSample, int | None]]) -> None:
        """Take each sample together with the chain's volume in its run, oldest first."""
        self.status = mode(sample.status for sample, _ in reversed(samples[-_RECENT:]))
        samples = [pair for pair in samples if pair[0].status.state is self.status.state]
        self.count = len(samples)
        self.has_volume = any(sample.volume for sample, _ in samples[-_RECENT:])
        measured = [(s.volume if self.has_volume else total, s.seconds) for s, total in samples]
        self.points = [Point(volume, seconds) for volume, seconds in measured if volume]
        self._durations = [sample.seconds for sample, _ in samples[-_RECENT:]]
        pairs = [(total, s.volume) for s, total in samples if s.volume and total and self.has_volume]
        # Its volume is share * chain's ** power: a table of countries, say, does not grow with the sales.
        self._power = 1.0
        if pairs and not no_fit_reason([total for total, _ in pairs]):
            slope, _ = linear_regression([log(total) for total, _ in pairs], [log(own) for _, own in pairs])
            self._power = round(min(max(slope, 0), 2), 2)
        self._share = median(own / total**self._power for total, own in pairs[-_RECENT:]) if pairs else 1

    @cached_property
    def fit(self) -> GrowthFit | None:
        return fit_growth(self.points)

    @cached_property
    def _drift(self) -> float:
        """Return a correction factor if the latest runs all lie on one side of the fit, and otherwise 1."""
        if self.fit is None or len(self.points) <= _RECENT:
            return 1
        ratios = [seconds / self.fit.at(volume).likely for volume, seconds in self.points[-_IN_A_ROW:]]
        return median(ratios) if min(ratios) > 1 or max(ratios) < 1 else 1

    def volume_at(self, chain_volume: float | None) -> float | None:
        return chain_volume and self._share * chain_volume**self._power

    def chain_volume_at(self, volume: float) -> float | None:
        """Infer the chain's volume from the step's. Return None if the two are only weakly related."""
        return (volume / self._share) ** (1 / self._power) if self.has_volume and self._power > 0.5 else None

    def expected(self, volume: float | None) -> Estimate:
        """Estimate the duration at the step's own volume, as `volume_at` returns it."""
        if volume and self.fit:
            return self.fit.at(volume).times(self._drift)
        if volume and self.has_volume:
            return self._in_proportion(volume)
        return estimate_typical(self._durations)

    def _in_proportion(self, volume: float) -> Estimate:
        """Scale recent durations linearly, for lack of a fit. The range allows for constant to quadratic growth."""
        recent = self.points[-_RECENT:]
        low, likely, high = estimate_typical([seconds * volume / then for then, seconds in recent])
        ratio = volume / median(point.volume for point in recent)
        spread = max(ratio, 1 / ratio)
        return Estimate(low / spread, likely, high * spread)


class ChainHistory:
    """A chain's successful instances, oldest first, and the statistics of each step."""

    def __init__(self, instances: Sequence[PastInstance]) -> None:
        self.instances = instances
        totals: Counter[str] = Counter()
        for past in instances:
            totals.update({name: sample.volume for name, sample in past.steps.items() if sample.volume})
        # The step that handles the most. Its volume stands for the chain's.
        self.lead_step = max(totals, key=totals.__getitem__, default=None)
        samples = defaultdict(list)
        for past in instances:
            for name, sample in past.steps.items():
                samples[name].append((sample, self.volume_in(past)))
        self.steps = {name: StepStatistics(each) for name, each in samples.items()}

    def volume_in(self, past: PastInstance) -> int | None:
        return past.steps[self.lead_step].volume if self.lead_step in past.steps and self.lead_step else None

    def chain_volume(self, volumes: Mapping[str, float | None]) -> float | None:
        """Return a run's volume: that of the lead step or, failing that, what the other steps' volumes suggest."""
        known = ((self.steps[name], n) for name, n in volumes.items() if n and name in self.steps)
        hints = [hint for stats, volume in known if (hint := stats.chain_volume_at(volume))]
        return volumes.get(self.lead_step or "") or (median(hints) if hints else None)

    def expected(self, step: str, volumes: Mapping[str, float | None]) -> Estimate | None:
        """Estimate a step's duration in a run whose steps have these volumes. Return None if it has no history."""
        if (stats := self.steps.get(step)) is None:
            return None
        own = volumes.get(step) if stats.has_volume else None
        return stats.expected(own or stats.volume_at(self.chain_volume(volumes)))

    @property
    def facts(self) -> Mapping[str, bool | None]:
        return (self.instances[-1].facts or {}) if self.instances else {}


def read_history(tx: Connection, chain: Chain) -> ChainHistory:
    """Load the history from the chain's newest runs."""
    most = max(_MIN_RUNS, min(MAX_RUNS, _MAX_TIMINGS // len(chain.steps)))
    latest = runs.latest(tx, most, chain_name=chain.name)[::-1]
    ends = {(run.instance_id, run.generation): run for run in latest if run.state is RunState.SUCCEEDED}
    end_of = {run.id: ends[key] for run in latest if (key := (run.instance_id, run.generation)) in ends}
    by_end = defaultdict(list)
    for timing in run_history.step_timings(tx, end_of) if end_of else ():
        by_end[end_of[timing.run_id].id].append(timing)
    complete = (end for end in ends.values() if _has_first_run(end, latest))
    instances = [
        PastInstance(end.planned, dict(_samples(by_end[end.id], chain)), end.facts) for end in complete
    ]
    return ChainHistory(instances)


def _has_first_run(end: RunRecord, latest: Sequence[RunRecord]) -> bool:
    """Return whether the instance's first run was loaded. Without it, a resumed step would look like a quick one."""
    return any(run.generation == end.generation and not run.restart_of for run in latest)


def _samples(step_timings: Sequence[StepTiming], chain: Chain) -> Iterable[tuple[str, StepSample]]:
    """Yield a sample for each step that ran in one attempt. A retry or a restart may resume from a checkpoint."""
    executions = Counter((timing.name, timing.epoch) for timing in step_timings)
    for timing in step_timings:
        name = chain.names.find(timing.name)
        if name and timing.ended_at and timing.attempts == 1 == executions[timing.name, timing.epoch]:
            seconds = (timing.ended_at - timing.started_at).total_seconds()
            status = StepStatus(timing.state, timing.error_code, timing.exit_status)
            volume = volume_of(timing.counters) if timing.state is StepState.SUCCEEDED else None
            yield name, StepSample(seconds, volume, status)
