"""Raise the alerts of a deadline whose time has come, and start their fallbacks."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.deadlines import messages
from chainflow.deadlines.prediction import Prediction
from chainflow.deadlines.records import alert_time, met_at
from chainflow.deadlines.status import DeadlineStatus, load_predictor
from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun
from chainflow.notify import events
from chainflow.notify.notice import Notice
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import LogEntry, RunOptions, RunRecord, StepRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import audit_log, deadlines, definitions, runs
from chainflow.store.queries.deadlines import DeadlineRecord, PendingAlert
from chainflow.workspace.files import Workspace

logger = logging.getLogger("chainflow.deadlines")

Adopt = Callable[[RunRecord, Tick, Chain], object]


class Alerter:
    def __init__(self, context: DriverContext, live: Mapping[int, LiveRun], adopt: Adopt) -> None:
        self._live = live
        self._context = context
        self._adopt = adopt

    def ring(self, watch_id: int, tick: Tick) -> None:
        # Read again, now that we alone may write: another process may have been here since we looked.
        watch = deadlines.get(tick.tx, watch_id)
        if not (watch and watch.next_alert_at and watch.next_alert_at <= tick.now):
            return
        run, steps = self._work_on(watch, tick)
        if succeeded_at := met_at(watch, run, steps):
            close(watch, succeeded_at, run, tick)
            return
        alerts = [alert for alert in watch.alerts if alert_time(alert) <= tick.now]
        watch.set_alerts(watch.alerts[len(alerts) :])
        deadlines.save(tick.tx, watch)
        is_dead = bool(run and run.driver_id and not is_driven(tick.tx, run, tick.now))
        is_going = run and run.state is RunState.RUNNING and not is_dead
        due = DeadlineStatus(
            watch, None, self._predict(watch, run, tick) if run and is_going else None, tick.now
        )
        for alert in alerts:
            fallback = alert["start"] and self._fall_back(alert["start"], watch, tick)
            _raise(watch, alert, messages.alert_notice(due, alert, run, is_dead, fallback), tick)

    def _work_on(
        self, watch: DeadlineRecord, tick: Tick
    ) -> tuple[RunRecord | None, Mapping[str, StepRecord]]:
        if watch.run_id is None:
            return None, {}
        if live := tick.locked.get(watch.run_id):
            live.process_completions(tick.now)  # What this turn has heard of the run may be its success.
            return live.record, live.steps
        return runs.get(tick.tx, watch.run_id), {s.name: s for s in runs.steps_of(tick.tx, watch.run_id)}

    def _predict(self, watch: DeadlineRecord, run: RunRecord, tick: Tick) -> Prediction:
        chain = self._live[run.id].chain if run.id in self._live else definitions.pinned(tick.tx, run.digest)
        prospect = load_predictor(tick.tx, run, chain, self._context.tasks.settings.pools, tick.now)
        return prospect.predict(watch.step_name)

    def _fall_back(self, name: str, watch: DeadlineRecord, tick: Tick) -> str:
        """Says what came of it."""
        try:
            workspace = Workspace(self._context.tasks.folder)
            record, chain = _open_fallback(tick.tx, workspace, name, watch, tick.now)
        except (BadInput, Refused) as refusal:
            outcome = f"The fallback {name} could not be started: {refusal}"
        else:
            self._adopt(record, tick, chain)
            outcome = f"The fallback {name} has been started, as run {record.id}."
        _log(watch, "FALLBACK", outcome, tick)
        return outcome


def close(watch: DeadlineRecord, succeeded_at: datetime, run: RunRecord | None, tick: Tick) -> None:
    """Success cancels every alert, except that a miss which nobody has heard of yet is still a miss."""
    for alert in watch.alerts:
        if watch.due_at <= alert_time(alert) < succeeded_at:
            due = DeadlineStatus(watch, succeeded_at, None, tick.now)
            _raise(watch, alert, messages.alert_notice(due, alert, run, False, None), tick)
    watch.met_at = succeeded_at
    watch.set_alerts([])
    deadlines.save(tick.tx, watch)


def _raise(watch: DeadlineRecord, alert: PendingAlert, notice: Notice, tick: Tick) -> None:
    tell(watch, str(alert["number"]), alert["to"], notice, tick)


def tell(watch: DeadlineRecord, which: str, channels: list[str], notice: Notice, tick: Tick) -> None:
    key = ascii((watch.occasion, watch.step_name, which))
    tick.outbox_changed |= events.enqueue(
        tick.tx, channels, notice, event="deadline", key=key, now=tick.now, run_id=watch.run_id
    )
    _log(watch, "DEADLINE", notice.as_plain_text().title, tick)


def _log(watch: DeadlineRecord, operation: str, info: str, tick: Tick) -> None:
    entry = LogEntry(
        at=tick.now,
        operation=operation,
        job_name=watch.job_name,
        chain_name=watch.chain_name,
        run_id=watch.run_id,
        step_name=watch.step_name or None,
        planned_at=watch.planned_at,
        info=info,
    )
    audit_log.write(tick.tx, [entry])
    tick.after_commit.append(partial(logger.warning, "%s", info))


def _open_fallback(
    tx: Connection, workspace: Workspace, name: str, watch: DeadlineRecord, now: datetime
) -> tuple[RunRecord, Chain]:
    """Open a run with the late firing's planned time and parameters. Raises Refused or BadInput."""
    file, job = workspace.find(name)
    chain, planned = workspace.chain(file), watch.local(watch.planned_at)
    late = runs.get(tx, watch.run_id) if watch.run_id else None
    covered = [*(late.options.fallback_for if late else ()), watch.chain_name]
    if chain.name in covered:
        raise Refused(f"fallbacks cannot go in a circle, but {' -> '.join([*covered, chain.name])}.")
    given = {param: text for param, text in watch.params.items() if param in chain.spec.params}
    request = RunRequest(
        chain=chain,
        given={**given, **(chain.spec.jobs[job].params_for(planned) if job else {})},
        planned=planned,
        user="deadline",
        job=job,
        reason=f"the fallback for {watch.chain_name}, planned for {planned.isoformat(' ')}",
        options=RunOptions(fallback_for=covered),
    )
    return open_run(tx, prepare(tx, request, now), now), chain
