"""Answer a driver's questions from a plan, which may have been made before its run was opened."""

import math
from datetime import datetime

from chainflow.deadlines.finish import Prediction
from chainflow.planning.expected import ExpectedRun, runs_that_trigger
from chainflow.protocols.records import RunRecord
from chainflow.scheduler.lookahead.deadlines import prediction_of
from chainflow.scheduler.lookahead.planner import Lookahead
from chainflow.store.queries.deadlines import DeadlineRecord

# An older plan still ranks the runs, but is not quoted.
_QUOTED_FOR = 60


class PlanAdvice:
    """Tells how urgent each run is, and what is predicted for a deadline."""

    def __init__(self, lookahead: Lookahead) -> None:
        self._lookahead = lookahead
        self._by_deadline = {record.id: key for key, record in lookahead.deadlines.items()}
        self._by_firing = {(run.chain, run.job, run.planned): run for run in lookahead.plan.runs}
        self._latest = lookahead.plan.latest
        self._triggering = runs_that_trigger(self._latest)

    def latest_begin(self, run: RunRecord, step: str) -> float:
        latest = self._latest.get(expected) if (expected := self._find(run)) else None
        return latest.begin_of(step) if latest else math.inf

    def triggers_urgent_run(self, run: RunRecord) -> bool:
        return not run.parent_id and self._find(run) in self._triggering

    def prediction_for(
        self, deadline: DeadlineRecord, run: RunRecord | None, now: datetime
    ) -> Prediction | None:
        if (
            deadline.id not in self._by_deadline
            or abs(now.timestamp() - self._lookahead.plan.now) > _QUOTED_FOR
        ):
            return None
        expected, goal = self._by_deadline[deadline.id]
        has_moved_on = expected.run_id != deadline.run_id or (run and run.ended_at and not expected.hold)
        return None if has_moved_on else prediction_of(self._lookahead, expected, goal)

    def _find(self, run: RunRecord) -> ExpectedRun | None:
        firing = run.chain_name, run.job_name, run.planned_at.timestamp()
        return self._lookahead.by_id.get(run.id) or self._by_firing.get(firing)
