"""Tell a deadline's channels that its fallback has not done the work."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.deadlines.sending import enqueue_for
from chainflow.engine.runtime.notifications import describe_run
from chainflow.engine.state.events import RunEnded, RunStalled
from chainflow.engine.state.run import LiveRun
from chainflow.notify.notice import Notice
from chainflow.protocols.states import RunState
from chainflow.store.queries import audit_log, deadlines, fallbacks, runs
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.fallbacks import FallbackRecord

_TROUBLES = {
    RunState.FAILED: "failed",
    RunState.CHAIN_STALLED: "has stalled",
    RunState.STOPPED: "was stopped",
}


def report(
    tx: Connection,
    fallback: FallbackRecord,
    deadline: DeadlineRecord,
    what: str,
    body: str,
    now: datetime,
    *,
    channels: Iterable[str] | None = None,
    occasion: object = None,
) -> bool:
    """Queue the message that the fallback `what`, once for each occasion. Return whether anything was queued."""
    planned = deadline.local(deadline.planned_at).isoformat(" ", "seconds")
    title = f"The fallback {fallback.name} for {deadline.chain_name} {what}"
    notice = Notice(title, f"{body}\n\nThe late work was planned for {planned}.", "critical")
    key = ascii((deadline.occasion, deadline.step_name, fallback.key, what, occasion))
    to, run_id = fallback.channels if channels is None else channels, fallback.run_id or deadline.run_id
    return enqueue_for(tx, deadline, to, notice, key, now, run_id)


def report_fallback_run(tx: Connection, run: LiveRun, cause: RunEnded | RunStalled, now: datetime) -> bool:
    """Report a fallback's run that has failed, stalled or been stopped. Return whether anything was queued."""
    record = run.record
    if not record.options.fallback_for or record.parent_id or record.state not in _TROUBLES:
        return False
    if not (
        (fallback := fallbacks.of_run(tx, run.id)) and (deadline := deadlines.get(tx, fallback.deadline_id))
    ):
        return False
    what = f"{_TROUBLES[record.state]} (run {run.id})"
    log(tx, deadline, f"The fallback {fallback.name} {what}.", now)
    # A run ends once, but may stall again and again.
    occasion = cause.at.timestamp() if isinstance(cause, RunStalled) else None
    return report(tx, fallback, deadline, what, describe_run(run), now, occasion=occasion)


def describe_takeover(tx: Connection, deadline: DeadlineRecord) -> str | None:
    """Say how far a fallback has come that takes the place of the deadline's work, for its later alerts."""
    for fallback in fallbacks.of_deadline(tx, deadline.id):
        if fallback.is_pending:
            return f"The fallback {fallback.name} is about to take over."
        if fallback.takes_over and fallback.run_id and (run := runs.get(tx, fallback.run_id)):
            (run,) = runs.latest(tx, instance_id=run.instance_id)
            return f"The fallback {fallback.name} has taken over, and its run {run.id} is {run.state}."
    return None


def log(tx: Connection, deadline: DeadlineRecord, info: str, now: datetime) -> None:
    audit_log.write(tx, [deadline.entry(now, "FALLBACK", info)])
