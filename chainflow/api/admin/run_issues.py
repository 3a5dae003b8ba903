"""Find the runs that need attention: those that are stuck, have failed, or wait in vain."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection

from chainflow.api.admin.health_issue import HealthIssue, summaries
from chainflow.api.admin.live_runs import LiveRunSummary, Trouble
from chainflow.api.admin.status import WorkspaceStatus
from chainflow.api.runs.failures import describe_cause
from chainflow.engine.launch.identity import describe
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import runs
from chainflow.store.queries.run_history import UnmendedFailure

FAILURES_PER_CHAIN = 3
# An older failure is listed only until a later run of its chain has ended.
RECENT_FAILURE_AGE = timedelta(days=7)
# A stalled or dead run and an invalid file have entries of their own, and a run may be started from outside.
_UNREMARKABLE_REMEDIES = ("show", "resume", "validate", "run")


def stuck_runs(tx: Connection, status: WorkspaceStatus) -> Iterator[HealthIssue]:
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
                yield _run_issue(run, live.trouble, describe_cause(tx, run), since)
            case Trouble.NO_SCHEDULER:
                yield _run_issue(run, live.trouble, run.reason or "It waits for a scheduler.", run.created_at)


def failed_runs(tx: Connection, failures: list[UnmendedFailure], most: int | None) -> Iterator[HealthIssue]:
    """Yield the newest few failures of each chain, so that none crowds the others out, and count the rest."""
    listed: dict[int, dict[str, str]] = {}
    rest = []
    seen: Counter[str] = Counter()
    for failure in failures:
        seen[failure.chain] += 1
        if most is None or (seen[failure.chain] <= FAILURES_PER_CHAIN and len(listed) < most):
            listed[failure.run_id] = failure.identity
        else:
            rest.append((failure.state, failure.chain, 1))
    for run_id, identity in listed.items():
        if run := runs.get(tx, run_id):
            yield _run_issue(run, run.state, describe_cause(tx, run), run.ended_at, identity)
    yield from summaries("run", rest)


def hopeless_waits(status: WorkspaceStatus, failures: list[UnmendedFailure]) -> Iterator[HealthIssue]:
    """Yield the first run that waits for each thing that a person must do, unless that is listed itself."""
    listed = {("restart", str(failure.run_id)) for failure in failures}
    first: dict[tuple[str, ...], LiveRunSummary] = {}
    for live in status.live:
        if live.record.waits_for and live.remedy and live.remedy[0] not in _UNREMARKABLE_REMEDIES:
            first.setdefault(live.remedy, live)
    for live in (live for remedy, live in first.items() if remedy not in listed):
        detail = f"This will not pass by itself: {live.blocked_reason}. Next: {live.next_command}"
        yield _run_issue(live.record, "UNMET_NEED", detail, live.record.created_at)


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
