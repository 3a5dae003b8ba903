"""Define what a driver wants to know of the runs that it does not drive. A scheduler tells it, from its plan."""

from datetime import datetime
from typing import Protocol

from chainflow.deadlines.finish import Prediction
from chainflow.protocols.records import RunRecord
from chainflow.store.queries.deadlines import DeadlineRecord


class Advice(Protocol):
    def latest_begin(self, run: RunRecord, step: str) -> float:
        """Return when a step of an outermost run must begin for every deadline to be met, in seconds since 1970."""

    def triggers_urgent_run(self, run: RunRecord) -> bool:
        """Tell whether the run's success may fire a job that a deadline depends on."""

    def prediction_for(
        self, deadline: DeadlineRecord, run: RunRecord | None, now: datetime
    ) -> Prediction | None:
        """Return what is predicted for a deadline, if that is up to date."""
