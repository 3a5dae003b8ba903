"""List what needs an operator's attention now, the most urgent first."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from chainflow.api.admin.status import WorkspaceStatus, get_status
from chainflow.api.context import open_store
from chainflow.deadlines.status import DeadlineState
from chainflow.engine.launch.identity import describe
from chainflow.engine.state import blame
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.formats import write_duration
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries import catalog, definitions, run_history, runs
from chainflow.workspace.folder import Folder

FAILURES_PER_CHAIN = 3
# An older failure is listed only while it is its chain's latest run.
RECENT_FAILURE_AGE = timedelta(days=7)


@dataclass(frozen=True, kw_only=True)
class HealthIssue:
    """Describes one thing that needs attention, and names the run, chain or job that it is about."""

    state: str
    subject: str
    detail: str
    since: datetime | None = None
    run: int | None = None
    chain: str | None = None
    job: str | None = None


@dataclass(frozen=True)
class Health:
    status: WorkspaceStatus
    concerns: list[HealthIssue]


def get_health(folder: Folder) -> Health:
    found = get_status(folder)
    with open_store(folder) as store, store.read() as tx:
        concerns = [
            *_no_scheduler(found),
            *_no_worker(found),
            *_stuck_runs(tx, found),
            *_late_deadlines(found),
            *_failed_runs(tx, found),
            *_jobs_not_firing(found),
            *_undelivered_messages(found),
            *_unsound_definitions(found),
        ]
    return Health(found, concerns)


def upcoming_jobs(found: WorkspaceStatus) -> list[dict[str, Any]]:
    """List the jobs that are going to fire, the soonest first."""
    planned = (job for job in found.jobs if job["next_run_date"] and job["state"] != "BLOCKED")
    return sorted(planned, key=lambda job: job["next_run_date"])


def _no_scheduler(found: WorkspaceStatus) -> Iterator[HealthIssue]:
    due = sum(job["enabled"] == "TRUE" and job["state"] != "COMPLETED" for job in found.jobs)
    if due and not found.schedulers:
        yield HealthIssue(
            state="NO_SCHEDULER",
            subject="No scheduler is running",
            detail=f"{counted(due, 'job')} will not fire. To start one: chainflow scheduler",
        )


def _no_worker(found: WorkspaceStatus) -> Iterator[HealthIssue]:
    for queue in found.fleet.roster.queues.values():
        if queue.waiting and not queue.workers:
            command = f"chainflow worker -q {shlex.quote(queue.name)}"
            yield HealthIssue(
                state="NO_WORKER",
                subject=f"No worker serves the queue {queue.name}",
                detail=f"It holds {counted(queue.waiting, 'step')}. To start one: {command}",
                since=queue.waiting_since,
            )


def _stuck_runs(tx: Connection, found: WorkspaceStatus) -> Iterator[HealthIssue]:
    for live in found.live:
        run = live.run
        if run.parent_id:
            continue
        if live.dead:
            yield _run_issue(run, "DEAD", "The process that drove it is gone.", None)
        elif run.state is RunState.CHAIN_STALLED:
            steps = runs.steps_of(tx, run.id)
            since = max((step.ended_at for step in steps if step.ended_at), default=run.started_at)
            yield _run_issue(run, run.state, _describe_cause(tx, run), since)
        elif run.state is RunState.QUEUED and not run.driver_id and not found.schedulers:
            yield _run_issue(run, run.state, run.reason or "It waits for a scheduler.", run.created_at)


def _late_deadlines(found: WorkspaceStatus) -> Iterator[HealthIssue]:
    """Yield the deadlines in danger. Of those that no live run works on, only each chain's latest counts."""
    live = {each.run.id for each in found.live}
    unattended = {
        due.record.chain_name: due
        for due in found.deadlines
        if due.record.run_id not in live and due.state is DeadlineState.MISSED
    }
    for due in [*(due for due in found.deadlines if due.record.run_id in live), *unattended.values()]:
        watch, slack = due.record, due.slack or timedelta()
        margin = write_duration(abs(slack))
        details = {
            DeadlineState.MISSED: f"It was due {write_duration(abs(due.now - watch.due_at))} ago.",
            DeadlineState.LIKELY_LATE: f"It is likely to finish {margin} late.",
            DeadlineState.AT_RISK: f"It has about {margin} to spare, which a slow run would use up.",
        }
        if due.state in details:
            whose = f"run {watch.run_id} of {watch.chain_name}" if watch.run_id else watch.chain_name
            yield HealthIssue(
                state=due.state.name,
                subject=f"The deadline of {f'{watch.step_name} in ' if watch.step_name else ''}{whose}",
                detail=details[due.state] + ("" if watch.run_id else " No run has started."),
                run=watch.run_id,
                chain=watch.chain_name,
                job=watch.job_name,
            )


def _failed_runs(tx: Connection, found: WorkspaceStatus) -> list[HealthIssue]:
    concerns = []
    for chain in {*catalog.chain_files(tx), *(run.chain_name for run in found.recent)}:
        tries = run_history.last_runs_of_unfinished(tx, chain, FAILURES_PER_CHAIN)
        latest = run_history.runs_before(tx, None, 1, chain=chain) if tries else []
        for run, identity in tries:
            if run.parent_id or not run.ended_at:
                continue
            # With no identity, any later run has done the same work.
            if run.id == latest[0].id or (identity and found.at - run.ended_at < RECENT_FAILURE_AGE):
                concerns.append(_run_issue(run, run.state, _describe_cause(tx, run), run.ended_at, identity))
    return sorted(concerns, key=lambda concern: -(concern.run or 0))


def _unsound_definitions(found: WorkspaceStatus) -> Iterator[HealthIssue]:
    if found.warning:
        yield HealthIssue(state="INVALID", subject="chainflow.yaml", detail=found.warning)
    for chain in found.unsound_chains:
        name = chain["chain_name"]
        yield HealthIssue(
            state=chain["verdict"].upper(),
            subject=f"The chain {name}",
            detail=chain["problem"]
            + (" Its last good version stays in force." if chain["last_good_in_force"] else ""),
            chain=name,
        )


def _jobs_not_firing(found: WorkspaceStatus) -> Iterator[HealthIssue]:
    unsound = {chain["chain_name"] for chain in found.unsound_chains}
    for job in found.jobs:
        name, state = job["job_name"], job["state"]
        if state == "BROKEN":
            detail = f"It will not fire until it is enabled. {job['problem']}"
        elif state == "BLOCKED" and job["job_action"] not in unsound:
            detail = job["problem"]
        elif job["last_skip"]:
            state, detail = "SKIPPED", f"Its last firing did not run: {job['last_skip']}"
        else:
            continue
        yield HealthIssue(state=state, subject=f"The job {name}", detail=detail, job=name)


def _undelivered_messages(found: WorkspaceStatus) -> Iterator[HealthIssue]:
    for backlog in found.undelivered:
        if backlog.error:
            yield HealthIssue(
                state="UNDELIVERED",
                subject=f"{counted(backlog.count, 'message')} to {backlog.channel}",
                detail=f"{backlog.error} See: chainflow notify list",
                since=backlog.since,
            )


def _run_issue(
    run: RunRecord, state: str, detail: str, since: datetime | None, identity: dict[str, str] | None = None
) -> HealthIssue:
    subject = f"Run {run.id} of {describe(run.chain_name, identity or {})}"
    return HealthIssue(
        state=state,
        subject=subject,
        detail=detail,
        since=since,
        run=run.id,
        chain=run.chain_name,
        job=run.job_name,
    )


def _describe_cause(tx: Connection, run: RunRecord) -> str:
    """Name the steps that hold the run up or are to blame for it, or else give the run's own reason."""
    steps = runs.steps_of(tx, run.id)
    stuck = [
        step for step in steps if step.state in (StepState.PAUSED, StepState.STALLED) and not step.kept_from
    ]
    blamed = stuck + blame.culprits(run, steps, lambda: definitions.pinned(tx, run.digest))
    if not blamed or run.state is RunState.STOPPED:
        return run.reason or "No rule can fire."
    first, others = blamed[0], [step.name for step in blamed[1:]]
    return (
        f"{first.name} {first.state}"
        + (f" (also {listing(others, 3)})" if others else "")
        + (f": {first.error}" if first.error else "")
    )
