"""Define the views of what runs and has run."""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    case,
    cast,
    func,
    select,
)

from chainflow.protocols.states import COMPLETED, RunState
from chainflow.store.queries import lateness
from chainflow.store.schema.approvals import approval_decisions, approval_requests
from chainflow.store.schema.history import events, instance_summaries, instances, log, run_steps, runs
from chainflow.store.views.expressions import Seconds, flag, labelled


def _job_name(table: Any, run_id: Any) -> ColumnElement[str]:
    """Select the run's job. As in Oracle, a run that no job started gets a made-up job name."""
    return func.coalesce(table.c.job_name, "RUN_CHAIN$_" + table.c.chain_name + "_" + cast(run_id, Text))


def running_chains_view() -> Select[*tuple[Any, ...]]:
    step = run_steps.c
    return (
        labelled(
            job_name=_job_name(runs, runs.c.id),
            job_subname=runs.c.parent_step,
            chain_name=runs.c.chain_name,
            step_name=step.name,
            state=step.state,
            error_code=step.error_code,
            completed=flag(step.state.in_(sorted(COMPLETED))),
            start_date=step.started_at,
            end_date=step.ended_at,
            duration=Seconds(step.started_at, step.ended_at),
            skip=flag(step.skip),
            pause=flag(step.pause),
            pause_before=flag(step.pause_before),
            restart_on_recovery=flag(step.restart_on_recovery),
            restart_on_failure=flag(step.restart_on_failure),
            step_job_subname=case((step.started_at.is_not(None), step.name)),
            exit_status=step.exit_status,
            attempts=step.attempts,
            run_id=runs.c.id,
            run_state=runs.c.state,
            late=flag(lateness.run_is_late(runs.c.id)),
        )
        .join_from(runs, run_steps)
        # Through the index of live runs, however long the history is.
        .where(runs.c.id.in_(select(runs.c.id).where(runs.c.ended_at.is_(None)).correlate(None)))
        .where(step.part_of.is_(None))
        .order_by(runs.c.id, step.position)
    )


def _log_info() -> ColumnElement[str]:
    opening = log.alias("opening")
    chain_log_id = (
        select(func.min(opening.c.id))
        .where(opening.c.run_id == log.c.run_id, opening.c.operation == "CHAIN_START")
        .scalar_subquery()
    )
    of_step = 'CHAIN_LOG_ID="' + cast(chain_log_id, Text) + '",STEP_NAME="' + log.c.step_name + '"'
    return func.coalesce(
        case((log.c.status.is_not(None), of_step + func.coalesce("," + log.c.info, ""))), log.c.info
    )


def _log_columns(**between: Any) -> Select[*tuple[Any, ...]]:
    return labelled(
        log_id=log.c.id,
        log_date=log.c.at,
        job_name=_job_name(log, log.c.run_id),
        job_subname=log.c.step_name,
        **between,
        additional_info=_log_info(),
        exit_status=log.c.exit_status,
        chain_name=log.c.chain_name,
        run_id=log.c.run_id,
    ).order_by(log.c.id)


def job_run_details_view() -> Select[*tuple[Any, ...]]:
    query = _log_columns(
        status=log.c.status,
        **{"error#": log.c.error_code},
        req_start_date=log.c.planned_at,
        actual_start_date=log.c.started_at,
        run_duration=Seconds(log.c.started_at, log.c.at),
        errors=case((log.c.error_code != 0, log.c.info)),
    )
    late = case((log.c.step_name.is_(None), flag(lateness.run_is_late(log.c.run_id))))
    return query.add_columns(late.label("late")).where(log.c.status.is_not(None))


def job_log_view() -> Select[*tuple[Any, ...]]:
    return _log_columns(
        operation=log.c.operation,
        status=log.c.status,
        user_name=log.c.user_name,
        req_start_date=log.c.planned_at,
    )


def instances_view() -> Select[*tuple[Any, ...]]:
    instance, summary, latest = instances.c, instance_summaries.c, runs.alias("latest")
    latest_id = select(func.max(runs.c.id)).where(runs.c.instance_id == instance.id)
    is_live = latest.c.id.is_not(None) & latest.c.ended_at.is_(None)
    return (
        labelled(
            chain_name=instance.chain_name,
            business_date=instance.business_date,
            params=instance.identity,
            state=func.coalesce(instance.outcome, latest.c.state),
            stale=flag(instance.stale.is_not(None) & (instance.outcome == RunState.SUCCEEDED)),
            run_id=func.coalesce(latest.c.id, summary.run_id),
            start_date=case((is_live, latest.c.started_at), else_=summary.started_at),
            end_date=case((~is_live, summary.ended_at)),
            deadline=lateness.instance_deadline(),
            late=flag(lateness.instance_is_late()),
            **{name: case((~is_live, summary[name])) for name in ("read_count", "write_count", "skip_count")},
        )
        .select_from(instances)
        .outerjoin(instance_summaries)
        .outerjoin(latest, latest.c.id == latest_id.scalar_subquery())
        .where(instance.parent_id.is_(None))
        .order_by(instance.id)
    )


def events_view() -> Select[*tuple[Any, ...]]:
    event = events.c
    query = labelled(
        event_id=event.id,
        event_name=event.name,
        event_key=event.key,
        payload=event.payload,
        sent_date=event.sent_at,
        user_name=event.user_name,
    )
    # Through the index of pending events, however many have been taken.
    pending = select(event.id).where(event.taken_at.is_(None)).correlate(None)
    return query.where(event.id.in_(pending)).order_by(event.id)


def approvals_view() -> Select[*tuple[Any, ...]]:
    request, decision = approval_requests.c, approval_decisions.c
    query = labelled(
        decision_id=decision.id,
        decision_date=decision.decided_at,
        chain_name=request.chain_name,
        step_name=request.step_name,
        run_id=request.run_id,
        user_name=decision.person,
        decision=func.upper(decision.decision),
        reason=decision.reason,
        void=flag(decision.voided_at.is_not(None)),
        void_date=decision.voided_at,
        void_reason=decision.void_reason,
        params=request.params,
        group_name=request.group_name,
        approvals_needed=request.needed,
        shown_text=request.text,
        files=request.files,
        fingerprint=request.fingerprint,
    )
    return query.join_from(approval_decisions, approval_requests).order_by(decision.id)
