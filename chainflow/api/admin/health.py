"""List what needs an operator's attention now, the most urgent first."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.admin.live_runs import Trouble
from chainflow.api.admin.status import MOST_LIVE_RUNS, JobStatus, WorkspaceStatus, get_status
from chainflow.api.context import Context
from chainflow.api.serialize import Hidden, Inline, Key
from chainflow.deadlines.status import DeadlineState
from chainflow.engine.launch.identity import describe
from chainflow.engine.state import blame
from chainflow.protocols.errors import counted, listing
from chainflow.protocols.formats import write_duration, zoned_time
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries import catalog, definitions, run_history, runs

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
    # How many things it stands for, if it sums up those that a long list leaves out.
    count: Hidden[int] = 1


class Health(NamedTuple):
    """Holds the status of a workspace, and what in it needs attention."""

    status: Inline[WorkspaceStatus]
    issues: Annotated[list[HealthIssue], Key("attention")]

    @property
    def issue_count(self) -> int:
        return sum(issue.count for issue in self.issues)


def get_health(context: Context, most_runs: int | None = MOST_LIVE_RUNS) -> Health:
    """Read what needs attention. Past `most_runs` live runs or deadlines, one entry stands for the rest."""
    status = get_status(context, most_runs)
    with context.read() as tx:
        issues = [
            *_no_scheduler(status),
            *_no_worker(status),
            *_clock_jump(status),
            *_stuck_runs(tx, status),
            *_unlisted_runs(status),
            *_first_few(list(_late_deadlines(status)), most_runs),
            *_failed_runs(tx, status),
            *_jobs_not_firing(status),
            *_undelivered_messages(status),
            *_unsound_definitions(status),
        ]
    return Health(status, issues)


def upcoming_jobs(status: WorkspaceStatus) -> list[JobStatus]:
    """List the jobs that are going to fire, the soonest first."""
    planned = (job for job in status.jobs if job.next_run_at and job.state != "BLOCKED")
    return sorted(planned, key=lambda job: job.next_run_at or status.at)


def _no_scheduler(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    due = sum(job.enabled and job.state != "COMPLETED" for job in status.jobs)
    if due and not status.schedulers:
        yield HealthIssue(
            state="NO_SCHEDULER",
            subject="No scheduler is running",
            detail=f"{counted(due, 'job')} will not fire. To start one: chainflow scheduler",
        )


def _no_worker(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    for queue in status.queues:
        if queue.waiting and not queue.workers:
            command = f"chainflow worker -q {shlex.quote(queue.name)}"
            yield HealthIssue(
                state="NO_WORKER",
                subject=f"No worker serves the queue {queue.name}",
                detail=f"It holds {counted(queue.waiting, 'step')}. To start one: {command}",
                since=queue.waiting_since,
            )


def _clock_jump(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    if jump := status.clock_jump:
        yield HealthIssue(
            state="CLOCK_JUMP",
            subject="The clock has been ahead",
            detail=f"{jump.effects}. If it is right now: chainflow enable --after-clock-jump",
            job=jump.jobs[0] if len(jump.jobs) == 1 else None,
        )


def _stuck_runs(tx: Connection, status: WorkspaceStatus) -> Iterator[HealthIssue]:
    for live in status.live:
        run = live.record
        match live.trouble:
            case Trouble.RULE_ERROR if error := run.rule_error:
                yield _run_issue(run, live.trouble, f"A rule cannot fire: {error.message}", error.since)
            case Trouble.WAIT_ERROR if why := live.blocked_reason:
                yield _run_issue(run, live.trouble, f"{why[0].upper()}{why[1:]}", None)
            case Trouble.DEAD:
                yield _run_issue(run, live.trouble, f"{run.why_dead[0].upper()}{run.why_dead[1:]}.", None)
            case Trouble.STALLED:
                steps = runs.steps_of(tx, run.id)
                since = max((step.ended_at for step in steps if step.ended_at), default=run.started_at)
                yield _run_issue(run, live.trouble, _describe_cause(tx, run), since)
            case Trouble.NO_SCHEDULER:
                yield _run_issue(run, live.trouble, run.reason or "It waits for a scheduler.", run.created_at)


def _unlisted_runs(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    for trouble in Trouble:
        if groups := [each for each in status.unlisted if each.trouble is trouble]:
            number, chains = sum(each.runs for each in groups), [each.chain for each in groups]
            detail = f"Of {listing(chains)}. To list them: chainflow status --all"
            yield HealthIssue(state=trouble, subject=counted(number, "more run"), detail=detail, count=number)


def _first_few(late: list[HealthIssue], most: int | None) -> Iterator[HealthIssue]:
    yield from late[:most]
    for state, number in Counter(issue.state for issue in late[most or len(late) :]).items():
        subject, detail = counted(number, "more deadline"), "To list them: chainflow status --all"
        yield HealthIssue(state=state, subject=subject, detail=detail, count=number)


def _late_deadlines(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    """Yield the deadlines in danger. Of those that no live run works on, only each chain's latest counts."""
    unattended = {
        each.chain: each
        for each in status.deadlines
        if not each.has_live_run and each.state in (DeadlineState.MISSED, DeadlineState.MET_LATE)
    }
    open_ones = (each for each in status.deadlines if each.has_live_run or each.due > status.at)
    for deadline in [*open_ones, *unattended.values()]:
        margin = write_duration(abs(deadline.slack or timedelta()))
        details = {
            DeadlineState.MISSED: f"It was due {write_duration(abs(status.at - deadline.due))} ago.",
            DeadlineState.MET_LATE: f"It was met {margin} late.",
            DeadlineState.LIKELY_LATE: f"It is likely to finish {margin} late.",
            DeadlineState.AT_RISK: f"It has about {margin} to spare, which a slow run would use up.",
        }
        if (holdup := deadline.prediction and deadline.prediction.holdup) and deadline.due > status.at:
            if deadline.state is DeadlineState.AT_RISK and not holdup.is_upstream:
                continue  # The run's own trouble is listed.
            by = f" That must go on by {zoned_time(deadline.go_on_by)}." if deadline.go_on_by else ""
            held = f"It has no finish, since {deadline.why}.{by}"
            details |= dict.fromkeys((DeadlineState.LIKELY_LATE, DeadlineState.AT_RISK), held)
        if deadline.state in details:
            whose = f"run {deadline.run} of {deadline.chain}" if deadline.run else deadline.chain
            yield HealthIssue(
                state=deadline.state.name,
                subject=f"The deadline of {f'{deadline.step} in ' if deadline.step else ''}{whose}",
                detail=details[deadline.state] + ("" if deadline.run else " No run has started."),
                run=deadline.run,
                chain=deadline.chain,
                job=deadline.job,
            )


def _failed_runs(tx: Connection, status: WorkspaceStatus) -> list[HealthIssue]:
    issues = []
    for chain in {*catalog.chain_files(tx), *(run.chain_name for run in status.recent)}:
        unfinished = run_history.last_runs_of_unfinished(tx, chain, FAILURES_PER_CHAIN)
        latest = run_history.runs_before(tx, None, 1, chain=chain) if unfinished else []
        for run, identity in unfinished:
            if run.parent_id or not run.ended_at:
                continue
            # With no identity, any later run has done the same work.
            if run.id == latest[0].id or (identity and status.at - run.ended_at < RECENT_FAILURE_AGE):
                issues.append(_run_issue(run, run.state, _describe_cause(tx, run), run.ended_at, identity))
    return sorted(issues, key=lambda issue: -(issue.run or 0))


def _unsound_definitions(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    if status.warning:
        yield HealthIssue(state="INVALID", subject="chainflow.yaml", detail=status.warning)
    for chain in status.unsound_chains:
        detail = (
            f"{chain.problem}{' Its last good version stays in force.' if chain.last_good_in_force else ''}"
        )
        yield HealthIssue(
            state=chain.verdict.upper(), subject=f"The chain {chain.name}", detail=detail, chain=chain.name
        )


def _jobs_not_firing(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    unsound = {chain.name for chain in status.unsound_chains}
    for job in status.jobs:
        if job.state == "BROKEN":
            state, detail = "BROKEN", f"It will not fire until it is enabled. {job.problem}"
        elif job.state == "BLOCKED" and job.chain not in unsound:
            state, detail = "BLOCKED", str(job.problem)
        elif job.last_skip:
            state, detail = "SKIPPED", f"Its last firing did not run: {job.last_skip}"
        else:
            continue
        yield HealthIssue(state=state, subject=f"The job {job.name}", detail=detail, job=job.name)


def _undelivered_messages(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    for backlog in status.undelivered:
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
