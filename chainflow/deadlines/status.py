"""Report how a run stands against its deadlines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import Connection

from chainflow.deadlines.finish import Holdup, Prediction
from chainflow.deadlines.history import ChainHistory
from chainflow.deadlines.prediction import RunPredictor
from chainflow.deadlines.projection import DEFAULT_MAX_PARALLEL, ParallelLimits
from chainflow.definitions.chain import Chain
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import runs
from chainflow.store.queries.deadlines import DeadlineRecord

# Stands in for a prediction that was not worth its cost. What the run's driver has warned of counts in its place.
NOT_PREDICTED = Prediction(None, caveat="not predicted among so many waiting runs; `show` predicts one")


class DeadlineState(StrEnum):
    """The states of a deadline. Those of an unmet deadline are listed worst first."""

    MET = "met"
    MET_LATE = "met late"
    MISSED = "missed"
    LIKELY_LATE = "likely late"
    AT_RISK = "at risk"
    ON_TIME = "on time"
    OPEN = "open"


@dataclass(frozen=True)
class DeadlineStatus:
    """The status of one deadline at the moment `now`."""

    record: DeadlineRecord
    met_at: datetime | None
    prediction: Prediction | None
    now: datetime

    @property
    def holdup(self) -> Holdup | None:
        return self.prediction.holdup if self.prediction else None

    @property
    def slack(self) -> timedelta | None:
        """Return the time from the actual or likely finish to the deadline. It is negative if the finish is late."""
        if self.met_at:
            return self.record.due_at - self.met_at
        if not (self.prediction and self.prediction.finish):
            return None
        slack = self.record.due_at - self.prediction.finish.likely
        # A finish that is only the earliest can show that there is no time to spare, but not that there is some.
        return None if self.prediction.caveat and slack > timedelta() else slack

    @property
    def state(self) -> DeadlineState:
        due, prediction = self.record.due_at, self.prediction
        if self.met_at:
            return DeadlineState.MET if self.met_at <= due else DeadlineState.MET_LATE
        if self.now >= due:
            return DeadlineState.MISSED
        if prediction is NOT_PREDICTED and self.record.warned_at:
            return DeadlineState.LIKELY_LATE
        if holdup := self.holdup:
            if holdup.finish_at_best and holdup.finish_at_best > due:
                return DeadlineState.LIKELY_LATE
            return DeadlineState.AT_RISK if holdup.needs_a_person else DeadlineState.OPEN
        if not (prediction and prediction.finish):
            return DeadlineState.OPEN
        if prediction.finish.likely > due:
            return DeadlineState.LIKELY_LATE
        if prediction.caveat:
            return DeadlineState.OPEN
        return DeadlineState.AT_RISK if prediction.finish.latest > due else DeadlineState.ON_TIME


def parallel_limits(
    chain: Chain, run: RunRecord | None, pools: Mapping[str, int], slots: int | None = None
) -> ParallelLimits:
    """Return the limits of a run whose driver has so many `slots`. By default it has a driver of its own."""
    limit = (run and run.options.max_parallel) or chain.spec.max_parallel
    return ParallelLimits(min(filter(None, (limit, slots)), default=DEFAULT_MAX_PARALLEL), pools)


def load_predictor(
    tx: Connection,
    run: RunRecord,
    chain: Chain,
    pools: Mapping[str, int],
    now: datetime,
    history_of: Callable[[Chain], ChainHistory],
    slots: int | None = None,
) -> RunPredictor:
    """Load all that is needed to predict a run and its live nested runs."""
    children = runs.live_children(tx, run.id) if chain.children else []
    nested = {
        step: load_predictor(tx, child, chain.child(step), pools, now, history_of, slots)
        for child in children
        for step in [str(child.parent_step)]
    }
    steps, limits = (
        {step.name: step for step in runs.steps_of(tx, run.id)},
        parallel_limits(chain, run, pools, slots),
    )
    return RunPredictor(chain, run, steps, history_of(chain), limits, now, nested, history_of)
