"""Define and read the `user_scheduler_*` views, which have Oracle's columns first and our own after them.

They are dropped before a migration and created again after it, so a change here needs a new revision.
"""

from collections.abc import Iterator, Mapping
from datetime import date, datetime, time
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Date,
    Float,
    Select,
    Text,
    case,
    cast,
    func,
    null,
    select,
    sql,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from chainflow.protocols.states import COMPLETED, RunState
from chainflow.store.backends.base import has_privilege
from chainflow.store.queries import lateness
from chainflow.store.schema.catalog import chain_rules, chain_steps, chains, jobs, programs, switches
from chainflow.store.schema.history import events, instance_summaries, instances, log, run_steps, runs

PREFIX = "user_scheduler_"
# These can grow for ever, so a reader asks for their newest rows. Each has a column that numbers them, and a date.
HISTORIES = {
    "job-run-details": ("log_id", "log_date"),
    "job-log": ("log_id", "log_date"),
    "instances": ("run_id", "business_date"),
    "events": ("event_id", "sent_date"),
}


class _Seconds(FunctionElement[float]):
    """This SQL function gives the seconds from one moment to another, which may be null to mean now."""

    type = Float()
    inherit_cache = True


@compiles(_Seconds, "sqlite")
def _seconds_in_sqlite(element: _Seconds, compiler: SQLCompiler, **options: Any) -> str:
    start, end = (compiler.process(clause, **options) for clause in element.clauses)
    return f"round((julianday(coalesce({end}, 'now')) - julianday({start})) * 86400, 3)"


@compiles(_Seconds, "postgresql")
def _seconds_in_postgres(element: _Seconds, compiler: SQLCompiler, **options: Any) -> str:
    start, end = (compiler.process(clause, **options) for clause in element.clauses)
    return f"round(extract(epoch FROM coalesce({end}, now()) - {start})::numeric, 3)::float8"


def _columns(**columns: Any) -> Select[*tuple[Any, ...]]:
    return select(*(column.label(name) for name, column in columns.items()))


def _flag(condition: Any) -> ColumnElement[str]:
    return case((condition, "TRUE"), else_="FALSE")


def _is_enabled(kind: str, table: Any) -> ColumnElement[bool]:
    override = select(switches.c.enabled).where(switches.c.kind == kind, switches.c.name == table.c.name)
    return func.coalesce(override.scalar_subquery(), table.c.enabled)


def _job_name(table: Any, run_id: Any) -> ColumnElement[str]:
    """Select the run's job. As in Oracle, a run that no job started gets a made-up job name."""
    return func.coalesce(table.c.job_name, "RUN_CHAIN$_" + table.c.chain_name + "_" + cast(run_id, Text))


def _running_chains() -> Select[*tuple[Any, ...]]:
    step = run_steps.c
    return (
        _columns(
            job_name=_job_name(runs, runs.c.id),
            job_subname=runs.c.parent_step,
            chain_name=runs.c.chain_name,
            step_name=step.name,
            state=step.state,
            error_code=step.error_code,
            completed=_flag(step.state.in_(sorted(COMPLETED))),
            start_date=step.started_at,
            end_date=step.ended_at,
            duration=_Seconds(step.started_at, step.ended_at),
            skip=_flag(step.skip),
            pause=_flag(step.pause),
            pause_before=_flag(step.pause_before),
            restart_on_recovery=_flag(step.restart_on_recovery),
            restart_on_failure=_flag(step.restart_on_failure),
            step_job_subname=case((step.started_at.is_not(None), step.name)),
            exit_status=step.exit_status,
            attempts=step.attempts,
            run_id=runs.c.id,
            run_state=runs.c.state,
            late=_flag(lateness.run_is_late(runs.c.id)),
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
    return _columns(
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


def _job_run_details() -> Select[*tuple[Any, ...]]:
    query = _log_columns(
        status=log.c.status,
        **{"error#": log.c.error_code},
        req_start_date=log.c.planned_at,
        actual_start_date=log.c.started_at,
        run_duration=_Seconds(log.c.started_at, log.c.at),
        errors=case((log.c.error_code != 0, log.c.info)),
    )
    late = case((log.c.step_name.is_(None), _flag(lateness.run_is_late(log.c.run_id))))
    return query.add_columns(late.label("late")).where(log.c.status.is_not(None))


def _job_log() -> Select[*tuple[Any, ...]]:
    return _log_columns(
        operation=log.c.operation,
        status=log.c.status,
        user_name=log.c.user_name,
        req_start_date=log.c.planned_at,
    )


def _instances() -> Select[*tuple[Any, ...]]:
    instance, summary, latest = instances.c, instance_summaries.c, runs.alias("latest")
    latest_id = select(func.max(runs.c.id)).where(runs.c.instance_id == instance.id)
    is_live = latest.c.id.is_not(None) & latest.c.ended_at.is_(None)
    return (
        _columns(
            chain_name=instance.chain_name,
            business_date=instance.business_date,
            params=instance.identity,
            state=func.coalesce(instance.outcome, latest.c.state),
            stale=_flag(instance.stale.is_not(None) & (instance.outcome == RunState.SUCCEEDED)),
            run_id=func.coalesce(latest.c.id, summary.run_id),
            start_date=case((is_live, latest.c.started_at), else_=summary.started_at),
            end_date=case((~is_live, summary.ended_at)),
            deadline=lateness.instance_deadline(),
            late=_flag(lateness.instance_is_late()),
            **{name: case((~is_live, summary[name])) for name in ("read_count", "write_count", "skip_count")},
        )
        .select_from(instances)
        .outerjoin(instance_summaries)
        .outerjoin(latest, latest.c.id == latest_id.scalar_subquery())
        .where(instance.parent_id.is_(None))
        .order_by(instance.id)
    )


def _events() -> Select[*tuple[Any, ...]]:
    event = events.c
    query = _columns(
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


def _chain_rules() -> Select[*tuple[Any, ...]]:
    rule = chain_rules.c
    return _columns(
        chain_name=rule.chain_name,
        rule_name="SCHED_RULE$" + cast(rule.position, Text),
        condition=rule.condition,
        action=rule.action,
        comments=rule.comments,
        line=rule.line,
    ).order_by(rule.chain_name, rule.position)


def _chain_steps() -> Select[*tuple[Any, ...]]:
    step = chain_steps.c
    return _columns(
        chain_name=step.chain_name,
        step_name=step.name,
        program_name=step.program,
        skip=_flag(step.skip),
        pause=_flag(step.pause),
        pause_before=_flag(step.pause_before),
        restart_on_recovery=_flag(step.restart_on_recovery),
        restart_on_failure=_flag(step.retries > 0),
        step_type=case({"chain": "SUBCHAIN", "wait": "INLINE_EVENT"}, value=step.kind, else_="PROGRAM"),
        timeout=step.timeout,
        kind=step.kind,
        action=step.action,
        retries=step.retries,
        comments=step.comments,
    ).order_by(step.chain_name, step.position)


def _chains() -> Select[*tuple[Any, ...]]:
    def count(table: Any) -> Any:
        return select(func.count()).where(table.c.chain_name == chains.c.name).scalar_subquery()

    return _columns(
        chain_name=chains.c.name,
        number_of_rules=count(chain_rules),
        number_of_steps=count(chain_steps),
        enabled=_flag(_is_enabled("chain", chains)),
        evaluation_interval=chains.c.evaluation_interval,
        comments=chains.c.comments,
        verdict=chains.c.verdict,
        problem=chains.c.problem,
        file=chains.c.file,
    ).order_by(chains.c.name)


def _jobs() -> Select[*tuple[Any, ...]]:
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
        _columns(
            job_name=job.name,
            job_subname=cast(null(), Text),
            job_type=cast("CHAIN", Text),
            job_action=job.chain_name,
            schedule_type=case((job.schedule.is_(None), "EVENT"), else_="CALENDAR"),
            start_date=job.starts_at,
            repeat_interval=job.schedule,
            end_date=job.ends_at,
            enabled=_flag(job.enabled & job.broken.is_(None) & (job.max_runs.is_(None) | ~is_completed)),
            state=state,
            run_count=job.run_count,
            max_runs=job.max_runs,
            failure_count=job.failure_count,
            max_failures=job.max_failures,
            restartable=_flag(job.restarts > 0),
            last_start_date=last.c.started_at,
            last_run_duration=case(
                (last.c.ended_at.is_not(None), _Seconds(last.c.started_at, last.c.ended_at))
            ),
            next_run_date=case((job.broken.is_(None), func.coalesce(job.restart_at, job.next_planned_at))),
            schedule_limit=job.schedule_limit,
            max_run_duration=job.max_run_duration,
            comments=job.comments,
            timezone=job.timezone,
            last_status=last.c.state,
            last_exit_status=last.c.exit_status,
            last_run_id=last.c.id,
            problem=func.coalesce(job.broken, blocked_reason, job.waiting, last_run_waits),
            fired_by=job.fired_by,
        )
        .join_from(jobs, chains, chains.c.name == job.chain_name)
        .outerjoin(last, last.c.id == last_id.scalar_subquery())
        .order_by(job.name)
    )


def _programs() -> Select[*tuple[Any, ...]]:
    types = {"run": "EXECUTABLE", "shell": "EXTERNAL_SCRIPT", "sql": "SQL_SCRIPT"}
    return _columns(
        program_name=programs.c.name,
        program_type=case(types, value=programs.c.kind, else_=func.upper(programs.c.kind)),
        program_action=programs.c.action,
        enabled=_flag(_is_enabled("program", programs)),
        max_run_duration=programs.c.timeout,
        comments=programs.c.comments,
    ).order_by(programs.c.name)


QUERIES = {
    "running-chains": _running_chains,
    "job-run-details": _job_run_details,
    "chain-rules": _chain_rules,
    "chain-steps": _chain_steps,
    "chains": _chains,
    "jobs": _jobs,
    "programs": _programs,
    "job-log": _job_log,
    "instances": _instances,
    "events": _events,
}


def sql_name(name: str) -> str:
    return PREFIX + name.replace("-", "_")


def create_all(tx: Connection) -> None:
    for name, query in QUERIES.items():
        body = query().compile(tx, compile_kwargs={"literal_binds": True})
        tx.exec_driver_sql(f"CREATE VIEW {sql_name(name)} AS {body}")


def drop_all(tx: Connection) -> None:
    for name in QUERIES:
        tx.exec_driver_sql(f"DROP VIEW IF EXISTS {sql_name(name)}")


def columns(name: str) -> list[str]:
    return list(QUERIES[name]().selected_columns.keys())


def rows(
    tx: Connection,
    name: str,
    where: Mapping[str, str] | None = None,
    newest: int | None = None,
    days: tuple[date | None, date | None] = (None, None),
) -> list[dict[str, Any]]:
    """Return a view's rows in order. `where` compares as text, ignoring case; `newest` limits how many.

    `days` gives the first and the last date of a history's rows, in local time.
    """
    query = QUERIES[name]()
    if is_viewer := not has_privilege(tx, "SELECT", "runs"):
        query = select(
            sql.table(sql_name(name), *(sql.column(c.name, c.type) for c in query.selected_columns))
        )
    for key, value in (where or {}).items():
        found = query.selected_columns[key]
        is_id = key.endswith("_id") and value.isdecimal() and len(value) < 19
        query = query.where(
            found == int(value) if is_id else func.lower(cast(found, Text)) == func.lower(value)
        )
    if name in HISTORIES:
        number, dated = (query.selected_columns[column] for column in HISTORIES[name])
        query = query.where(*_between(dated, *days))
        if newest:
            # The view's own number for an instance would have to be worked out for every row.
            order = instances.c.id if name == "instances" and not is_viewer else number
            query = query.order_by(None).order_by(order.desc()).limit(newest)
            return [dict(row) for row in reversed(tx.execute(query).mappings().all())]
    return [dict(row) for row in tx.execute(query.limit(newest or None)).mappings()]


def _between(
    column: ColumnElement[Any], first: date | None, last: date | None
) -> Iterator[ColumnElement[bool]]:
    def bound(day: date, of_day: time) -> date:
        return day if isinstance(column.type, Date) else datetime.combine(day, of_day).astimezone()

    if first:
        yield column >= bound(first, time.min)
    if last:
        yield column <= bound(last, time.max)
