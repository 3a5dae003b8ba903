"""Do what must follow from a run's events, in the transaction that saves them."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.deadlines.fallbacks.notices import report_fallback_run
from chainflow.engine.needs.run_end import on_run_ended
from chainflow.engine.runtime import notifications
from chainflow.engine.runtime.effects import RunEffects
from chainflow.engine.state.events import InstanceSucceeded, RuleKeepsFailing, RunEnded, RunEvent, RunStalled
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import firings, instance_summaries, instances, jobs


def handle(
    tx: Connection, run: LiveRun, events: Sequence[RunEvent], now: datetime, *, notify: bool = True
) -> RunEffects:
    """Update the run's instance, its job and the runs that wait for it, and queue its notifications."""
    record, latest = run.record, None
    for event in events:
        if isinstance(event, InstanceSucceeded):
            has_nested = bool(run.chain.children or record.restart_of)
            instances.finish(
                tx, record.instance_id, record.state, has_nested=has_nested, success_run_id=record.id
            )
            _tell_other_jobs(tx, record)
        if isinstance(event, RunEnded) and record.job_name and not record.parent_id:
            jobs.record_run_end(tx, record)
        if isinstance(event, RunEnded | RunStalled | RuleKeepsFailing):
            latest = event
    if isinstance(latest, RunEnded) and not record.parent_id:
        instance_summaries.record_end(tx, record, run.steps.values(), has_nested=bool(run.chain.children))
    effects = on_run_ended(tx, record, run.chain, now) if isinstance(latest, RunEnded) else RunEffects()
    if notify and isinstance(latest, RuleKeepsFailing):
        effects.outbox_changed |= notifications.queue_for_rule_error(tx, run, latest, now)
    elif notify and isinstance(latest, RunEnded | RunStalled):
        effects.outbox_changed |= notifications.queue_for_event(tx, run, latest, now)
        effects.outbox_changed |= report_fallback_run(tx, run, latest, now)
    return effects


def _tell_other_jobs(tx: Connection, success: RunRecord) -> None:
    """Tell the jobs that have fired for the run's instance, although this is not a run of theirs."""
    if not success.parent_id:
        for job in firings.jobs_of_instance(tx, success.instance_id) - {success.job_name}:
            jobs.queue_ended_run(tx, job, success)
