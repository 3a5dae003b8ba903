"""Define the views of chains, jobs and programs."""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    case,
    cast,
    func,
    null,
    select,
)

from chainflow.protocols.states import RunState
from chainflow.store.schema.catalog import chain_rules, chain_steps, chains, jobs, programs, switches
from chainflow.store.schema.history import runs
from chainflow.store.views.expressions import Seconds, flag, labelled


def _is_enabled(kind: str, table: Any) -> ColumnElement[bool]:
    override = select(switches.c.enabled).where(switches.c.kind == kind, switches.c.name == table.c.name)
    return func.coalesce(override.scalar_subquery(), table.c.enabled)


def chain_rules_view() -> Select[*tuple[Any, ...]]:
    rule = chain_rules.c
    return labelled(
        chain_name=rule.chain_name,
        rule_name="SCHED_RULE$" + cast(rule.position, Text),
        condition=rule.condition,
        action=rule.action,
        comments=rule.comments,
        line=rule.line,
    ).order_by(rule.chain_name, rule.position)


def chain_steps_view() -> Select[*tuple[Any, ...]]:
    step = chain_steps.c
    return labelled(
        chain_name=step.chain_name,
        step_name=step.name,
        program_name=step.program,
        skip=flag(step.skip),
        pause=flag(step.pause),
        pause_before=flag(step.pause_before),
        restart_on_recovery=flag(step.restart_on_recovery),
        restart_on_failure=flag(step.retries > 0),
        step_type=case({"chain": "SUBCHAIN", "wait": "INLINE_EVENT"}, value=step.kind, else_="PROGRAM"),
        timeout=step.timeout,
        kind=step.kind,
        action=step.action,
        retries=step.retries,
        comments=step.comments,
    ).order_by(step.chain_name, step.position)


def chains_view() -> Select[*tuple[Any, ...]]:
    def count(table: Any) -> Any:
        return select(func.count()).where(table.c.chain_name == chains.c.name).scalar_subquery()

    return labelled(
        chain_name=chains.c.name,
        number_of_rules=count(chain_rules),
        number_of_steps=count(chain_steps),
        enabled=flag(_is_enabled("chain", chains)),
        evaluation_interval=chains.c.evaluation_interval,
        comments=chains.c.comments,
        verdict=chains.c.verdict,
        problem=chains.c.problem,
        file=chains.c.file,
        owner=chains.c.owner,
        tags=chains.c.tags,
    ).order_by(chains.c.name)


def jobs_view() -> Select[*tuple[Any, ...]]:
    job, last, newest = jobs.c, runs.alias("last_run"), runs.alias("newest")
    last_id = select(func.max(newest.c.id)).where(newest.c.job_name == job.name, newest.c.parent_id.is_(None))
    blocked_reason = case((_is_enabled("chain", chains), job.obstacle), else_="its chain is disabled")
    last_run_waits = case(
        (last.c.waits_for.is_not(None), "run " + cast(last.c.id, Text) + " " + last.c.reason)
    )
    is_completed = job.firings_run >= job.max_runs
    state = case(
        (last.c.state == RunState.CHAIN_STALLED, "CHAIN_STALLED"),
        (last.c.state.in_([RunState.QUEUED, RunState.RUNNING]) & last.c.waits_for.is_(None), "RUNNING"),
        (~job.enabled, "DISABLED"),
        (job.broken.is_not(None), "BROKEN"),
        (blocked_reason.is_not(None), "BLOCKED"),
        (job.restart_at.is_not(None), "RETRY SCHEDULED"),
        (is_completed | (job.schedule.is_not(None) & job.next_planned_at.is_(None)), "COMPLETED"),
        else_="SCHEDULED",
    )
    return (
        labelled(
            job_name=job.name,
            job_subname=cast(null(), Text),
            job_type=cast("CHAIN", Text),
            job_action=job.chain_name,
            schedule_type=case((job.schedule.is_(None), "EVENT"), else_="CALENDAR"),
            start_date=job.starts_at,
            repeat_interval=job.schedule,
            end_date=job.ends_at,
            enabled=flag(job.enabled & job.broken.is_(None) & (job.max_runs.is_(None) | ~is_completed)),
            state=state,
            run_count=job.run_count,
            max_runs=job.max_runs,
            failure_count=job.failure_count,
            max_failures=job.max_failures,
            restartable=flag(job.restarts > 0),
            last_start_date=last.c.started_at,
            last_run_duration=case(
                (last.c.ended_at.is_not(None), Seconds(last.c.started_at, last.c.ended_at))
            ),
            next_run_date=case(
                (
                    job.broken.is_(None) & blocked_reason.is_(None),
                    func.coalesce(job.restart_at, job.next_planned_at),
                )
            ),
            schedule_limit=job.schedule_limit,
            max_run_duration=job.max_run_duration,
            comments=job.comments,
            timezone=job.timezone,
            last_status=last.c.state,
            last_exit_status=last.c.exit_status,
            last_run_id=last.c.id,
            problem=func.coalesce(job.broken, blocked_reason, job.waiting, last_run_waits),
            fired_by=job.fired_by,
            owner=chains.c.owner,
            tags=chains.c.tags,
        )
        .join_from(jobs, chains, chains.c.name == job.chain_name)
        .outerjoin(last, last.c.id == last_id.scalar_subquery())
        .order_by(job.name)
    )


def programs_view() -> Select[*tuple[Any, ...]]:
    types = {"run": "EXECUTABLE", "shell": "EXTERNAL_SCRIPT", "sql": "SQL_SCRIPT"}
    return labelled(
        program_name=programs.c.name,
        program_type=case(types, value=programs.c.kind, else_=func.upper(programs.c.kind)),
        program_action=programs.c.action,
        enabled=flag(_is_enabled("program", programs)),
        max_run_duration=programs.c.timeout,
        comments=programs.c.comments,
    ).order_by(programs.c.name)
