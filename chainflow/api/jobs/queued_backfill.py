"""Plan and queue a backfill for a caller that cannot stay to drive it, whether or not its chain has a business date."""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.corrections.backfill import (
    BackfillScope,
    QueuedBackfill,
    plan_queued_backfill,
    run_queued_backfill,
)
from chainflow.api.corrections.report import InstanceReport, queued_receipt
from chainflow.api.jobs.backfill import Backfill, BackfillFiring, plan_backfill
from chainflow.api.runs.hand_over import detached, hand_over_all
from chainflow.api.runs.start import StartOptions
from chainflow.api.runs.warnings import stall_warning
from chainflow.api.serialize import Inline
from chainflow.engine.launch.guards import start_mark
from chainflow.engine.launch.open import PreparedRun, open_run, prepare
from chainflow.engine.launch.verdict_cache import cached_verdict
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, suggest
from chainflow.protocols.guards import check_guard, mark
from chainflow.scheduler.catalog_sync import sync_chain


class BackfillChoices(NamedTuple):
    """Says what can be asked of a chain's backfill."""

    jobs: list[str]
    job: str | None
    # The job's span is one of business dates, and not of the times that it fired.
    goes_by_dates: bool
    has_business_date: bool


class BackfillSummary(NamedTuple):
    """Says what a backfill does for each firing and, if its chain has a business date, with each instance."""

    job: str
    firings: list[BackfillFiring]
    correction: list[InstanceReport]
    warnings: list[str]


class BackfillPlan(NamedTuple):
    """Holds what a backfill would do, and how many runs that takes."""

    summary: Inline[BackfillSummary]
    new_runs: int
    guard: str


class BackfillResult(NamedTuple):
    """Holds what a backfill has queued, with a message that says who drives it."""

    summary: Inline[BackfillSummary]
    message: str


def backfill_choices(context: Context, chain_file: str, wanted: str | None) -> BackfillChoices:
    """List the jobs of a chain that have past times, and pick the one that is wanted or else the first."""
    chain = context.workspace.chain(context.workspace.find(chain_file)[0])
    context.permissions.check_start(chain)
    jobs = {name: job for name, job in chain.spec.jobs.items() if job.schedule or job.fires_on_needs}
    if wanted and wanted not in jobs:
        raise BadInput(f"{chain.name} has no job '{wanted}' to backfill. {suggest(wanted, jobs, 'jobs')}")
    job = wanted or next(iter(jobs), None)
    return BackfillChoices(list(jobs), job, bool(job and jobs[job].fires_on_needs), bool(chain.date_param))


def preview_backfill(context: Context, scope: BackfillScope, options: StartOptions) -> BackfillPlan:
    if _is_correction(context, scope):
        planned = plan_queued_backfill(context, scope, options)
        new_runs = sum(each.opens_run for each in planned.instances)
        return BackfillPlan(_summary_of(planned), new_runs, planned.correction.guard)
    backfill = _plan_undated(context, scope, options)
    with context.read() as tx:
        guard = _mark_of(tx, _prepare_all(tx, backfill, scope))
    return BackfillPlan(_undated_summary(backfill), len(backfill.pending), guard)


def queue_backfill(context: Context, scope: BackfillScope, options: StartOptions) -> BackfillResult:
    """Queue all the runs in one transaction, and see that they get a driver."""
    if _is_correction(context, scope):
        queued = run_queued_backfill(context, scope, options, detached([]))
        summary, run_ids = _summary_of(queued), queued.correction.run_ids
    else:
        summary = _queue_undated(context, scope, options)
        run_ids = [firing.run_id for firing in summary.firings if firing.run_id]
    return BackfillResult(
        summary, f"{queued_receipt(run_ids).message} {hand_over_all(context, run_ids)}".strip()
    )


def _is_correction(context: Context, scope: BackfillScope) -> bool:
    """Tell whether the backfill goes by business dates, or asks for what only those allow."""
    workspace = context.workspace
    file, _ = workspace.find_job(scope.job) or workspace.find(scope.job)
    return bool(workspace.chain(file).date_param or scope.stale or scope.upstream or scope.downstream)


def _summary_of(backfill: QueuedBackfill) -> BackfillSummary:
    return BackfillSummary(backfill.job, backfill.firings, backfill.instances, backfill.correction.warnings)


def _undated_summary(backfill: Backfill) -> BackfillSummary:
    return BackfillSummary(backfill.job_name, backfill.firings, [], backfill.warnings)


def _plan_undated(context: Context, scope: BackfillScope, options: StartOptions) -> Backfill:
    backfill = plan_backfill(context, scope.job, scope.first, scope.last, options)
    with context.open_store() as store:
        may_stall = stall_warning(backfill.job.chain, cached_verdict(store, backfill.job.chain))
    return replace(backfill, warnings=[*backfill.warnings, *([may_stall] if may_stall else [])])


def _queue_undated(context: Context, scope: BackfillScope, options: StartOptions) -> BackfillSummary:
    backfill = _plan_undated(context, scope, options)
    chain, summary = backfill.job.chain, _undated_summary(backfill)
    with context.open_store() as store:
        verdict = cached_verdict(store, chain)
        with store.write() as tx:
            sync_chain(tx, context.workspace, chain, verdict, now := utc_now())
            prepared = _prepare_all(tx, backfill, scope)
            check_guard(options.guard, [_mark_of(tx, prepared)], "the plan")
            for firing, each in zip(backfill.pending, prepared, strict=True):
                run = open_run(tx, each, now)
                firing.run_id, firing.outcome = run.id, run.state.value
            context.record_work(
                tx, queued_receipt([firing.run_id or 0 for firing in backfill.pending]), summary
            )
    for firing in backfill.firings:
        firing.outcome = firing.outcome or firing.plan
    return summary


def _prepare_all(tx: Connection, backfill: Backfill, scope: BackfillScope) -> list[PreparedRun]:
    requests = (firing.request for firing in backfill.pending)
    in_turn = (replace(each, options=each.options._replace(parallel=scope.parallel)) for each in requests)
    return [prepare(tx, each, utc_now()) for each in in_turn]


def _mark_of(tx: Connection, prepared: list[PreparedRun]) -> str:
    return mark([(each.identity.key, start_mark(tx, each)) for each in prepared])
