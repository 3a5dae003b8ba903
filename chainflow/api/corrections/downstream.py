"""Run or restart one instance, and redo all that used it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Annotated, NamedTuple, NoReturn

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.corrections.driving import Progress, finish_correction
from chainflow.api.corrections.queueing import CorrectionRequest, plan_correction, queue_correction
from chainflow.api.corrections.report import Correction, InstanceReport, queued_receipt
from chainflow.api.runs.plan import RunPlan, plan_run, plan_without_run
from chainflow.api.runs.report import RunReport, read_report, with_explanation
from chainflow.api.runs.start import DEFAULT_MAX_PARALLEL, ExecutionOptions, check_opened
from chainflow.api.runs.warnings import check_files_unchanged
from chainflow.api.serialize import Hidden, Inline, Key
from chainflow.engine.corrections.correction import PlannedInstance
from chainflow.engine.corrections.plan import Action
from chainflow.engine.launch.open import RunRequest, prepare
from chainflow.engine.needs.remedy import instance_command
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import Refused
from chainflow.protocols.guards import guard_of
from chainflow.protocols.records import RunOptions


class DownstreamPlan(NamedTuple):
    """Says what a start would do with its own instance, step by step, and with those below it."""

    plan: Inline[RunPlan]
    correction: Hidden[Correction]

    @property
    def instances(self) -> Annotated[list[InstanceReport], Key("correction")]:
        return self.correction.instances


class DownstreamResult(NamedTuple):
    """Holds a correction, and the latest run of the instance that was named unless a purge has taken that."""

    report: Inline[RunReport | None]
    correction: Hidden[Correction]

    @property
    def instances(self) -> Annotated[list[InstanceReport], Key("correction")]:
        return self.correction.instances


def plan_downstream(context: Context, request: RunRequest) -> DownstreamPlan:
    """Work out what `run_downstream` would do with this request, and change nothing."""
    with context.open_store(anywhere=True) as store:
        correction = plan_correction(context, store, _correction_request(request))
        if (root := correction.root).plan in (Action.SKIP, Action.FINISH):
            with store.read() as tx:
                if root.plan == Action.SKIP and not correction.instances[1:]:
                    _refuse_as_complete(tx, request, utc_now())
                return _joined(plan_without_run(tx, request, str(root.reason)), correction)
    own = plan_run(context, replace(request, replaces_queued=root.plan == Action.RESTART))
    return _joined(own, correction)


def _joined(own: RunPlan, correction: Correction) -> DownstreamPlan:
    """Give the plan the warnings and the guard of the whole correction."""
    warnings = [*(each for each in own.warnings if each not in correction.warnings), *correction.warnings]
    guard = guard_of(filter(None, [own.guard, correction.guard]))
    return DownstreamPlan(own._replace(warnings=warnings, guard=guard), correction)


def run_downstream(
    context: Context, request: RunRequest, execution: ExecutionOptions, progress: Progress | None = None
) -> DownstreamResult:
    """Queue the run and those below it and, unless they are detached, drive them until none can go on."""
    request = replace(request, options=RunOptions(max_parallel=execution.max_parallel))
    own_warnings: Iterator[str] = iter(())

    def check_root(
        tx: Connection, planned: list[PlannedInstance], correction: Correction, now: datetime
    ) -> None:
        nonlocal own_warnings
        root = next(each for each in planned if each.stored.is_root)
        if root.decision.action is Action.REFUSED:
            raise Refused("\n".join(root.prepared.refusal_reasons) if root.prepared else root.decision.reason)
        if all(each.decision.action is Action.SKIP for each in planned):
            _refuse_as_complete(tx, request, now)
        if root.prepared and root.run and root.decision.action.opens_run:
            own_warnings = check_opened(tx, context, root.prepared, root.run, now, detach=execution.detach)
        correction.finish_command = (*instance_command(tx, root.instance_id), "--downstream")
        details = {"correction": correction.instances, "warnings": correction.warnings}
        context.record_work(tx, queued_receipt(correction.run_ids, correction.root.run_id), details)

    with context.open_store(anywhere=True) as store:
        check_files_unchanged(store, context.folder.root, request)
        correction = queue_correction(context, store, _correction_request(request), check_root)
        correction.warnings[:0] = own_warnings
        capacity = execution.max_parallel or max(DEFAULT_MAX_PARALLEL, request.chain.spec.max_parallel or 0)
        finish_correction(
            context, store, correction, execution, progress, parallel=capacity, capacity=capacity
        )
        with store.read() as tx:
            report = (
                read_report(tx, context, run_id, utc_now()) if (run_id := correction.root.run_id) else None
            )
            return DownstreamResult(report and with_explanation(tx, context, report), correction)


def _correction_request(request: RunRequest) -> CorrectionRequest:
    return CorrectionRequest(
        requests=[request], reason=request.reason, is_single=True, downstream=True, guard=request.guard
    )


def _refuse_as_complete(tx: Connection, request: RunRequest, now: datetime) -> NoReturn:
    """Refuse as a start without --downstream is, since there is nothing else to do either."""
    try:
        prepare(tx, request, now)
    except Refused as refusal:
        raise Refused(f"there is nothing to go on with below it, and {refusal}") from None
    raise AssertionError("an instance is skipped only if it has succeeded or was abandoned")
