"""Model how long a whole run of a chain takes, on a given date and perhaps at a given volume."""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import NamedTuple

from chainflow.deadlines.estimates import Estimate, Uncertain
from chainflow.deadlines.fitting.growth import no_fit_reason
from chainflow.deadlines.fitting.seasons import RunDate
from chainflow.deadlines.fitting.trend import MIN_RUNS, MIN_SPAN, horizon_of
from chainflow.deadlines.history import ChainHistory, PastInstance
from chainflow.deadlines.projection import ParallelLimits, RemainingWork, RunPosition, project
from chainflow.deadlines.run_estimate import RunEstimate, StepEstimate
from chainflow.definitions.chain import Chain
from chainflow.protocols.errors import Refused, counted
from chainflow.protocols.states import StepState, StepStatus

# The runs of this last stretch, and at least so many, show which seasons are to come.
_SEASONS_FROM, _MIN_RUNS_FOR_SEASONS = timedelta(days=93), 8
_TAIL = 0.05
_BY_DATE = f"{MIN_RUNS} runs over {MIN_SPAN.days} days or more"


class Rhythm(NamedTuple):
    """Gives the seasons of the runs at four places in the order of their durations."""

    light: frozenset[str]
    typical: frozenset[str]
    heavy: frozenset[str]
    # It differs from `heavy` if it is rare, like the end of a month.
    heaviest: frozenset[str]


class DurationModel:
    """A model of a chain's duration, in which each step follows its own volume and its own trend."""

    def __init__(self, chain: Chain, history: ChainHistory, limits: ParallelLimits) -> None:
        """Build the model. Raises Refused if the history shows neither a trend nor the effect of volume."""
        self.chain, self.history, self._limits = chain, history, limits
        refusal = f"{chain.name} cannot be forecast"
        if not history.instances:
            raise Refused(
                f"{refusal}: it has no successful run yet. It needs three of different volumes, or {_BY_DATE}."
            )
        self.runs = sorted(history.instances, key=lambda past: past.planned)
        self.first, self.last = self.runs[0].planned, self.runs[-1].planned
        self.horizon = horizon_of(len(self.runs), self.first, self.last)
        # The chain's volumes, oldest first.
        self.volumes = [round(point.volume) for point in history.lead.points] if history.lead else []
        if self.why_not_by_volume and not (len(self.runs) >= MIN_RUNS and self.has_dates):
            trials = f" (without {counted(len(history.trials), 'far smaller run')})" if history.trials else ""
            raise Refused(
                f"{refusal} from {counted(len(self.runs), 'successful run')}{trials}: {self.why_not_by_volume}"
                f" A forecast by date alone needs {_BY_DATE}."
            )
        if self.estimate(RunDate.of(self.last)).end() is None:
            raise Refused(
                f"{refusal}: by today's rules, it does not succeed if its steps end as they used to."
            )

    @property
    def has_dates(self) -> bool:
        """Return whether the runs are spread over enough time to show a trend."""
        return self.horizon > self.last

    @cached_property
    def why_not_by_volume(self) -> str | None:
        """Say why the duration at another volume is unknown, and what would help. Return None if it is known."""
        if not self.volumes:
            return (
                "none of its steps reports a volume. A chunk step does; any other may report a counter named"
                " 'volume' or 'read'."
            )
        reason = no_fit_reason(self.volumes)
        return reason and f"{reason}. Run it on more or less data first."

    @cached_property
    def rhythm(self) -> Rhythm:
        recent = [past for past in self.runs if self.last - past.planned <= _SEASONS_FROM]
        recent = max(recent, self.runs[-_MIN_RUNS_FOR_SEASONS:], key=len)
        telling = {season for stats in self.history.steps.values() for season in stats.seasons}
        each = [RunDate.of(past.planned).seasons & telling for past in recent]
        ends = {seasons: self.estimate(RunDate(self.last, seasons)).likely.end or 0 for seasons in set(each)}
        each.sort(key=lambda seasons: (ends[seasons], sorted(seasons)))
        tail = int(_TAIL * len(each))
        return Rhythm(each[tail], each[len(each) // 2], each[-1 - tail], each[-1])

    def estimate(self, date: RunDate, volume: Uncertain | None = None) -> RunEstimate:
        """Estimate a run. Without a `volume` for the chain, each step has the one that its own trend gives."""

        def estimate_of(name: str) -> StepEstimate:
            stats = self.history.steps.get(name)
            if stats is None or self.chain.steps[name].skip:
                return StepEstimate(Estimate.exactly(0))
            if stats.status.state is StepState.STOPPED:
                return StepEstimate(Estimate.exactly(math.inf), stats.status)
            duration = stats.duration(date, stats.volume_given(date, volume))
            return StepEstimate(duration.estimate, stats.status, duration.scatter)

        return RunEstimate(self.chain, estimate_of, self._limits, RunPosition(facts=self.history.facts))

    def observed(self) -> Iterator[tuple[datetime, int | None, float]]:
        """Yield the date, volume and duration of each past instance, without the time spent waiting for restarts."""
        known, position = self.history.steps, RunPosition(facts=self.history.facts)
        for past in self.runs:
            projection = project(self.chain, partial(self._work_in, past), self._limits, position)
            if projection.end and all(step in past.steps for step in projection.ends if step in known):
                yield past.planned, self.history.volume_in(past), projection.end

    def _work_in(self, past: PastInstance, step: str) -> RemainingWork:
        stats = self.history.steps.get(step)
        if stats is None or self.chain.steps[step].skip:
            return RemainingWork(0, StepStatus.succeeded())
        seconds = past.steps[step].seconds if step in past.steps else 0
        return RemainingWork(math.inf if stats.status.state is StepState.STOPPED else seconds, stats.status)
