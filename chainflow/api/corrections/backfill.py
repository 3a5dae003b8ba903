"""Backfill a job as one correction: with what its dates need, with what used them, or only where it is stale."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.corrections.driving import Progress, finish_correction
from chainflow.api.corrections.queueing import CorrectionRequest, plan_correction, queue_correction
from chainflow.api.corrections.report import SKIP, Correction, InstanceReport, queued_receipt
from chainflow.api.jobs.backfill import BackfillFiring
from chainflow.api.jobs.past_firings import PastFirings, read_past_firings
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, ExecutionOptions, StartOptions
from chainflow.api.serialize import Hidden, Key
from chainflow.definitions.params import bind, written
from chainflow.protocols.errors import BadInput
from chainflow.protocols.wording import (
    Control,
)


@dataclass(frozen=True, kw_only=True)
class BackfillScope:
    """Says which dates a backfill covers, as a person typed them, and how far it goes from those."""

    job: str
    first: str
    last: str
    stale: bool = False
    upstream: bool = False
    downstream: bool = False
    parallel: int = 1


class QueuedBackfill(NamedTuple):
    """Holds the firings of a backfill, and every instance of its correction."""

    job: str
    firings: list[BackfillFiring]
    correction: Hidden[Correction]

    @property
    def instances(self) -> Annotated[list[InstanceReport], Key("correction")]:
        return self.correction.instances


def plan_queued_backfill(context: Context, scope: BackfillScope, options: StartOptions) -> QueuedBackfill:
    """Work out what `run_queued_backfill` would do, and change nothing."""
    past, asked = _read(context, scope, options)
    with context.open_store() as store:
        correction = plan_correction(context, store, asked)
    correction.warnings[:0] = past.warnings
    return _with_firings(past, correction, is_plan=True)


def run_queued_backfill(
    context: Context,
    scope: BackfillScope,
    options: StartOptions,
    execution: ExecutionOptions,
    progress: Progress | None = None,
) -> QueuedBackfill:
    """Queue all the runs and, unless they are detached, drive them until none can go on."""
    past, asked = _read(context, scope, options)
    capacity = scope.parallel * (past.job.chain.spec.max_parallel or DEFAULT_MAX_PARALLEL)

    def before_commit(tx: Connection, _: object, correction: Correction, now: datetime) -> None:
        correction.warnings[:0] = past.warnings
        context.record_work(
            tx, queued_receipt(correction.run_ids), _with_firings(past, correction, is_plan=True)
        )

    with context.open_store() as store:
        correction = queue_correction(context, store, asked, before_commit)
        correction.finish_command = _finish_command(past.job.name, scope, options)
        finish_correction(
            context, store, correction, execution, progress, parallel=scope.parallel, capacity=capacity
        )
    return _with_firings(past, correction, is_plan=False)


def _read(
    context: Context, scope: BackfillScope, options: StartOptions
) -> tuple[PastFirings, CorrectionRequest]:
    if scope.stale and options.again:
        raise BadInput(
            f"{Control.STALE} redoes the stale instances only, and {Control.AGAIN} redoes them all. Choose one."
        )
    past = read_past_firings(context, scope.job, scope.first, scope.last, options, upstream=scope.upstream)
    return past, CorrectionRequest(
        requests=past.requests,
        reason=options.reason,
        again=options.again,
        stale=scope.stale,
        upstream=scope.upstream,
        downstream=scope.downstream,
        parallel=scope.parallel,
        guard=options.guard,
    )


def _finish_command(job: str, scope: BackfillScope, options: StartOptions) -> tuple[str, ...]:
    """Return the same command without --again, which would redo what it has just redone."""
    words = ["backfill", job, "--from", scope.first, "--to", scope.last]
    words += [f"--{flag}" for flag in ("stale", "upstream", "downstream") if getattr(scope, flag)]
    words += ["--parallel", str(scope.parallel)] if scope.parallel > 1 else []
    return *words, *(word for name, text in options.params.items() for word in ("-p", f"{name}={text}"))


def _with_firings(past: PastFirings, correction: Correction, *, is_plan: bool) -> QueuedBackfill:
    firings = []
    for request, report in zip(past.requests, correction.named, strict=True):
        values = bind(request.chain.spec.params, request.given, request.planned)
        params = {name: written(value) for name, value in values.items()}
        firing = BackfillFiring(
            request.planned, params, SKIP, request, None if is_plan else SKIP, reason="it is not stale"
        )
        if report:
            firing.plan, firing.outcome, firing.reason = report.plan, report.outcome, report.reason
            firing.run_id = report.run_id if report.has_run else None
        firings.append(firing)
    return QueuedBackfill(past.job.name, firings, correction)
