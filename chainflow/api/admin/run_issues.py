"""Find the runs that need attention: those that are stuck, have failed, or wait in vain."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from chainflow.api.admin.health_issue import HealthIssue, summaries
from chainflow.api.admin.live_runs import Trouble
from chainflow.api.admin.status import WorkspaceStatus
from chainflow.api.context import Context
from chainflow.api.runs.failures import describe_cause
from chainflow.api.runs.needs import explainer
from chainflow.api.runs.redaction import redacted_run
from chainflow.engine.launch.identity import describe
from chainflow.protocols.records import RunRecord
from chainflow.store.queries import run_needs, runs
from chainflow.store.queries.run_history import UnmendedFailure

FAILURES_PER_CHAIN = 3
# An older failure is listed only until a later run of its chain has ended.
RECENT_FAILURE_AGE = timedelta(days=7)
# A stalled or dead run and an invalid file have entries of their own, and a run may be started from outside.
_UNREMARKABLE_REMEDIES = ("show", "resume", "validate", "run")
_MOST_WAITS_EXPLAINED = 100


def stuck_runs(tx: Connection, context: Context, status: WorkspaceStatus) -> Iterator[HealthIssue]:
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
                yield _run_issue(run, live.trouble, describe_cause(tx, context, run), since)
            case Trouble.NO_SCHEDULER:
                yield _run_issue(run, live.trouble, run.reason or "It waits for a scheduler.", run.created_at)


def failed_runs(
    tx: Connection, context: Context, failures: list[UnmendedFailure], most: int | None
) -> Iterator[HealthIssue]:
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
        if stored := runs.get(tx, run_id):
            run = redacted_run(tx, context.permissions, stored)
            yield _run_issue(run, run.state, describe_cause(tx, context, run), run.ended_at, identity)
    yield from summaries("run", rest)


def hopeless_waits(
    tx: Connection, context: Context, status: WorkspaceStatus, failures: list[UnmendedFailure]
) -> Iterator[HealthIssue]:
    """Yield the first run that waits for each thing that a person must do, unless that is listed itself."""
    if not (waiters := _telling_waiters(tx, status.chains)):
        return
    explain = explainer(tx, context, status.at).of_run
    profile = ["--profile", context.folder.profile] if context.folder.profile else []
    seen: set[tuple[str, ...]] = {("restart", str(failure.run_id)) for failure in failures}
    for run in waiters:
        explanation = explain(run)
        remedies = [each.root.remedy for each in explanation.obstacles if not each.root.is_expected]
        new = [
            each for each in remedies if each and each[0] not in _UNREMARKABLE_REMEDIES and each not in seen
        ]
        if new:
            seen.add(new[0])
            command = shlex.join(["chainflow", *new[0], *profile])
            detail = f"This will not pass by itself: {explanation.reason_for(run)}. Next: {command}"
            shown = redacted_run(tx, context.permissions, run)
            yield replace(_run_issue(shown, "UNMET_NEED", detail, run.created_at), remedy=new[0])


def _telling_waiters(tx: Connection, chains: Collection[str] | None) -> list[RunRecord]:
    """Pick waiting runs to explain. The chains waited for take turns, so that a long backfill hides no other."""
    turns: Counter[str] = Counter()
    ranked = []
    for chain, run_id in run_needs.first_waiters(tx, chains):
        turns[chain] += 1
        ranked.append((turns[chain], run_id))
    picked = sorted({run_id for _, run_id in sorted(ranked)[:_MOST_WAITS_EXPLAINED]})
    return [run for run_id in picked if (run := runs.get(tx, run_id))]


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
