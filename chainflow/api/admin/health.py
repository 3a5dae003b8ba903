"""List what needs an operator's attention now, the most urgent first."""

import shlex
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, NamedTuple

from chainflow.api.admin.health_issue import HealthIssue, first_few, summaries
from chainflow.api.admin.run_issues import RECENT_FAILURE_AGE, failed_runs, hopeless_waits, stuck_runs
from chainflow.api.admin.status import MOST_LIVE_RUNS, JobStatus, WorkspaceStatus, get_status
from chainflow.api.context import Context
from chainflow.api.selection import EVERY_CHAIN, Selection
from chainflow.api.serialize import Inline, Key
from chainflow.deadlines.status import DeadlineState
from chainflow.protocols.errors import counted
from chainflow.protocols.formats import write_duration, zoned_time
from chainflow.store.queries import run_history


class Health(NamedTuple):
    """Holds the status of a workspace, and what in it needs attention."""

    status: Inline[WorkspaceStatus]
    issues: Annotated[list[HealthIssue], Key("attention")]

    @property
    def issue_count(self) -> int:
        return sum(issue.left_out or 1 for issue in self.issues)

    @property
    def headline(self) -> str:
        if not (count := self.issue_count):
            return "Nothing needs attention"
        return f"{counted(count, 'thing')} {'needs' if count == 1 else 'need'} attention"


def get_health(
    context: Context,
    most_runs: int | None = MOST_LIVE_RUNS,
    selection: Selection = EVERY_CHAIN,
    *,
    next_jobs: int | None = None,
) -> Health:
    """Read what needs attention. Past `most_runs` things of a kind, one entry stands for the rest."""
    status = get_status(context, most_runs, selection, next_jobs=next_jobs)
    with context.read() as tx:
        failures = run_history.unmended_failures(tx, status.at - RECENT_FAILURE_AGE, status.chains)
        stuck = list(stuck_runs(tx, context, status))
        failed = list(failed_runs(tx, context, failures, most_runs))
        waits = list(hopeless_waits(tx, context, status, failures))
    issues = [
        *_no_scheduler(status),
        *_no_worker(status),
        *_clock_jump(status),
        *stuck,
        *summaries(
            "run", [(each.trouble, each.chain, each.runs) for each in status.unlisted if each.trouble]
        ),
        *first_few(_late_deadlines(status), most_runs, "deadline"),
        *failed,
        *first_few(waits, most_runs, "run"),
        *first_few(_stale_instances(status), most_runs, "chain"),
        *first_few(_jobs_not_firing(status), most_runs, "job"),
        *_undelivered_messages(status),
        *_unsound_settings(status),
        *first_few(_unsound_chains(status), most_runs, "chain"),
    ]
    return Health(status, issues)


def upcoming_jobs(status: WorkspaceStatus) -> list[JobStatus]:
    """List the jobs that are going to fire, the soonest first."""
    return sorted(
        (job for job in status.jobs if job.next_run_at), key=lambda job: job.next_run_at or status.at
    )


def _no_scheduler(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    due, _, overdue, overdue_since = status.job_counts
    if due and not status.schedulers:
        missed = f", and {overdue:,} {'has' if overdue == 1 else 'have'} missed firings" if overdue else ""
        yield HealthIssue(
            state="NO_SCHEDULER",
            subject="No scheduler is running",
            detail=f"{counted(due, 'job')} will not fire{missed}. To start one: chainflow scheduler",
            since=overdue_since,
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


def _stale_instances(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    for each in status.stale:
        mend = f" To mend: {shlex.join(['chainflow', *each.mend])}" if each.mend else ""
        yield HealthIssue(
            state="STALE",
            subject=f"{counted(each.instances, 'instance')} of {each.chain}",
            detail=f"On {each.first_date} {each.why}.{mend}",
            chain=each.chain,
            remedy=each.mend,
        )


def _unsound_settings(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    if status.warning:
        yield HealthIssue(state="INVALID", subject="chainflow.yaml", detail=status.warning)


def _unsound_chains(status: WorkspaceStatus) -> Iterator[HealthIssue]:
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
        elif status.schedulers and job.is_overdue(status.at) and not job.problem:
            state, detail = "OVERDUE", "Its time has passed, and the scheduler has not come to it."
        else:
            continue
        yield HealthIssue(
            state=state, subject=f"The job {job.name}", detail=detail, chain=job.chain, job=job.name
        )


def _undelivered_messages(status: WorkspaceStatus) -> Iterator[HealthIssue]:
    for backlog in status.undelivered:
        if backlog.error:
            yield HealthIssue(
                state="UNDELIVERED",
                subject=f"{counted(backlog.count, 'message')} to {backlog.channel}",
                detail=f"{backlog.error} See: chainflow notify list",
                since=backlog.since,
            )
