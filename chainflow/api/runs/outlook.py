"""Work out the deadlines, the slack, the predicted finish and the critical path of runs."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.serialize import Hidden, Key, copy_as
from chainflow.deadlines.prediction import Prediction
from chainflow.deadlines.records import met_at
from chainflow.deadlines.status import DeadlineReport, DeadlineState, DeadlineStatus, load_predictor
from chainflow.definitions.chain import Chain
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import deadlines, definitions, runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

_MISS_SHOWN_FOR = timedelta(days=1)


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
    report = _read_deadlines(tx, folder, run, now)
    prediction, urgent, summary = report.prediction, report.most_urgent, None
    if prediction:
        earliest, likely, latest = prediction.finish or (None, None, None)
        summary = copy_as(PredictionSummary, prediction, earliest=earliest, likely=likely, latest=latest)
    return Outlook(
        deadlines=[_summarise(deadline) for deadline in report.deadlines],
        prediction_summary=summary,
        slack=urgent.slack if urgent else None,
        critical_path=prediction.critical_path if prediction else [],
        prediction=prediction,
        most_urgent=_summarise(urgent) if urgent else None,
    )


def open_deadlines(tx: Connection, folder: Folder, now: datetime) -> list[DeadlineSummary]:
    """List the unmet deadlines that have a live run or an alert to come, or were just missed, soonest first."""
    unmet, live = deadlines.pending(tx) + deadlines.missed(tx, now - _MISS_SHOWN_FOR, now), runs.live(tx)
    found = [DeadlineStatus(record, None, None, now) for record in unmet if record.run_id is None]
    tried = {record.run_id for record in unmet if record.run_id}
    for run_id in sorted(tried | {run.id for run in live if deadlines.of_run(tx, run.id)}):
        if run := runs.get(tx, run_id):
            found += _read_deadlines(tx, folder, run, now).deadlines
    found.sort(key=lambda deadline: deadline.record.due_at)
    return [_summarise(deadline) for deadline in found if not deadline.met_at]


def _read_deadlines(tx: Connection, folder: Folder, run: RunRecord, now: datetime) -> DeadlineReport:
    records = sorted(deadlines.of_run(tx, run.id), key=lambda record: (bool(record.step_name), record.due_at))
    predictor = None
    if run.state is RunState.RUNNING and is_driven(tx, run, now):
        chain = definitions.pinned(tx, run.digest)
        predictor = load_predictor(tx, run, chain, _pools(folder, chain), now)
    steps = {step.name: step for step in runs.steps_of(tx, run.id)} if records else {}
    statuses = [
        DeadlineStatus(
            record, met, predictor.predict(record.step_name) if predictor and not met else None, now
        )
        for record in records
        for met in [met_at(record, run, steps)]
    ]
    return DeadlineReport(statuses, predictor.predict() if predictor else None)


def _summarise(deadline: DeadlineStatus) -> DeadlineSummary:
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
    )


def _pools(folder: Folder, chain: Chain) -> Mapping[str, int]:
    # A mistake in the settings must not keep anybody from looking at a run.
    with suppress(InvalidDefinition):
        if chain.children or any(step.pool for step in chain.steps.values()):
            return Workspace(folder).settings.spec.pools
    return {}
