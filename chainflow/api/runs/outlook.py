"""Work out the deadlines, the slack, the predicted finish and the critical path of runs."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import Connection

from chainflow.deadlines.records import met_at
from chainflow.deadlines.status import DeadlineReport, DeadlineStatus, load_predictor
from chainflow.definitions.chain import Chain
from chainflow.engine.runtime.ownership import is_driven
from chainflow.protocols.errors import InvalidDefinition
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import deadlines as watches
from chainflow.store.queries import definitions, runs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

_MISS_SHOWN_FOR = timedelta(days=1)


def outlook_of(tx: Connection, folder: Folder, run: RunRecord, now: datetime) -> DeadlineReport:
    """Return a run's deadlines and prediction. A deadline belongs to the latest run that has tried to meet it."""
    prospect, found = None, sorted(watches.of_run(tx, run.id), key=lambda w: (bool(w.step_name), w.due_at))
    if run.state is RunState.RUNNING and is_driven(tx, run, now):
        chain = definitions.pinned(tx, run.digest)
        prospect = load_predictor(tx, run, chain, _pools(folder, chain), now)
    steps = {step.name: step for step in runs.steps_of(tx, run.id)} if found else {}
    deadlines = [
        DeadlineStatus(watch, met, prospect.predict(watch.step_name) if prospect and not met else None, now)
        for watch in found
        for met in [met_at(watch, run, steps)]
    ]
    return DeadlineReport(deadlines, prospect.predict() if prospect else None)


def open_deadlines(tx: Connection, folder: Folder, now: datetime) -> list[DeadlineStatus]:
    """List the unmet deadlines that have a live run or an alert to come, or were just missed, soonest first."""
    unmet, live = watches.pending(tx) + watches.missed(tx, now - _MISS_SHOWN_FOR, now), runs.live(tx)
    dues = [DeadlineStatus(watch, None, None, now) for watch in unmet if watch.run_id is None]
    tried = {watch.run_id for watch in unmet if watch.run_id}
    for run_id in sorted(tried | {run.id for run in live if watches.of_run(tx, run.id)}):
        if run := runs.get(tx, run_id):
            dues += outlook_of(tx, folder, run, now).deadlines
    return sorted((due for due in dues if not due.met_at), key=lambda due: due.record.due_at)


def _pools(folder: Folder, chain: Chain) -> Mapping[str, int]:
    # A mistake in the settings must not keep anybody from looking at a run.
    with suppress(InvalidDefinition):
        if chain.children or any(step.pool for step in chain.steps.values()):
            return Workspace(folder).settings.spec.pools
    return {}
