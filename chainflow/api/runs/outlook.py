"""Work out the deadlines, the slack, the predicted finish and the critical path of runs."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.predictions import Predict, Predictions, not_predicted
from chainflow.api.serialize import Hidden, Key
from chainflow.deadlines.finish import Prediction
from chainflow.deadlines.records import met_at
from chainflow.deadlines.status import NOT_PREDICTED, DeadlineState, DeadlineStatus
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import audit_log, deadlines, runs
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.run_history import StepSummary

_MISS_SHOWN_FOR = timedelta(days=1)
_MET = (DeadlineState.MET, DeadlineState.MET_LATE)
_WORST_FIRST = list(DeadlineState)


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
    # Why there is no finish or no run, and when what holds the work up must go on.
    why: str | None
    go_on_by: datetime | None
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


def outlook_of(tx: Connection, context: Context, run: RunRecord, now: datetime) -> Outlook:
    """Return a run's deadlines and prediction. A deadline belongs to the latest run that has tried to meet it."""
    return _redacted(context, _stored_outlook(tx, run, Predictions(tx, context, now, about=run), now))


def _redacted(context: Context, outlook: Outlook) -> Outlook:
    return outlook._replace(deadlines=_seen(context, outlook.deadlines))


def _seen(context: Context, summaries: list[DeadlineSummary]) -> list[DeadlineSummary]:
    """Keep the deadlines that the asker may see. That of a nested run has the job of its outermost one."""
    sees, sees_job = context.permissions.sees, context.permissions.sees_job
    return [each if sees_job(each.job) else each._replace(job=None) for each in summaries if sees(each.chain)]


def _stored_outlook(tx: Connection, run: RunRecord, predictions: Predictions, now: datetime) -> Outlook:
    records = deadlines.of_run(tx, run.id)
    steps = {step.name: step for step in runs.steps_of(tx, run.id)} if records else {}
    can_be_restarted_in_time = any(
        record.due_at > now and not met_at(record, run, steps) for record in records
    )
    predict = predictions.of_run(run) if can_be_restarted_in_time or not run.ended_at else None
    return _outlook(run, records, steps, predict, now)


class Outlooks:
    """Works out the outlooks of all the live runs, in a few queries however many there are."""

    def __init__(self, tx: Connection, context: Context, now: datetime) -> None:
        self._tx, self._now, self._predictions = tx, now, Predictions(tx, context, now)
        self._context = context
        # These say nothing of a particular run, so that all share them.
        self._blank: dict[Predict | None, Outlook] = {}
        self._with_deadlines = self._of_runs_with_deadlines()

    def of(self, run: RunRecord, *, predict: bool) -> Outlook:
        """Return a live run's outlook. Unless `predict`, it has a prediction only if it has a deadline."""
        if known := self._with_deadlines.get(run.id):
            return _redacted(self._context, known)
        predictor = self._predictions.of_run(run) if predict else None
        if predictor not in (None, not_predicted):
            return _outlook(run, [], {}, predictor, self._now)
        if predictor not in self._blank:
            self._blank[predictor] = _outlook(run, [], {}, predictor, self._now)
        return self._blank[predictor]

    def open_deadlines(self) -> list[DeadlineSummary]:
        """List the deadlines that are under way, in danger or just missed, soonest first."""
        tx, now, outlooks = self._tx, self._now, dict(self._with_deadlines)
        found = []
        for record in deadlines.pending_without_live_run(tx) + deadlines.missed(
            tx, now - _MISS_SHOWN_FOR, now
        ):
            if record.run_id is None:
                found.append(self._without_run(record))
            elif record.run_id not in outlooks and (run := runs.get(tx, record.run_id)):
                outlooks[run.id] = _stored_outlook(tx, run, self._predictions, now)
        found += [each for run_id in sorted(outlooks) for each in outlooks[run_id].deadlines]
        found += [_summarise(status, None) for status in self._predictions.coming_in_danger()]
        return sorted(
            (each for each in _seen(self._context, found) if each.state is not DeadlineState.MET),
            key=lambda each: each.due.timestamp(),
        )

    def _without_run(self, record: DeadlineRecord) -> DeadlineSummary:
        prediction = self._predictions.of_firing(record) if record.next_alert_at else None
        summary = _summarise(DeadlineStatus(record, None, prediction, self._now), None)
        if skipped := audit_log.why_skipped(self._tx, str(record.job_name), record.planned_at):
            return summary._replace(why=f"its firing was skipped: {skipped}")
        waits_for = (
            f"it waits for {prediction.waits_for[-1]}" if prediction and prediction.waits_for else None
        )
        return summary._replace(why=summary.why or waits_for or "its job has not started a run for it")

    def _of_runs_with_deadlines(self) -> dict[int, Outlook]:
        by_run = defaultdict(list)
        for record in deadlines.of_live_runs(self._tx):
            by_run[record.run_id or 0].append(record)
        if not by_run:
            return {}
        live, steps = deadlines.live_runs_with_deadlines(self._tx), deadlines.steps_with_deadlines(self._tx)
        return {
            run_id: _outlook(
                live[run_id],
                records,
                steps.get(run_id, {}),
                self._predictions.of_run(live[run_id]),
                self._now,
            )
            for run_id, records in by_run.items()
        }


def _outlook(
    run: RunRecord,
    records: list[DeadlineRecord],
    steps: Mapping[str, StepRecord | StepSummary],
    predict: Predict | None,
    now: datetime,
) -> Outlook:
    statuses = [
        DeadlineStatus(record, met, predict(record) if predict and not met else None, now)
        for record in sorted(records, key=lambda record: (bool(record.step_name), record.due_at))
        for met in [met_at(record, run, steps)]
    ]
    prediction, summary = predict(None) if predict and not run.ended_at else None, None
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
        critical_path=prediction.critical_path
        if prediction and run.state is not RunState.CHAIN_STALLED
        else [],
        prediction=prediction,
        most_urgent=urgent,
    )


def _summarise(deadline: DeadlineStatus, run: RunRecord | None) -> DeadlineSummary:
    record, prediction, holdup = deadline.record, deadline.prediction, deadline.holdup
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
        why=prediction.caveat if prediction and prediction is not NOT_PREDICTED else None,
        go_on_by=record.local(holdup.go_on_by) if holdup and holdup.go_on_by and holdup.is_exact else None,
        prediction=prediction,
        has_live_run=bool(run and not run.ended_at),
    )
