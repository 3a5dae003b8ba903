"""Raise the alerts of a deadline whose time has come, and start their fallbacks."""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial

from chainflow.deadlines import messages
from chainflow.deadlines.finish import Prediction
from chainflow.deadlines.history import read_history
from chainflow.deadlines.records import alert_time, met_at
from chainflow.deadlines.status import DeadlineStatus, load_predictor
from chainflow.engine.deadlines.fallbacks.notices import describe_takeover
from chainflow.engine.deadlines.fallbacks.starter import AFTER_AN_ERROR, FallbackStarter
from chainflow.engine.deadlines.sending import enqueue_for
from chainflow.engine.handlers.base import DriverContext
from chainflow.engine.needs.explanation import Explainer
from chainflow.engine.runtime.ownership import is_driven
from chainflow.engine.runtime.tick import Tick, TickAction, WithFallback
from chainflow.engine.state.run import LiveRun
from chainflow.notify.notice import Notice
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import audit_log, deadlines, definitions, runs
from chainflow.store.queries.deadlines import DeadlineRecord, PendingAlert
from chainflow.workspace.files import Workspace

logger = logging.getLogger("chainflow.deadlines")

_RETRY_AFTER = timedelta(minutes=1)


class Alerter:
    """Raises a deadline's alerts within a tick, so that each is queued exactly once."""

    def __init__(
        self, context: DriverContext, live_runs: Mapping[int, LiveRun], fallbacks: FallbackStarter
    ) -> None:
        self._runs = live_runs
        self._context = context
        self._fallbacks = fallbacks

    def action_for(self, deadline_id: int) -> TickAction:
        """Return the action that raises the due alerts. After an error it raises them plain, or else puts them off."""
        plain = WithFallback(
            partial(self._raise_due_alerts, deadline_id, is_plain=True),
            lambda _: partial(_put_off, deadline_id),
        )
        return WithFallback(partial(self._raise_due_alerts, deadline_id, is_plain=False), lambda _: plain)

    def _raise_due_alerts(self, deadline_id: int, tick: Tick, *, is_plain: bool) -> None:
        """Plain alerts have no prediction, and start no fallback chain."""
        # Read again, now that we alone may write: another process may have been here since we looked.
        deadline = deadlines.get(tick.tx, deadline_id)
        if not (deadline and deadline.next_alert_at and deadline.next_alert_at <= tick.now):
            return
        run, steps = self._read_run(deadline, tick)
        if succeeded_at := met_at(deadline, run, steps):
            record_success(deadline, succeeded_at, run, tick)
            return
        alerts = [alert for alert in deadline.alerts if alert_time(alert) <= tick.now]
        deadline.set_alerts(deadline.alerts[len(alerts) :])
        deadlines.save(tick.tx, deadline)
        is_dead = bool(run and run.driver_id and not is_driven(tick.tx, run, tick.now))
        is_predicted = run and run.state is RunState.RUNNING and not (is_dead or is_plain)
        advice = None if is_plain else self._context.advice
        prediction = advice.prediction_for(deadline, run, tick.now) if advice else None
        if run and is_predicted and not prediction:
            prediction = self._predict(deadline, run, tick)
        status = DeadlineStatus(deadline, None, prediction, tick.now)
        waits_for = [] if is_plain else self._waits_for(deadline, run, tick)
        for alert in alerts:
            fallback = self._fallback_for(deadline, alert, tick, is_plain=is_plain)
            taken_over = describe_takeover(tick.tx, deadline)
            notice = messages.alert_notice(
                status,
                alert,
                run,
                is_dead,
                fallback or taken_over,
                waits_for,
                can_restart=not taken_over,
                is_overtaken=alert_time(alert) < alert_time(alerts[-1]),
            )
            _raise_alert(deadline, alert, notice, tick)

    def _fallback_for(
        self, deadline: DeadlineRecord, alert: PendingAlert, tick: Tick, *, is_plain: bool
    ) -> str | None:
        """Start the alert's fallback, if it has one, and say how that went."""
        if (name := alert["start"]) and is_plain:
            return f"The fallback {name} could not be started, {AFTER_AN_ERROR}."
        return name and self._fallbacks.start(deadline, alert, tick)

    def _read_run(
        self, deadline: DeadlineRecord, tick: Tick
    ) -> tuple[RunRecord | None, Mapping[str, StepRecord]]:
        if deadline.run_id is None:
            return None, {}
        if run := tick.locked.get(deadline.run_id):
            run.process_completions(tick.now)  # This tick may have recorded its success.
            return run.record, run.steps
        return runs.get(tick.tx, deadline.run_id), {
            s.name: s for s in runs.steps_of(tick.tx, deadline.run_id)
        }

    def _waits_for(self, deadline: DeadlineRecord, run: RunRecord | None, tick: Tick) -> list[str]:
        """Say which needs hold the work up, whether its run waits or its job has yet to fire."""
        if run and not run.waits_for:
            return []
        explainer = Explainer(tick.tx, Workspace(self._context.tasks.folder), tick.now)
        return (
            explainer.of_run(run) if run else explainer.of_firing(deadline.chain_name, deadline.params)
        ).lines()

    def _predict(self, deadline: DeadlineRecord, run: RunRecord, tick: Tick) -> Prediction:
        chain = self._runs[run.id].chain if run.id in self._runs else definitions.pinned(tick.tx, run.digest)
        pools, slots = self._context.tasks.settings.pools, self._context.slots.capacity
        predictor = load_predictor(
            tick.tx, run, chain, pools, tick.now, partial(read_history, tick.tx), slots
        )
        return predictor.predict(deadline.step_name, deadline.due_at)


def record_success(
    deadline: DeadlineRecord, succeeded_at: datetime, run: RunRecord | None, tick: Tick
) -> None:
    """Mark the deadline as met and cancel its alerts, but first raise those of a miss that nobody has heard of."""
    status = DeadlineStatus(deadline, succeeded_at, None, tick.now)
    unheard = [alert for alert in deadline.alerts if deadline.due_at <= alert_time(alert) < succeeded_at]
    for alert in unheard:
        is_overtaken = alert_time(alert) < alert_time(unheard[-1])
        notice = messages.alert_notice(status, alert, run, False, None, is_overtaken=is_overtaken)
        _raise_alert(deadline, alert, notice, tick)
    deadline.met_at = succeeded_at
    deadline.set_alerts([])
    deadlines.save(tick.tx, deadline)


def _put_off(deadline_id: int, tick: Tick) -> None:
    """Let the alerts of other deadlines go first."""
    if (deadline := deadlines.get(tick.tx, deadline_id)) and deadline.next_alert_at:
        deadline.next_alert_at = tick.now + _RETRY_AFTER
        deadlines.save(tick.tx, deadline)


def _raise_alert(deadline: DeadlineRecord, alert: PendingAlert, notice: Notice, tick: Tick) -> None:
    send_notice(deadline, str(alert["number"]), alert["to"], notice, tick)


def send_notice(
    deadline: DeadlineRecord, which: str, channels: list[str], notice: Notice, tick: Tick
) -> None:
    # With the id, since a deadline that a wrong clock has spent is registered anew.
    key = ascii((deadline.occasion, deadline.step_name, which, deadline.id))
    tick.outbox_changed |= enqueue_for(tick.tx, deadline, channels, notice, key, tick.now, deadline.run_id)
    title = notice.as_plain_text().title
    audit_log.write(tick.tx, [deadline.entry(tick.now, "DEADLINE", title)])
    tick.after_commit.append(partial(logger.warning, "%s", title))
