"""Do what the end of a run means for those that need its instance, or that wait for their turn behind it."""

from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.needs import date_params
from chainflow.engine.needs import staleness, waiting
from chainflow.engine.runtime.effects import RunEffects
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import instances, job_needs


def on_run_ended(tx: Connection, run: RunRecord, chain: Chain, now: datetime) -> RunEffects:
    """Call this once the run and its instance's outcome have been saved."""
    effects = RunEffects()
    # Not by its own business date, since a `date_param` may have been added after it began.
    if run.parent_id or not date_params(chain.spec.params):
        # Nothing needs it, but the runs of a backfill take turns in their job.
        effects.released += [] if run.parent_id else waiting.pass_turn_in_job(tx, run)
        return effects
    instance = instances.get(tx, run.instance_id) if run.state is RunState.SUCCEEDED else None
    effects.released += waiting.pass_turn(tx, run)
    if instance and instance.business_date:
        effects.outbox_changed = staleness.record_success(tx, run, chain, instance, now)
        effects.released += waiting.follow_instances(tx, run.chain_name, instance.business_date, now)
        effects.due_jobs += job_needs.queue_success(tx, run, instance.business_date, now)
    return effects
