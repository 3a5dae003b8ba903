"""Predict when a live run will finish, and find its slow steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.history import ChainHistory, volume_of
from chainflow.deadlines.projection import ParallelLimits, Projection, RemainingWork, RunPosition, project
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import listing
from chainflow.protocols.formats import MAX_DURATION
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import facts_of

_MIN_RUNS_FOR_SLOW = 3
# The share of a step after which its live rate counts as much as its history.
_EQUAL_WEIGHT_SHARE = 0.15
# Below this share, a rate reflects start-up time more than the work.
_MIN_SHARE = 0.01
# The relative error of the pace when nearly all of a step has been seen. It is larger earlier on.
_PACE_NOISE = 0.15
_ZERO = Estimate.exactly(0)


class FinishRange(NamedTuple):
    """The range of times at which a run or a step is predicted to finish."""

    earliest: datetime
    likely: datetime
    latest: datetime


class SlowStep(NamedTuple):
    """A step that has taken much longer than expected."""

    step: str
    seconds: float
    expected: Estimate
    volume: float | None


@dataclass(frozen=True)
class Prediction:
    """The predicted finish of a run, or of one of its steps."""

    finish: FinishRange | None
    # From what is under way now to the end.
    critical_path: list[str] = field(default_factory=list)
    # Why there is no finish, or why it is only the earliest.
    caveat: str | None = None
    # How many successful runs it rests on.
    runs: int = 0


@dataclass(frozen=True)
class RunPredictor:
    """Predicts a run's finish from its present state and its chain's history, assuming that steps end as usual."""

    chain: Chain
    run: RunRecord
    steps: Mapping[str, StepRecord]
    history: ChainHistory
    limits: ParallelLimits
    now: datetime
    # The predictor for the live run of each `chain` step.
    nested: Mapping[str, "RunPredictor"] = field(default_factory=dict)
    # The remaining time of each step that a projection has reached.
    _remaining: dict[str, Estimate | None] = field(default_factory=dict, init=False)

    def predict(self, step: str | None = None) -> Prediction:
        """Predict the finish of the step or, with no step, of the whole run."""
        runs, likely = len(self.history.instances), self._projections[1]
        ends = [projection.ends.get(step) if step else projection.end for projection in self._projections]
        if ends[1] is None:
            return Prediction(None, caveat=self._why_no_end(step), runs=runs)
        if not (runs or any(left and left.likely for left in self._remaining.values())):
            return Prediction(None, caveat=f"{self.chain.name} has no successful run to go by")
        path = likely.path_to(step or likely.last)
        # One that ends after the step cannot hold it up.
        before = {step, *takewhile(lambda name: name != step, likely.ends)} if step else likely.causes
        unknown = [name for name, left in self._remaining.items() if left is None and name in before]
        caveat = None
        if unknown:
            caveat = f"at the earliest, since it is unknown how long {listing(unknown, 3)} will take"
        known = [end for end in ends if end is not None]
        spans = (min(known), ends[1], max(known))
        moments = (self.now + timedelta(seconds=min(span, MAX_DURATION.total_seconds())) for span in spans)
        return Prediction(FinishRange(*moments), path, caveat, runs)

    def slow_steps(self) -> Iterator[SlowStep]:
        for name, stats in self.history.steps.items():
            step = self.steps[name]
            is_measurable = step.attempts == 1 and step.state in (StepState.RUNNING, StepState.SUCCEEDED)
            if is_measurable and step.started_at and stats.count >= _MIN_RUNS_FOR_SLOW:
                seconds = ((step.ended_at or self.now) - step.started_at).total_seconds()
                expected = stats.expected(volume := self._volume(name))
                if expected.is_exceeded_by(seconds) and stats.status.state is StepState.SUCCEEDED:
                    yield SlowStep(name, seconds, expected, volume)

    def _why_no_end(self, step: str | None) -> str:
        if paused := [name for name in self.chain.steps if self.steps[name].state is StepState.PAUSED]:
            return f"it waits for an operator at {listing(paused, 3)}"
        aim = f"{step} does not run" if step else "the run does not succeed"
        return f"{aim} if the steps that are left end as usual"

    @cached_property
    def _projections(self) -> list[Projection]:
        position = self._position()

        def at(bound: int) -> Projection:
            def work_of(name: str) -> RemainingWork:
                if name not in self._remaining:
                    self._remaining[name] = self._estimate_remaining(name)
                return RemainingWork((self._remaining[name] or _ZERO)[bound], self._result(name))

            return project(self.chain, work_of, self.limits, position)

        return [at(bound) for bound in range(len(Estimate._fields))]

    def _position(self) -> RunPosition:
        steps = [self.steps[name] for name in self.chain.steps]
        # What is not true yet may become so, as it had by the end of the last successful run.
        current = self.run.facts or {}
        facts = {**self.history.facts, **{fact: True for fact, holds in current.items() if holds}}
        asked = facts_of(self.chain.rule_set)
        settled = {str(fact) for fact in asked if not fact.is_polled} if self.run.facts else set()
        facts |= {fact: holds for fact, holds in current.items() if fact in settled and holds is not None}
        return RunPosition(
            statuses={step.name: step.status for step in steps},
            working=frozenset(step.name for step in steps if step.state is StepState.RUNNING),
            waiting={
                step.name: max(0, ((step.due_at or self.now) - self.now).total_seconds())
                for step in steps
                if step.state in ACTIVE and step.state is not StepState.RUNNING
            },
            facts=facts,
        )

    def _result(self, name: str) -> StepStatus:
        step, stats = self.steps[name], self.history.steps.get(name)
        if step.pending_result:
            return step.pending_result.status
        if step.stopping:
            return StepStatus.stopped()
        return stats.status if stats and not step.skip else StepStatus.succeeded()

    def _estimate_remaining(self, name: str) -> Estimate | None:
        """Estimate the step's remaining time. Return None if nothing is known about it."""
        step, stats = self.steps[name], self.history.steps.get(name)
        traits = self.chain.steps[name].traits
        if step.pending_result or step.skip or step.stopping or traits.handler == "notify":
            return _ZERO
        if stats and stats.status.state is StepState.STOPPED:
            return Estimate.exactly(math.inf)
        if name in self.nested and (inner := self.nested[name].predict()).finish and not inner.caveat:
            return Estimate(*((moment - self.now).total_seconds() for moment in inner.finish))
        is_repeated = step.attempts > 1 or self.run.restart_of
        if is_repeated and traits.resumes and _is_at_a_checkpoint(self._parts[name] or [step]):
            return None
        whole = stats.expected(self._volume(name)) if stats else None
        if step.state is not StepState.RUNNING or not step.started_at:
            return whole
        if by_pace := _remaining_by_pace(step, _pace(step, self._parts[name]), whole):
            return _minus_elapsed(by_pace, self.now.timestamp() - (step.progress.at if step.progress else 0))
        if whole and (share := _share_done(step)) and is_repeated:
            return whole.times(1 - share)
        return whole and _minus_elapsed(whole, (self.now - step.started_at).total_seconds())

    def _volume(self, name: str) -> float | None:
        stats, step = self.history.steps[name], self.steps[name]
        if not stats.has_volume:
            return self._chain_volume
        if whole := _total_volume(step):
            return whole
        guess = stats.volume_at(self._chain_volume)
        so_far = volume_of(step.counters) or 0
        return so_far if so_far > (guess or stats.points[-1].volume) else guess

    @cached_property
    def _parts(self) -> Mapping[str | None, list[StepRecord]]:
        parts = defaultdict(list)
        for step in self.steps.values():
            parts[step.part_of].append(step)
        return parts

    @cached_property
    def _chain_volume(self) -> float | None:
        volumes = {name: _total_volume(self.steps[name]) for name in self.history.steps}
        return self.history.chain_volume(volumes)


def _is_at_a_checkpoint(records: Sequence[StepRecord]) -> bool:
    """Return whether work will resume and has not reported progress yet, so that it may be nearly done."""
    return any(record.context and not record.progress for record in records if record.state not in COMPLETED)


def _share_done(step: StepRecord) -> float:
    progress = step.progress
    return max(0, min(1, progress.done / progress.total)) if progress and progress.total else 0


def _total_volume(step: StepRecord) -> float | None:
    volume = volume_of(step.counters)
    if step.state in COMPLETED or (step.counters and "volume" in step.counters):
        return volume
    return volume / share if volume and (share := _share_done(step)) >= _MIN_SHARE else None


def _pace(step: StepRecord, parts: Sequence[StepRecord] = ()) -> float:
    """Return the share of the step that gets done in a second, or 0 if that is unknown."""
    progress = step.progress
    overall = progress.rate / progress.total if progress and progress.rate and progress.total else 0
    if not (unfinished := [part for part in parts if part.state not in COMPLETED]):
        return max(0, overall)
    # The parts' own paces leave out their starting up, and show a straggler. But one that has only just got its turn
    # says nothing yet.
    together = sum(map(_pace, unfinished)) / len(parts)
    is_settled = all(_pace(part) and _measured_for(part) >= _measured_for(step) / 2 for part in unfinished)
    return together if is_settled else max(together, overall)


def _measured_for(step: StepRecord) -> float:
    return step.progress.at - step.progress.first_at if step.progress else 0


def _remaining_by_pace(step: StepRecord, pace: float, whole: Estimate | None) -> Estimate | None:
    """Estimate the time that was left at the last report. The further the step has come, the less history counts."""
    if not (pace and step.progress and step.progress.total):
        return None
    seen = min(1, (step.progress.done - step.progress.first_done) / step.progress.total)
    if seen < _MIN_SHARE:
        return None
    rest = 1 - _share_done(step)
    live = Estimate.around(rest / pace, _PACE_NOISE / math.sqrt(seen))
    if whole is None:
        return live
    weight = seen**2 / (seen**2 + _EQUAL_WEIGHT_SHARE**2)
    low, likely, high = (weight * a + (1 - weight) * rest * b for a, b in zip(live, whole, strict=True))
    return Estimate(min(low, live.likely), likely, max(high, live.likely))


def _minus_elapsed(expected: Estimate, elapsed: float) -> Estimate:
    """Return the remaining time. The longer a step is overdue, the longer it is expected to go on."""
    likely = max(expected.likely - elapsed, (elapsed - expected.likely) / 2)
    high = max(expected.high - elapsed, likely, elapsed - expected.likely)
    return Estimate(max(0, expected.low - elapsed), likely, high)
