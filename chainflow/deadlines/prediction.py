"""Predict when a live run will finish, and find its slow steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from chainflow.deadlines.estimates import SLOW_MARGIN_SECONDS, Estimate, Scatter, Uncertain
from chainflow.deadlines.fitting.seasons import RunDate
from chainflow.deadlines.history import ChainHistory, volume_of
from chainflow.deadlines.projection import ParallelLimits, RunPosition
from chainflow.deadlines.remaining import remaining_after, remaining_by_pace, share_done, total_volume
from chainflow.deadlines.run_estimate import RunEstimate, StepEstimate
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import listing
from chainflow.protocols.formats import MAX_DURATION
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import facts_of

_MIN_RUNS_FOR_SLOW = 3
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
    _durations: dict[str, Uncertain] = field(default_factory=dict, init=False)

    def predict(self, step: str | None = None) -> Prediction:
        """Predict the finish of the step or, with no step, of the whole run."""
        runs, likely = len(self.history.instances), self._estimate.likely
        if (spans := self._estimate.end(step)) is None:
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
        moments = (self.now + timedelta(seconds=min(span, MAX_DURATION.total_seconds())) for span in spans)
        return Prediction(FinishRange(*moments), path, caveat, runs)

    def slow_steps(self) -> Iterator[SlowStep]:
        for name, stats in self.history.steps.items():
            step = self.steps[name]
            is_measurable = step.attempts == 1 and step.state in (StepState.RUNNING, StepState.SUCCEEDED)
            is_usual = stats.count >= _MIN_RUNS_FOR_SLOW and stats.status.state is StepState.SUCCEEDED
            if is_measurable and is_usual and step.started_at and not _waits(self.chain, name):
                seconds = ((step.ended_at or self.now) - step.started_at).total_seconds()
                if seconds > SLOW_MARGIN_SECONDS and (
                    expected := self._expected(name).estimate
                ).is_exceeded_by(seconds):
                    volume = self._volume(name) or stats.usual_volume(self._date)
                    yield SlowStep(name, seconds, expected, volume.likely if volume else None)

    def _why_no_end(self, step: str | None) -> str:
        if paused := [name for name in self.chain.steps if self.steps[name].state is StepState.PAUSED]:
            return f"it waits for an operator at {listing(paused, 3)}"
        aim = f"{step} does not run" if step else "the run does not succeed"
        return f"{aim} if the steps that are left end as usual"

    @cached_property
    def _estimate(self) -> RunEstimate:
        def estimate_of(name: str) -> StepEstimate:
            left = self._remaining[name] = self._estimate_remaining(name)
            is_from_history = left and left.likely and name in self.history.steps
            scatter = self._expected(name).scatter if is_from_history else Scatter()
            return StepEstimate(left or _ZERO, self._result(name), scatter)

        return RunEstimate(self.chain, estimate_of, self.limits, self._position())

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
        whole = self._expected(name).estimate if stats else None
        if step.state is not StepState.RUNNING or not step.started_at:
            return whole
        if step.progress and (by_pace := remaining_by_pace(step, self._parts[name], whole)):
            return remaining_after(by_pace, self.now.timestamp() - step.progress.at)
        if whole and (share := share_done(step)) and is_repeated:
            return whole.times(1 - share)
        return whole and remaining_after(whole, (self.now - step.started_at).total_seconds())

    def _expected(self, name: str) -> Uncertain:
        """Return the duration of a whole step that has a history."""
        if name not in self._durations:
            self._durations[name] = self.history.steps[name].duration(self._date, self._volume(name))
        return self._durations[name]

    def _volume(self, name: str) -> Uncertain | None:
        stats, step = self.history.steps[name], self.steps[name]
        if stats.has_volume and (whole := total_volume(step, self._parts[name])):
            return Uncertain(whole)
        known = stats.volume_given(self._date, self._chain_volume)
        so_far = stats.has_volume and volume_of(step.counters)
        guess = known or stats.usual_volume(self._date) if so_far else None
        return Uncertain(so_far) if so_far and guess and so_far > guess.likely else known

    @cached_property
    def _date(self) -> RunDate:
        return RunDate.of(self.run.planned)

    @cached_property
    def _parts(self) -> Mapping[str | None, list[StepRecord]]:
        parts = defaultdict(list)
        for step in self.steps.values():
            parts[step.part_of].append(step)
        return parts

    @cached_property
    def _chain_volume(self) -> Uncertain | None:
        volumes = {name: total_volume(self.steps[name], self._parts[name]) for name in self.history.steps}
        return self.history.chain_volume(self._date, volumes)


def _waits(chain: Chain, step: str) -> bool:
    """Return whether the step's time is not its own, since it is a wait or runs a chain that has one."""
    inner = chain.children.get(step)
    return any(_waits(inner, name) for name in inner.steps) if inner else chain.steps[step].handler == "wait"


def _is_at_a_checkpoint(records: Sequence[StepRecord]) -> bool:
    """Return whether work will resume and has not reported progress yet, so that it may be nearly done."""
    return any(record.context and not record.progress for record in records if record.state not in COMPLETED)
