"""Work out the deadlines, the slack, the predicted finish and the critical path of runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.serialize import Hidden, Key
from chainflow.deadlines.history import ChainHistory, read_history
from chainflow.deadlines.prediction import Prediction
from chainflow.deadlines.records import met_at
from chainflow.deadlines.status import NOT_PREDICTED, DeadlineState, DeadlineStatus, load_predictor
from chainflow.definitions.chain import Chain
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import deadlines, definitions, live_runs, runs
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.run_history import StepSummary
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

_MISS_SHOWN_FOR = timedelta(days=1)
# With more runs than this that have no step at work, none of those is predicted.
_MOST_WAITING = 100
_MET = (DeadlineState.MET, DeadlineState.MET_LATE)
_WORST_FIRST = list(DeadlineState)

# It predicts the finish of a step or, given none, of the whole run.
_Predict = Callable[[str | None], Prediction]


class DeadlineSummary(NamedTuple):
    """Says how one deadline stands. Its times are in the zone of its job."""

    chain: str
    job: str | None
    # None for the deadline of a whole run.
    step: str | None
    run: int | None
    planned: datetime
    due: datetime
    state: Annotated[DeadlineState, Key("standing")]
    slack: timedelta | None
    next_alert: datetime | None
    prediction: Hidden[Prediction | None]
    has_live_run: Hidden[bool]


class PredictionSummary(NamedTuple):
    """Says when a run is expected to finish, or why that is not known."""

    earliest: datetime | None
    likely: datetime | None
    latest: datetime | None
    critical_path: list[str]
    caveat: str | None
    runs: int


class Outlook(NamedTuple):
    """Holds a run's deadlines and, while it is under way, its predicted finish."""

    deadlines: list[DeadlineSummary]
    prediction_summary: Annotated[PredictionSummary | None, Key("prediction")]
    slack: timedelta | None
    critical_path: list[str]
    prediction: Hidden[Prediction | None]
    most_urgent: Hidden[DeadlineSummary | None]


def outlook_of(tx: Connection, folder: Folder, run: RunRecord, now: datetime) -> Outlook:
    """Return a run's deadlines and prediction. A deadline belongs to the latest run that has tried to meet it."""
    records, predictor = deadlines.of_run(tx, run.id), None
    if run.state is RunState.RUNNING and is_driven(tx, run, now):
        chain = definitions.pinned(tx, run.digest)
        predictor = load_predictor(tx, run, chain, _pools(folder, chain), now)
    steps = {step.name: step for step in runs.steps_of(tx, run.id)} if records else {}
    return _outlook(run, records, steps, predictor.predict if predictor else None, now)


class Outlooks:
    """Works out the outlooks of all the live runs, in a few queries however many there are.

    A run at work is always predicted. Runs that wait may be thousands, so they are only while they are few.
    """

    def __init__(self, tx: Connection, folder: Folder, live_drivers: Collection[str], now: datetime) -> None:
        self._tx, self._folder, self._live_drivers, self._now = tx, folder, live_drivers, now
        self._at_work = live_runs.at_work(tx)
        self._predicts_all = live_runs.count_running(tx) - len(self._at_work) <= _MOST_WAITING
        self._bases: dict[str, tuple[Chain, Mapping[str, int], ChainHistory]] = {}
        # These say nothing of a particular run, so that all share them.
        self._blank: dict[_Predict | None, Outlook] = {}
        self._with_deadlines = self._of_runs_with_deadlines()

    def of(self, run: RunRecord, *, predict: bool) -> Outlook:
        """Return a live run's outlook. Unless `predict`, it has a prediction only if it has a deadline."""
        if known := self._with_deadlines.get(run.id):
            return known
        predictor = self._predictor(run) if predict else None
        if predictor not in (None, _not_predicted):
            return _outlook(run, [], {}, predictor, self._now)
        if predictor not in self._blank:
            self._blank[predictor] = _outlook(run, [], {}, predictor, self._now)
        return self._blank[predictor]

    def open_deadlines(self) -> list[DeadlineSummary]:
        """List the deadlines that have a live run or an alert to come, or were just missed, soonest first."""
        tx, now, outlooks = self._tx, self._now, dict(self._with_deadlines)
        found = []
        for record in deadlines.pending_without_live_run(tx) + deadlines.missed(
            tx, now - _MISS_SHOWN_FOR, now
        ):
            if record.run_id is None:
                found.append(_summarise(DeadlineStatus(record, None, None, now), None))
            elif record.run_id not in outlooks and (run := runs.get(tx, record.run_id)):
                outlooks[run.id] = outlook_of(tx, self._folder, run, now)
        found += [each for run_id in sorted(outlooks) for each in outlooks[run_id].deadlines]
        return sorted(
            (each for each in found if each.state is not DeadlineState.MET),
            key=lambda each: each.due.timestamp(),
        )

    def _of_runs_with_deadlines(self) -> dict[int, Outlook]:
        by_run = defaultdict(list)
        for record in deadlines.of_live_runs(self._tx):
            by_run[record.run_id or 0].append(record)
        if not by_run:
            return {}
        live, steps = deadlines.live_runs_with_deadlines(self._tx), deadlines.steps_with_deadlines(self._tx)
        return {
            run_id: _outlook(
                live[run_id], records, steps.get(run_id, {}), self._predictor(live[run_id]), self._now
            )
            for run_id, records in by_run.items()
        }

    def _predictor(self, run: RunRecord) -> _Predict | None:
        if run.state is not RunState.RUNNING or run.driver_id not in self._live_drivers:
            return None
        if not (self._predicts_all or run.id in self._at_work):
            return _not_predicted
        if run.digest not in self._bases:
            chain = definitions.pinned(self._tx, run.digest)
            self._bases[run.digest] = chain, _pools(self._folder, chain), read_history(self._tx, chain)
        chain, pools, history = self._bases[run.digest]
        return load_predictor(self._tx, run, chain, pools, self._now, history).predict


def _not_predicted(step: str | None) -> Prediction:
    return NOT_PREDICTED


def _outlook(
    run: RunRecord,
    records: list[DeadlineRecord],
    steps: Mapping[str, StepRecord | StepSummary],
    predict: _Predict | None,
    now: datetime,
) -> Outlook:
    statuses = [
        DeadlineStatus(record, met, predict(record.step_name) if predict and not met else None, now)
        for record in sorted(records, key=lambda record: (bool(record.step_name), record.due_at))
        for met in [met_at(record, run, steps)]
    ]
    prediction, summary = predict(None) if predict else None, None
    if prediction:
        earliest, likely, latest = prediction.finish or (None, None, None)
        summary = PredictionSummary(
            earliest, likely, latest, prediction.critical_path, prediction.caveat, prediction.runs
        )
    summaries = [_summarise(status, run) for status in statuses]
    unmet = (each for each in summaries if each.state not in _MET)
    urgent = min(unmet, key=lambda each: (_WORST_FIRST.index(each.state), each.due.timestamp()), default=None)
    return Outlook(
        deadlines=summaries,
        prediction_summary=summary,
        slack=urgent.slack if urgent else None,
        critical_path=prediction.critical_path if prediction else [],
        prediction=prediction,
        most_urgent=urgent,
    )


def _summarise(deadline: DeadlineStatus, run: RunRecord | None) -> DeadlineSummary:
    record = deadline.record
    return DeadlineSummary(
        chain=record.chain_name,
        job=record.job_name,
        step=record.step_name or None,
        run=record.run_id,
        planned=record.local(record.planned_at),
        due=record.local(record.due_at),
        state=deadline.state,
        slack=deadline.slack,
        next_alert=record.local(record.next_alert_at)
        if record.next_alert_at and not deadline.met_at
        else None,
        prediction=deadline.prediction,
        has_live_run=bool(run and not run.ended_at),
    )


def _pools(folder: Folder, chain: Chain) -> Mapping[str, int]:
    # A mistake in the settings must not keep anybody from looking at a run.
    with suppress(InvalidDefinition):
        if chain.children or any(step.pool for step in chain.steps.values()):
            return Workspace(folder).settings.spec.pools
    return {}
