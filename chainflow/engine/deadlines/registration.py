"""Tie deadlines to their planned firings, and have each follow whichever run is doing that firing's work."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from chainflow.deadlines.records import alert_time, build_records, deadlines_of, met_at
from chainflow.definitions.chain import Chain
from chainflow.definitions.params import bind, written
from chainflow.engine.launch.identity import identify
from chainflow.engine.runtime.repository import root_of
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import deadline_warnings, deadlines, definitions, instances, runs
from chainflow.store.queries.deadlines import DeadlineRecord

_FIRING = "firing "
_JUST_NOW = timedelta(minutes=1)


def register_firing_deadlines(
    tx: Connection, chain: Chain, job: str, planned: datetime, trigger: Mapping[str, object] | None = None
) -> None:
    """Watch a firing's deadlines from now on, whether or not it ever runs. A second call does nothing.

    `planned` is in the job's zone.
    """
    occasion = _occasion(chain, job, planned, (trigger or {}).get("date"))
    if not deadlines_of(chain, job) or deadlines.of_occasion(tx, occasion):
        return
    texts, earlier = {}, []
    # If the parameters are wrong, the firing is refused, and its deadline is all the more needed.
    with suppress(BadInput):
        params = bind(chain.spec.params, chain.spec.jobs[job].params_for(planned, trigger), planned)
        texts = {name: written(value) for name, value in params.items()}
        if instance := instances.find(tx, chain.name, identify(chain, params, (job, planned)).key):
            if instance.outcome == RunState.SUCCEEDED:
                return
            earlier = runs.latest(tx, instance_id=instance.id)
    for deadline in build_records(chain, job, occasion, planned, texts):
        deadline.run_id = earlier[0].id if earlier else None
        deadlines.add(tx, deadline)


def attach_deadlines(
    tx: Connection, run: RunRecord, chain: Chain, last: RunRecord | None, *, is_firing: bool
) -> None:
    """Have a new run take over the deadlines of its work, or else give it its own. `last` is the run before it."""
    if run.options.unwatched:
        return
    # A nested run bears the name of its parent's job.
    job = None if run.parent_id else run.job_name
    taken = _inherited(tx, run, last)
    if job and is_firing:
        occasion = _occasion(chain, job, run.planned, run.params.get(str(chain.date_param)))
        inherited = {deadline.id for deadline in taken}
        taken += [
            deadline for deadline in deadlines.of_occasion(tx, occasion) if deadline.id not in inherited
        ]
    else:
        occasion = f"run {run.id} {run.generation}"
        if not (taken or (last and last.state is RunState.SUCCEEDED)):
            taken = _of_failed_firing(tx, chain, run)
    for deadline in taken:
        deadline.run_id = run.id
        deadlines.save(tx, deadline)
    watched = {deadline.step_name for deadline in taken}
    for deadline in build_records(chain, job, occasion, run.planned, run.params):
        if deadline.step_name not in watched and not _was_overdue_at_creation(deadline, root_of(tx, run)):
            deadline.run_id = run.id
            deadlines.add(tx, deadline)


def forget_firing_deadlines(tx: Connection, job: str, times: Collection[datetime]) -> None:
    """Drop the deadlines of firings that never ran and are to come anew."""
    occasions = [firing_occasion(job, planned) for planned in times]
    deadlines.remove_without_run(tx, occasions)
    deadline_warnings.forget(tx, occasions)


def rearm_deadline(tx: Connection, spent: DeadlineRecord, today: Chain | None, now: datetime) -> None:
    """Replace a deadline that has raised its alerts early by one that raises them on time, but starts no fallback."""
    deadlines.remove(tx, spent.id)
    deadline_warnings.forget(tx, [spent.occasion])
    run = runs.get(tx, spent.run_id) if spent.run_id else None
    if not (chain := definitions.pinned(tx, run.digest) if run else today):
        return
    for deadline in build_records(
        chain, spent.job_name, spent.occasion, spent.local(spent.planned_at), spent.params
    ):
        if deadline.step_name == spent.step_name:
            deadline.run_id = spent.run_id
            deadline.set_alerts(
                [alert | {"start": None} for alert in deadline.alerts if alert_time(alert) > now]
            )
            deadlines.add(tx, deadline)


def is_of_a_firing(deadline: DeadlineRecord) -> bool:
    return deadline.occasion.startswith(_FIRING)


def firing_occasion(job: str, planned: datetime, business_date: object = None) -> str:
    """Name a firing. With `trigger: needs` that takes its date, since two can have one planned time."""
    key = f"{_FIRING}{planned.astimezone(UTC).isoformat()} {job}"
    return f"{key} {business_date}" if business_date else key


def _occasion(chain: Chain, job: str, planned: datetime, business_date: object) -> str:
    return firing_occasion(job, planned, business_date if chain.spec.jobs[job].fires_on_needs else None)


def _was_overdue_at_creation(deadline: DeadlineRecord, root: RunRecord) -> bool:
    """Tell whether the work was late before anybody asked for it, as in a backfill."""
    return max(deadline.due_at, root.planned_at + _JUST_NOW) < root.created_at


def _inherited(tx: Connection, run: RunRecord, last: RunRecord | None) -> list[DeadlineRecord]:
    """Return the last run's deadlines: all for a restart, and otherwise those that still have alerts to raise."""
    if last is None or last.state is RunState.SUCCEEDED:
        return []
    found = deadlines.of_run(tx, last.id)
    steps = {step.name: step for step in runs.steps_of(tx, last.id)} if found else {}
    for deadline in found:
        deadline.met_at = met_at(deadline, last, steps)
    return [deadline for deadline in found if run.restart_of or deadline.next_alert_at]


def _of_failed_firing(tx: Connection, chain: Chain, run: RunRecord) -> list[DeadlineRecord]:
    """Return the deadlines of the latest firing of the same work that failed or never ran, for a manual start."""

    def identifying(params: Mapping[str, str]) -> list[str | None]:
        return [params.get(name) for name, param in chain.spec.params.items() if param.identifying]

    if run.parent_id or not chain.spec.jobs:
        return []
    # Without a business date, a start long after the last alert may well be other work.
    candidates = deadlines.pending(tx) + (
        deadlines.spent_without_run(tx, chain.name) if chain.date_param else []
    )
    for deadline in sorted(candidates, key=lambda deadline: deadline.planned_at, reverse=True):
        is_same_job = deadline.chain_name == chain.name and run.job_name in (None, deadline.job_name)
        is_same_work = is_same_job and identifying(deadline.params) == identifying(run.params)
        if is_same_work and is_of_a_firing(deadline):
            tried = runs.get(tx, deadline.run_id) if deadline.run_id else None
            if tried is None or tried.state in (RunState.FAILED, RunState.STOPPED, RunState.CHAIN_STALLED):
                return deadlines.of_occasion(tx, deadline.occasion)
    return []
