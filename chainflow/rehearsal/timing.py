"""Work out when a real run would end if its steps took as long as in the rehearsal, and hold that to its deadlines.

The rehearsal's own clock would mislead: it skips steps, waits for files that never come, and may run steps singly.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from chainflow.deadlines.history import ChainHistory
from chainflow.deadlines.projection import ParallelLimits, Projection, RemainingWork, RunPosition, project
from chainflow.definitions.chain import Chain
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.rehearsal.comparison import RunOutcome, StepOutcome
from chainflow.rehearsal.plan import StepMode, mode_of


class DeadlineCheck(NamedTuple):
    """Compares the seconds that a deadline allows after the planned time with those that the work would need."""

    # The path of a step, or of the one that runs a nested chain. None for the whole run.
    step: str | None
    allowed_seconds: float
    seconds: float
    missed: bool


@dataclass(frozen=True)
class Timing:
    """Holds what a rehearsal's times are completed with, and what they are held to."""

    # By the name of the chain.
    histories: Mapping[str, ChainHistory]
    limits_of: Callable[[Chain], ParallelLimits]
    # The seconds that a chain's deadlines allow, by step.
    allowed_for: Callable[[Chain], Mapping[str, float]]
    was_serial: bool

    def check(
        self, chain: Chain, rehearsed: RunOutcome, begin: float = 0, path: str = ""
    ) -> Iterator[DeadlineCheck]:
        """Check each deadline whose work was done, also those of the nested chains."""
        projection = self._project(chain, rehearsed)
        for step, allowed in self.allowed_for(chain).items():
            if (end := _end_of(step, rehearsed, projection)) is not None:
                name = ".".join(filter(None, (path, step))) or None
                yield DeadlineCheck(name, allowed, round(begin + end, 3), begin + end > allowed)
        for step, inner in chain.children.items():
            if nested := rehearsed.steps[step.casefold()].nested:
                inner_path = f"{path}.{step}" if path else step
                yield from self.check(inner, nested, begin + projection.begins.get(step, 0), inner_path)

    def _project(self, chain: Chain, rehearsed: RunOutcome) -> Projection:
        @cache
        def work_of(name: str) -> RemainingWork:
            status = rehearsed.steps[name.casefold()].record.result or StepStatus.succeeded()
            never_ends = status.state is StepState.STOPPED
            return RemainingWork(math.inf if never_ends else self._seconds(chain, name, rehearsed), status)

        return project(chain, work_of, self.limits_of(chain), RunPosition(facts=rehearsed.run.facts or {}))

    def _seconds(self, chain: Chain, name: str, rehearsed: RunOutcome) -> float:
        """Return the step's time in the rehearsal or, if that is not the time of its real work, its usual one."""
        step, outcome = chain.steps[name], rehearsed.steps[name.casefold()]
        if step.skip:
            return 0
        if outcome.nested:
            return self._project(chain.children[name], outcome.nested).end or outcome.seconds or 0
        if mode_of(step) is StepMode.ITSELF and not step.only_waits:
            if self.was_serial and outcome.parts and step.partition:
                limits = self.limits_of(chain)
                slots = (limits.max_parallel, step.partition.max_parallel, limits.pools.get(step.pool or ""))
                return _side_by_side(outcome, min(filter(None, slots)))
            return outcome.seconds or 0
        history = self.histories.get(chain.name)
        if usual := history and history.expected(name, rehearsed.run.planned, rehearsed.volumes):
            return usual.likely
        return 0 if step.only_waits else outcome.seconds or 0


def _side_by_side(outcome: StepOutcome, slots: int) -> float:
    """Return how long parts that ran one at a time would take in so many slots."""
    ends = [0.0] * min(slots, len(outcome.parts))
    for seconds in outcome.part_seconds:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def _end_of(step: str, rehearsed: RunOutcome, projection: Projection) -> float | None:
    """Return when the step or the run succeeds: by the projection or, if that goes another way, by the clock."""
    run = rehearsed.run
    record = None if step == WHOLE_RUN else rehearsed.steps[step.casefold()].record
    if record and record.state is StepState.SUCCEEDED:
        projected, ended_at = projection.ends.get(step), record.ended_at
    elif run.state is RunState.SUCCEEDED:  # That meets the deadline of a step that it did without, too.
        projected, ended_at = projection.end, run.ended_at
    else:
        return None
    if projected is None and ended_at and run.started_at:
        return (ended_at - run.started_at).total_seconds()
    return projected
