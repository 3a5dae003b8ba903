"""Predict runs for `show` and `status`, from the same plan as `chainflow plan` prints.

These commands must stay quick. So in a large workspace the plan has only the runs at work, the one that is asked
about, and what they need.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.deadlines.finish import Prediction
from chainflow.deadlines.history import read_history
from chainflow.deadlines.status import NOT_PREDICTED, DeadlineStatus, load_predictor
from chainflow.engine.runtime.ownership import is_driven
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import deadline_warnings, definitions, live_runs, lookahead
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.workspace.files import Workspace

if TYPE_CHECKING:
    from chainflow.planning.expected import ExpectedRun
    from chainflow.scheduler.lookahead.planner import Lookahead

# A workspace is large with more runs than this that have no step at work, or with more chains or coming jobs.
_MOST_WAITING, _MOST_CHAINS = 100, 200

# It predicts the finish for a deadline or, given none, that of the whole run.
Predict = Callable[[DeadlineRecord | None], Prediction]


def not_predicted(deadline: DeadlineRecord | None) -> Prediction:
    return NOT_PREDICTED


class Predictions:
    """Serves one transaction. The plan is made when it is first needed."""

    def __init__(
        self, tx: Connection, context: Context, now: datetime, about: RunRecord | None = None
    ) -> None:
        self._tx, self._context, self._now, self._about = tx, context, now, about

    def of_run(self, run: RunRecord) -> Predict | None:
        """Return what predicts a run that has yet to succeed."""
        if not (run is self._about or run.id in self._at_work or self._few_wait):
            return None if run.ended_at else not_predicted
        if run.parent_id:
            return self._alone(run) if is_driven(self._tx, run, self._now) else None
        from chainflow.scheduler.lookahead.deadlines import prediction_of

        if (expected := self._lookahead.by_id.get(run.id)) is None:
            return None
        return lambda deadline: prediction_of(
            self._lookahead, expected, deadline.step_name if deadline else WHOLE_RUN
        )

    def of_firing(self, deadline: DeadlineRecord) -> Prediction | None:
        """Predict for a deadline that has no run."""
        from chainflow.scheduler.lookahead.deadlines import prediction_of

        key = self._by_deadline.get(deadline.id) if self._is_small else None
        return prediction_of(self._lookahead, *key) if key else None

    def coming_in_danger(self) -> Iterator[DeadlineStatus]:
        """Yield the deadlines in danger whose firings have yet to come."""
        is_worth_a_plan = "_lookahead" in vars(self) or deadline_warnings.of_coming_deadlines(
            self._tx, self._now
        )
        if not (is_worth_a_plan and self._is_small):
            return
        from chainflow.scheduler.lookahead.deadlines import in_danger, status_of

        for run, goal in in_danger(self._lookahead):
            if (run, goal) not in self._lookahead.deadlines:
                yield status_of(self._lookahead, run, goal)

    @cached_property
    def _at_work(self) -> set[int]:
        return live_runs.at_work(self._tx)

    @cached_property
    def _few_wait(self) -> bool:
        return live_runs.count_live(self._tx) - len(self._at_work) <= _MOST_WAITING

    @cached_property
    def _is_small(self) -> bool:
        from chainflow.scheduler.lookahead.planner import HORIZON

        return (
            self._few_wait
            and max(lookahead.count_chains_and_due_jobs(self._tx, self._now + HORIZON)) <= _MOST_CHAINS
        )

    @cached_property
    def _workspace(self) -> Workspace:
        workspace = Workspace(self._context.folder)
        try:
            workspace.settings  # noqa: B018
        except InvalidDefinition:
            # A mistake in the settings must not keep anybody from looking at a run.
            workspace.ignore_settings()
        return workspace

    @cached_property
    def _lookahead(self) -> "Lookahead":
        from chainflow.api.lookahead import look_ahead
        from chainflow.scheduler.lookahead.planner import PlanScope

        live = lookahead.live_run_chains(self._tx) if self._few_wait else self._at_work
        scope = PlanScope(is_whole=self._is_small, also={*live, *([self._about.id] if self._about else [])})
        return look_ahead(self._tx, self._context.permissions, self._workspace, scope, self._now)

    @cached_property
    def _by_deadline(self) -> dict[int, tuple["ExpectedRun", str]]:
        return {record.id: key for key, record in self._lookahead.deadlines.items()}

    def _alone(self, run: RunRecord) -> Predict:
        chain, pools = definitions.pinned(self._tx, run.digest), self._workspace.settings.spec.pools
        if not self._context.permissions.sees_all_of(chain):
            return not_predicted
        predictor = load_predictor(self._tx, run, chain, pools, self._now, partial(read_history, self._tx))
        return lambda deadline: (
            predictor.predict(deadline.step_name, deadline.due_at) if deadline else predictor.predict()
        )
