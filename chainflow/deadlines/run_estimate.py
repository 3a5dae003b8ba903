"""Estimate when a run and its steps end, with a range, from an estimate of each step.

Projecting every step at its low and at its high gives a first range. That is too wide where the steps' luck cancels
out, and too narrow where the slowest of many decides. So the luck of each past run is replayed on the likely
projection, and the scatter of those ends takes the place of the steps' own.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from statistics import median
from typing import NamedTuple

from chainflow.deadlines.estimates import MIN_FOR_OUTLIERS, Estimate, Scatter
from chainflow.deadlines.projection import ParallelLimits, Projection, RemainingWork, RunPosition, project
from chainflow.definitions.chain import Chain
from chainflow.protocols.states import StepStatus
from chainflow.rules.syntax import Otherwise, Rule, step_tests

# A step that is missing from more of the past runs than this keeps its own range.
_MAX_MISSING_SHARE = 0.3


class StepEstimate(NamedTuple):
    """The time that a step still needs, its result, and how it has scattered in past runs, if that is known."""

    seconds: Estimate
    status: StepStatus = StepStatus.succeeded()
    scatter: Scatter = Scatter()


class RunEstimate:
    """The estimated end of a run and of its steps, in seconds from a position."""

    def __init__(
        self,
        chain: Chain,
        estimate_of: Callable[[str], StepEstimate],
        limits: ParallelLimits,
        position: RunPosition,
    ) -> None:
        estimate_of = cache(estimate_of)

        def at(bound: int) -> Projection:
            def work_of(step: str) -> RemainingWork:
                return RemainingWork(estimate_of(step).seconds[bound], estimate_of(step).status)

            return project(chain, work_of, limits, position)

        self._low, self.likely, self._high = map(at, range(len(Estimate._fields)))
        self._scatters = {step: estimate_of(step).scatter for step in self.likely.begins}

    def end(self, step: str | None = None) -> Estimate | None:
        """Estimate the end of the step or, with no step, of the run. Return None if it is not likely to get there."""
        ends = [each.ends.get(step) if step else each.end for each in (self._low, self.likely, self._high)]
        if (likely := ends[1]) is None:
            return None
        known = [end for end in ends if end is not None]
        first = Estimate(min(known), likely, max(known))
        return _with_past_luck(first, self._replay.ends_of(step)) if likely and self._replay else first

    @cached_property
    def _replay(self) -> "_Replay | None":
        keys = sorted({key for scatter in self._scatters.values() for key in scatter.errors})
        least = max(MIN_FOR_OUTLIERS, (1 - _MAX_MISSING_SHARE) * len(keys))
        factors = {
            step: [math.exp(log) for log in (-below, above, *(errors.get(key, 0) for key in keys))]
            for step, (errors, below, above) in self._scatters.items()
            if len(errors) >= least
        }
        return _Replay(self.likely, factors, 2 + len(keys)) if factors else None


class _Replay:
    """Works out a projection's ends for many durations of its steps at once. Each step waits for the same others."""

    def __init__(self, projection: Projection, factors: dict[str, list[float]], count: int) -> None:
        self._projection, self._unchanged = projection, [1.0] * count
        self._ends: dict[str, Sequence[float]] = {}
        self._ready: dict[Rule, tuple[float, Sequence[float]]] = {}
        for step, end in projection.ends.items():
            begin = projection.begins.get(step, end)
            begins = self._after(begin, projection.rules.get(step), projection.causes.get(step))
            each = zip(begins, factors.get(step, self._unchanged), strict=True)
            self._ends[step] = [at + (end - begin) * factor for at, factor in each]

    def ends_of(self, step: str | None) -> Sequence[float]:
        run = self._projection
        return self._ends[step] if step else self._after(run.end or 0, run.rules[None], run.last)

    def _after(self, moment: float, rule: Rule | None, cause: str | None) -> Sequence[float]:
        """Return when something happens that, in the projection, followed this rule and this step at `moment`."""
        if rule and rule not in self._ready:
            is_last = isinstance(rule.condition, Otherwise)
            named = self._ends if is_last else {test.step for test in step_tests(rule.condition)}
            done = (step for step in named if step in self._ends and self._projection.ends[step] <= moment)
            self._ready[rule] = self._latest([self._end_of(step) for step in done])
        awaited = [self._ready[rule]] if rule else []
        ready, each = self._latest(
            [*awaited, self._end_of(cause)] if cause in self._ends and cause else awaited
        )
        return each if moment == ready else [at + moment - ready for at in each]

    def _end_of(self, step: str) -> tuple[float, Sequence[float]]:
        return self._projection.ends[step], self._ends[step]

    def _latest(self, ends: Sequence[tuple[float, Sequence[float]]]) -> tuple[float, Sequence[float]]:
        if not ends:
            return 0, [0.0] * len(self._unchanged)
        if all(each is ends[0][1] for _, each in ends):
            return ends[0]
        return max(end for end, _ in ends), list(map(max, *(each for _, each in ends)))


def _with_past_luck(first: Estimate, replayed: Sequence[float]) -> Estimate:
    """Replace the part of a range that comes from every step's scatter at once by the scatter of the past runs."""
    all_low, all_high, *past = (math.log(max(end / first.likely, 1e-9)) for end in replayed)
    _, below, above = Scatter.of(dict(enumerate(past)))
    low, high = math.log(max(first.low / first.likely, 1e-9)), math.log(first.high / first.likely)
    # The margins of a fixed delay, or of a step with no scatter, must not be blown up to those of a guess.
    below, above = min(below, max(-all_low, -min(past))), min(above, max(all_high, *past))
    return Estimate.around(
        first.likely * math.exp(median(past)),
        math.sqrt(max(0, low**2 - all_low**2) + below**2),
        math.sqrt(max(0, high**2 - all_high**2) + above**2),
    )
