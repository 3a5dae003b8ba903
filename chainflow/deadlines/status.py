"""Report how a run stands against its deadlines."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import Connection

from chainflow.deadlines.history import ChainHistory, read_history
from chainflow.deadlines.prediction import Prediction, RunPredictor
from chainflow.deadlines.projection import ParallelLimits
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
    def slack(self) -> timedelta | None:
        """Return the time from the actual or likely finish to the deadline. It is negative if the finish is late."""
        finish = self.met_at or (self.prediction and self.prediction.finish and self.prediction.finish.likely)
        return self.record.due_at - finish if finish else None

    @property
    def state(self) -> DeadlineState:
        due, prediction = self.record.due_at, self.prediction
        if self.met_at:
            return DeadlineState.MET if self.met_at <= due else DeadlineState.MET_LATE
        if self.now >= due:
            return DeadlineState.MISSED
        if prediction is NOT_PREDICTED and self.record.warned_at:
            return DeadlineState.LIKELY_LATE
        if not (prediction and prediction.finish):
            return DeadlineState.OPEN
        if prediction.finish.likely > due:
            return DeadlineState.LIKELY_LATE
        if prediction.caveat:
            return DeadlineState.OPEN
        return DeadlineState.AT_RISK if prediction.finish.latest > due else DeadlineState.ON_TIME


def parallel_limits(chain: Chain, run: RunRecord | None, pools: Mapping[str, int]) -> ParallelLimits:
    slots = (run and run.options.max_parallel) or chain.spec.max_parallel
    return ParallelLimits(slots, pools) if slots else ParallelLimits(pools=pools)


def load_predictor(
    tx: Connection,
    run: RunRecord,
    chain: Chain,
    pools: Mapping[str, int],
    now: datetime,
    history: ChainHistory | None = None,
) -> RunPredictor:
    """Load all that is needed to predict a run and its live nested runs. Passing its `history` saves reading it."""
    nested = {str(c.parent_step): c for c in runs.live_children(tx, run.id)} if chain.children else {}
    return RunPredictor(
        chain,
        run,
        {step.name: step for step in runs.steps_of(tx, run.id)},
        history or read_history(tx, chain),
        parallel_limits(chain, run, pools),
        now,
        {step: load_predictor(tx, child, chain.children[step], pools, now) for step, child in nested.items()},
    )
