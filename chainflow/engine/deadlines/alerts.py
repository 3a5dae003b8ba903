"""Raise the alerts of a deadline whose time has come, and start their fallbacks."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from chainflow.deadlines import wording
from chainflow.deadlines.outlook import Due, read_prospect
from chainflow.deadlines.prediction import Prediction
from chainflow.deadlines.tiers import met_at, moment_of
from chainflow.definitions.chain import Chain
from chainflow.engine.deadlines.fallbacks import open_fallback
from chainflow.engine.handlers.process import Workers
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Turn
from chainflow.engine.state.run import LiveRun
from chainflow.notify import events
from chainflow.notify.notice import Notice
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import LogEntry, RunRecord, StepRecord
from chainflow.protocols.states import RunState
from chainflow.store import deadlines, definitions, journal, runs
from chainflow.store.deadlines import Alert, Watch
from chainflow.workspace.files import Workspace

logger = logging.getLogger("chainflow.deadlines")

Adopt = Callable[[RunRecord, Turn, Chain], object]


class Alerter:
    def __init__(self, live: Mapping[int, LiveRun], workers: Workers, adopt: Adopt) -> None:
        self._live = live
        self._workers = workers
        self._adopt = adopt

    def ring(self, watch_id: int, turn: Turn) -> None:
        # Read again, now that we alone may write: another process may have been here since we looked.
        watch = deadlines.get(turn.tx, watch_id)
        if not (watch and watch.ring_at and watch.ring_at <= turn.now):
            return
        run, steps = self._work_on(watch, turn)
        if succeeded_at := met_at(watch, run, steps):
            close(watch, succeeded_at, run, turn)
            return
        alerts = [alert for alert in watch.alerts if moment_of(alert) <= turn.now]
        watch.keep(watch.alerts[len(alerts) :])
        deadlines.save(turn.tx, watch)
        is_dead = bool(run and run.driver_id and not is_driven(turn.tx, run, turn.now))
        is_going = run and run.state is RunState.RUNNING and not is_dead
        due = Due(watch, None, self._predict(watch, run, turn) if run and is_going else None, turn.now)
        for alert in alerts:
            fallback = alert["start"] and self._fall_back(alert["start"], watch, turn)
            _raise(watch, alert, wording.of_tier(due, alert, run, is_dead, fallback), turn)

    def _work_on(self, watch: Watch, turn: Turn) -> tuple[RunRecord | None, Mapping[str, StepRecord]]:
        if watch.run_id is None:
            return None, {}
        if live := turn.touched.get(watch.run_id):
            live.settle(turn.now)  # What this turn has heard of the run may be its success.
            return live.record, live.steps
        return runs.get(turn.tx, watch.run_id), {s.name: s for s in runs.steps_of(turn.tx, watch.run_id)}

    def _predict(self, watch: Watch, run: RunRecord, turn: Turn) -> Prediction:
        chain = self._live[run.id].chain if run.id in self._live else definitions.pinned(turn.tx, run.digest)
        prospect = read_prospect(turn.tx, run, chain, self._workers.maker.settings.pools, turn.now)
        return prospect.prediction(watch.step_name)

    def _fall_back(self, name: str, watch: Watch, turn: Turn) -> str:
        """Says what came of it."""
        try:
            workspace = Workspace(self._workers.maker.folder)
            record, chain = open_fallback(turn.tx, workspace, name, watch, turn.now)
        except (BadInput, Refused) as refusal:
            outcome = f"The fallback {name} could not be started: {refusal}"
        else:
            self._adopt(record, turn, chain)
            outcome = f"The fallback {name} has been started, as run {record.id}."
        _log(watch, "FALLBACK", outcome, turn)
        return outcome


def close(watch: Watch, succeeded_at: datetime, run: RunRecord | None, turn: Turn) -> None:
    """Success cancels every alert, except that a miss which nobody has heard of yet is still a miss."""
    for alert in watch.alerts:
        if watch.due_at <= moment_of(alert) < succeeded_at:
            due = Due(watch, succeeded_at, None, turn.now)
            _raise(watch, alert, wording.of_tier(due, alert, run, False, None), turn)
    watch.met_at = succeeded_at
    watch.keep([])
    deadlines.save(turn.tx, watch)


def _raise(watch: Watch, alert: Alert, notice: Notice, turn: Turn) -> None:
    tell(watch, str(alert["number"]), alert["to"], notice, turn)


def tell(watch: Watch, which: str, channels: list[str], notice: Notice, turn: Turn) -> None:
    key = ascii((watch.occasion, watch.step_name, which))
    turn.has_mail |= events.queue(
        turn.tx, channels, notice, event="deadline", key=key, now=turn.now, run_id=watch.run_id
    )
    _log(watch, "DEADLINE", notice.as_plain_text().title, turn)


def _log(watch: Watch, operation: str, info: str, turn: Turn) -> None:
    entry = LogEntry(
        at=turn.now,
        operation=operation,
        job_name=watch.job_name,
        chain_name=watch.chain_name,
        run_id=watch.run_id,
        step_name=watch.step_name or None,
        planned_at=watch.planned_at,
        info=info,
    )
    journal.write(turn.tx, [entry])
    turn.after_commit.append(partial(logger.warning, "%s", info))
