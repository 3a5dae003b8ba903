"""Print the status of a workspace, and the rows of a view."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from chainflow.api.admin.health import Health
from chainflow.api.admin.live_runs import Trouble
from chainflow.api.admin.status import WorkspaceStatus
from chainflow.api.admin.views import ViewRows
from chainflow.api.catalog import JobSummary
from chainflow.cli.options import command_line
from chainflow.cli.render.approvals import pending_table
from chainflow.cli.render.deadlines import MOST_DEADLINES, deadlines_section
from chainflow.cli.render.text import (
    coloured,
    echo,
    elapsed,
    heading,
    local_time,
    one_line,
    strip_control_codes,
    table,
    time_writer,
)
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.formats import write_duration

MOST_JOBS = 30
MOST_APPROVALS = 10
_EXPLAINED_HERE = ("FAILED", "STOPPED", "CHAIN_STALLED")
_zoned_time = time_writer(None)

_MAIN_COLUMNS = {
    "running-chains": "run_id job_name chain_name step_name state error_code exit_status start_date duration",
    "job-run-details": "run_id job_name job_subname status error# exit_status actual_start_date run_duration"
    " late errors",
    "job-log": "log_date run_id job_name job_subname operation status exit_status user_name additional_info",
    "approvals": "decision_date chain_name run_id step_name user_name decision reason void_reason shown_text",
    "chain-steps": "chain_name step_name kind program_name timeout retries action",
    "jobs": "job_name job_action enabled state repeat_interval fired_by timezone next_run_date last_status"
    " last_exit_status run_count failure_count problem",
}
_DURATION_COLUMNS = (
    "duration",
    "run_duration",
    "last_run_duration",
    "max_run_duration",
    "timeout",
    "schedule_limit",
    "evaluation_interval",
)


def print_view(view: ViewRows, *, wide: bool) -> None:
    columns = view.columns if wide else _MAIN_COLUMNS.get(view.name, "").split() or view.columns
    echo(
        *table(
            [name.upper() for name in columns],
            ([_cell(name, row[name]) for name in columns] for row in view.rows),
        ),
        verbatim=True,
    )
    if not view.rows:
        echo("(no rows)", err=True)


def _cell(column: str, value: Any) -> object:
    if isinstance(value, datetime):
        return local_time(value)
    if isinstance(value, dict):
        return " ".join(f"{name}={item}" for name, item in value.items())
    return (
        write_duration(timedelta(seconds=value))
        if column in _DURATION_COLUMNS and value is not None
        else value
    )


def print_status(health: Health, *, in_full: bool) -> None:
    status = health.status
    _print_health(status)
    _print_attention(health)
    _print_live_runs(status)
    if lines := deadlines_section(status.deadlines, None if in_full else MOST_DEADLINES):
        echo(*lines)
    if status.approvals:
        _print_approvals(status, None if in_full else MOST_APPROVALS)
    if status.stale:
        _print_stale(status)
    if status.pools:
        _print_pools(status)
    _print_latest_runs(status)
    _print_jobs(status, len(status.jobs) if in_full else MOST_JOBS)


def _print_health(status: WorkspaceStatus) -> None:
    for each in status.schedulers:
        echo(
            f"A scheduler is running: process {each.pid} on {each.host}, since {_zoned_time(each.started_at)}."
        )
    for each in status.stopping_schedulers:
        echo(f"A scheduler is stopping, and only lets its steps finish: process {each.pid} on {each.host}.")
    if not status.schedulers:
        other = "other " if status.stopping_schedulers else ""
        echo(f"No {other}scheduler is running, so no job fires. To start one: {command_line('scheduler')}")
    if jump := status.clock_jump:
        echo(
            f"{coloured('warning')}: the clock has been ahead, so {one_line(jump.effects, 400)}."
            f" If it is right now: {command_line('enable', '--after-clock-jump')}"
        )
    if status.workers or status.queues:
        _print_workers(status)
    for chain in status.unsound_chains:
        fallback = " Its last good definition stays in force." if chain.last_good_in_force else ""
        echo(f"{chain.name}: {coloured(chain.verdict)}: {one_line(chain.problem)}{fallback}")
    for backlog in status.undelivered:
        error = f" {one_line(backlog.error)}" if backlog.error else ""
        echo(
            f"{coloured('warning')}: {counted(backlog.count, 'notification')} for {one_line(backlog.channel)}"
            f" undelivered since {_zoned_time(backlog.since)}.{error} See: {command_line('notify', 'list')}"
        )


def _print_attention(health: Health) -> None:
    """List what needs attention. Why is said here only if no other section says it."""
    rows = [
        (
            issue.state,
            issue.subject,
            one_line(issue.detail) if issue.left_out or issue.state in _EXPLAINED_HERE else "",
        )
        for issue in health.issues
    ]
    echo(heading(health.headline), *(table(("STATE", "WHAT", "WHY"), rows, indent="  ") if rows else ()))
    if any(issue.left_out for issue in health.issues):
        echo(f"  To list them all: {command_line('status', '--all')}")


def _print_workers(status: WorkspaceStatus) -> None:
    workers = [
        (
            f"{worker.pid}@{worker.host}",
            ", ".join(worker.queues) or "none: it is stopping",
            f"{worker.running} of {worker.capacity}",
            _zoned_time(worker.started_at),
        )
        for worker in status.workers
    ]
    _section("Workers", ("WORKER", "QUEUES", "RUNNING", "SINCE"), workers)
    loads = [
        (q.name, q.workers, q.running, q.waiting, elapsed(q.waiting_since, status.at)) for q in status.queues
    ]
    echo(
        heading("Queues"),
        *table(("QUEUE", "WORKERS", "RUNNING", "WAITING", "LONGEST WAIT"), loads, indent="  "),
    )
    for queue in status.queues:
        if queue.waiting and not queue.workers:
            echo(
                f"{coloured('warning')}: the queue {strip_control_codes(queue.name)} has no worker,"
                f" and holds {counted(queue.waiting, 'step')}."
                f" To start one: {command_line('worker', '--queue', queue.name)}"
            )


def _print_live_runs(status: WorkspaceStatus) -> None:
    _section(
        "Live runs",
        ("RUN", "CHAIN", "JOB", "NESTED IN", "STATE", "STARTED", "FOR", "DONE", "AT"),
        [
            (
                *(run.id, run.chain_name, run.job_name),
                run.parent_id and f"run {run.parent_id}, step {run.parent_step}",
                *(live.run.state, _zoned_time(run.started_at), run.took(status.at)),
                *(f"{live.steps_done}/{live.steps_total}", listing(live.active_steps, 3)),
            )
            for live in status.live
            for run in [live.run]
        ],
    )
    _print_unlisted_runs(status)
    for live in status.live:
        if live.blocked_reason:
            remedy = f". Next: {command_line(*live.remedy)}" if live.remedy else ""
            condition = _condition(live.run.state, live.trouble)
            echo(f"  Run {live.run.id} is {condition}: {one_line(live.blocked_reason, 400)}{remedy}")


def _print_unlisted_runs(status: WorkspaceStatus) -> None:
    if not (unlisted := status.unlisted):
        return
    echo(f"  and {sum(each.runs for each in unlisted):,} more: {command_line('status', '--all')}")
    by_condition: dict[str, list[str]] = {}
    for each in unlisted:
        group = by_condition.setdefault(_condition(each.state, each.trouble), [])
        group.append(f"{each.runs:,} of {one_line(each.chain)}")
    echo(*(f"    {coloured(condition)}: {listing(chains)}" for condition, chains in by_condition.items()))


def _condition(state: str, trouble: Trouble | None) -> str:
    return f"{state}, but needs attention" if trouble in (Trouble.RULE_ERROR, Trouble.WAIT_ERROR) else state


def _print_approvals(status: WorkspaceStatus, most: int | None) -> None:
    shown = status.approvals[:most]
    echo(heading("Waiting for approval:"), *pending_table(shown, "  "), verbatim=True)
    if more := len(status.approvals) - len(shown):
        echo(f"  and {more:,} more")
    echo(f"  To see those that you can decide: {command_line('approve')}")


def _print_stale(status: WorkspaceStatus) -> None:
    _section(
        "Stale",
        ("CHAIN", "INSTANCES", "FROM", "TO", "WHY THE FIRST IS"),
        [
            (each.chain, each.instances, each.first_date, each.last_date, one_line(each.why))
            for each in status.stale
        ],
    )
    chains_by_command: dict[tuple[str, ...], list[str]] = {}
    for each in status.stale:
        chains_by_command.setdefault(each.mend, []).append(each.chain)
    for words, chains in chains_by_command.items():
        echo(f"  To mend {one_line(listing(chains, 3))}: {command_line(*words)}")


def _print_pools(status: WorkspaceStatus) -> None:
    _section(
        "Pools",
        ("POOL", "IN USE", "HELD BY"),
        [
            (
                pool.name,
                f"{len(pool.holders)} of {pool.size}" if pool.size else len(pool.holders),
                listing([f"{holder.step} of run {holder.run}" for holder in pool.holders], 8),
            )
            for pool in status.pools
        ],
    )


def _print_latest_runs(status: WorkspaceStatus) -> None:
    _section(
        "Latest runs",
        ("RUN", "CHAIN", "JOB", "STATE", "CODE", "EXIT STATUS", "STARTED", "TOOK", "PARAMS"),
        [
            (
                *(run.id, run.chain_name, run.job_name, run.state, run.error_code or None, run.exit_status),
                *(_zoned_time(run.started_at), elapsed(run.started_at, run.ended_at)),
                one_line(" ".join(f"{name}={value}" for name, value in run.params.items()), 60),
            )
            for run in status.recent
        ],
    )


def _print_jobs(status: WorkspaceStatus, most: int) -> None:
    jobs = sorted(
        status.jobs,
        key=lambda job: (
            not (job.problem or job.last_skip),
            not job.next_run_at,
            job.next_run_at or status.at,
        ),
    )
    _section(
        "Jobs",
        ("JOB", "CHAIN", "STATE", "NEXT", "LAST", "SCHEDULE"),
        [
            (
                job.name,
                job.chain,
                job.state,
                _next_firing(job, status.at),
                job.last_status,
                f"on each {job.trigger}" if job.trigger else f"{job.schedule} ({job.timezone})",
            )
            for job in jobs[:most]
        ],
    )
    if len(jobs) > most:
        echo(f"  and {len(jobs) - most:,} more: {command_line('view', 'jobs')}")
    for job in jobs[:most]:
        if job.problem:
            echo(f"  Job {one_line(job.name)}: {one_line(job.problem, 400)}")
        elif skip := job.last_skip:
            echo(f"  Job {one_line(job.name)} skipped its last firing: {one_line(skip, 400)}")
        if job.state == "BROKEN":
            echo(f"    To let it fire again: {command_line('enable', 'job', job.name)}")


def _next_firing(job: JobSummary, now: datetime) -> str:
    if (next_time := job.next_run_at) is None:
        return ""
    overdue = " (overdue)" if job.is_overdue(now) else ""
    return f"{next_time.astimezone(ZoneInfo(job.timezone)):%Y-%m-%d %H:%M:%S %Z}{overdue}"


def _section(title: str, header: tuple[str, ...], rows: Sequence[Sequence[object]]) -> None:
    echo(heading(title), *(table(header, rows, indent="  ") if rows else ["  none"]))
