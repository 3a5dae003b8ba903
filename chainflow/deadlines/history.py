"""Load a chain's successful runs, and estimate its steps from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from sqlalchemy import Connection

from chainflow.deadlines.estimates import Estimate, Uncertain
from chainflow.deadlines.fitting.seasons import RunDate
from chainflow.deadlines.step_statistics import RECENT_RUNS, DatedSample, StepSample, StepStatistics
from chainflow.definitions.chain import Chain
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.store.queries import run_history, runs
from chainflow.store.queries.run_history import StepTiming

# How many runs are read, so that the cost never grows with the store. A huge chain gets fewer.
MAX_RUNS, MAX_SAMPLED_RUNS, _MIN_RUNS = 60, 200, 8
_MAX_TIMINGS, _MAX_SAMPLED_TIMINGS = 9000, 20_000
# The share of a sample that goes to the newest runs, which show today's level.
_NEWEST_SHARE = 0.15
# An older instance that needed more restarts than this is left out of a sample.
_MAX_RESTARTS = 3
# A trial is smaller than every real run by this factor. Only so many may lie among the real ones.
_TRIAL_FACTOR, _MAX_LATE_TRIALS = 20, 2


@dataclass(frozen=True)
class PastInstance:
    """An instance that succeeded, in however many runs."""

    planned: datetime
    steps: Mapping[str, StepSample]
    facts: Mapping[str, bool | None] | None = None


def volume_of(counters: Mapping[str, int] | None) -> int | None:
    volume = counters.get("volume", counters.get("read")) if counters else None
    return volume if volume and 0 < volume < 2**63 else None


class ChainHistory:
    """A chain's successful instances, oldest first, and the statistics of each step."""

    def __init__(self, instances: Sequence[PastInstance]) -> None:
        # The step that handles the most. Its volume stands for the chain's.
        self.lead_step = _lead_step(instances)
        trials = _trials([self._size_of(past) for past in instances])
        self.instances = [past for place, past in enumerate(instances) if place not in trials]
        # The instances that are left out, since they were far smaller than the real ones.
        self.trials = [instances[place] for place in sorted(trials)]
        samples = defaultdict(list)
        for key, past in enumerate(self.instances):
            date, volume = RunDate.of(past.planned), self.volume_in(past)
            for name, sample in past.steps.items():
                samples[name].append(DatedSample(key, date, volume, sample))
        lead = StepStatistics(samples[self.lead_step]) if self.lead_step else None
        self.lead = lead if lead and lead.has_volume else None
        self.steps = {
            name: lead if lead and name == self.lead_step else StepStatistics(each, self.lead)
            for name, each in samples.items()
        }

    @property
    def facts(self) -> Mapping[str, bool | None]:
        return (self.instances[-1].facts or {}) if self.instances else {}

    def expected(
        self, step: str, planned: datetime, volumes: Mapping[str, float | None] | None = None
    ) -> Estimate | None:
        """Estimate a step's duration in the run that is planned for then. Return None if it has no history.

        `planned` must be in the zone of the chain's runs. `volumes` has those that are known already, by step.
        """
        if (stats := self.steps.get(step)) is None:
            return None
        date, volumes = RunDate.of(planned), volumes or {}
        if stats.has_volume and (own := volumes.get(step)):
            return stats.duration(date, Uncertain(own)).estimate
        return stats.duration(date, stats.volume_given(date, self.chain_volume(date, volumes))).estimate

    def chain_volume(self, date: RunDate, volumes: Mapping[str, float | None]) -> Uncertain | None:
        """Return a run's volume: that of the lead step or, failing that, what the other steps' volumes suggest."""
        if volume := volumes.get(self.lead_step or ""):
            return Uncertain(volume)
        known = ((self.steps[name], n) for name, n in volumes.items() if n and name in self.steps)
        hints = [hint for stats, volume in known if (hint := stats.chain_volume_at(date, volume))]
        return sorted(hints, key=lambda hint: hint.likely)[len(hints) // 2] if hints else None

    def volume_in(self, past: PastInstance) -> int | None:
        return past.steps[self.lead_step].volume if self.lead_step in past.steps and self.lead_step else None

    def _size_of(self, past: PastInstance) -> float | None:
        if self.lead_step:
            return self.volume_in(past)
        # Less than a second is mostly the start of a process, which varies widely.
        return max(1, sum(sample.seconds for sample in past.steps.values()))


def read_history(tx: Connection, chain: Chain, most_runs: int = MAX_RUNS) -> ChainHistory:
    """Load the history from the chain's newest runs, which is all that the next run needs."""
    most = _affordable(chain, most_runs, _MAX_TIMINGS)
    return _history_of(tx, chain, runs.latest(tx, most, chain_name=chain.name))


def sample_history(tx: Connection, chain: Chain) -> ChainHistory:
    """Load the history from the newest runs and from a sample of all the others, to see a trend."""
    most = _affordable(chain, MAX_SAMPLED_RUNS, _MAX_SAMPLED_TIMINGS)
    loaded = runs.latest(tx, most, chain_name=chain.name)
    if len(loaded) == most:
        del loaded[max(_MIN_RUNS // 2, round(most * _NEWEST_SHARE)) :]
        loaded += run_history.sample_before(tx, loaded[-1], most - len(loaded))
        wanted = [run for run in loaded if run.state is RunState.SUCCEEDED]
        for _ in range(_MAX_RESTARTS):
            earlier = {run.restart_of for run in wanted if run.restart_of}
            loaded += run_history.with_ids(tx, earlier - {run.id for run in loaded})
            wanted = [run for run in loaded if run.id in earlier]
    return _history_of(tx, chain, loaded)


def _affordable(chain: Chain, most_runs: int, most_timings: int) -> int:
    return min(most_runs, max(_MIN_RUNS, most_timings // len(chain.steps)))


def _history_of(tx: Connection, chain: Chain, loaded: Sequence[RunRecord]) -> ChainHistory:
    by_id = {run.id: run for run in sorted(loaded, key=lambda run: run.id)}
    ends = {
        (run.instance_id, run.generation): run for run in by_id.values() if run.state is RunState.SUCCEEDED
    }
    complete = [end for end in ends.values() if _has_first_run(end, by_id)]
    end_of = {run.id: ends[key] for run in loaded if (key := (run.instance_id, run.generation)) in ends}
    by_end = defaultdict(list)
    for timing in run_history.step_timings(tx, end_of) if end_of else ():
        by_end[end_of[timing.run_id].id].append(timing)
    return ChainHistory(
        [PastInstance(end.planned, dict(_samples(by_end[end.id], chain)), end.facts) for end in complete]
    )


def _has_first_run(run: RunRecord, by_id: Mapping[int, RunRecord]) -> bool:
    """Return whether the instance's runs were all loaded. Without one, a resumed step would look like a quick one."""
    while run.restart_of in by_id and run.restart_of:
        run = by_id[run.restart_of]
    return not run.restart_of


def _lead_step(instances: Sequence[PastInstance]) -> str | None:
    totals: Counter[str] = Counter()
    for past in instances[-MAX_RUNS:]:
        totals.update({name: sample.volume for name, sample in past.steps.items() if sample.volume})
    lately = {
        name for past in instances[-RECENT_RUNS:] for name, sample in past.steps.items() if sample.volume
    }
    return max((name for name in totals if name in lately), key=totals.__getitem__, default=None)


def _trials(sizes: Sequence[float | None]) -> set[int]:
    """Return the places of the runs that were far smaller than the rest, and either few or before them all."""
    ranked = sorted(((size, place) for place, size in enumerate(sizes) if size), reverse=True)
    for count, ((larger, _), (smaller, _)) in enumerate(pairwise(ranked), 1):
        if larger > _TRIAL_FACTOR * smaller:
            real, small = ({place for _, place in part} for part in (ranked[:count], ranked[count:]))
            are_trials = len(real) > 1 and (len(small) <= _MAX_LATE_TRIALS or max(small) < min(real))
            return small if are_trials else set()
    return set()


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
