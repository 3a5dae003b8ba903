"""Run a chain, and act on its runs."""

import signal
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from chainflow.api.context import Context
from chainflow.api.public.arguments import (
    Names,
    PathLike,
    as_list,
    checked_params,
    context_for,
    logger,
    target_of,
)
from chainflow.api.results import (
    Chain,
    InstanceResult,
    RunResult,
    StepResult,
)
from chainflow.api.serialize import copy_as
from chainflow.protocols.environment import utc_now
from chainflow.protocols.masked import shown
from chainflow.protocols.states import StepState

if TYPE_CHECKING:
    from chainflow.api.runs.report import RunReport
    from chainflow.engine.launch.open import RunRequest
    from chainflow.protocols.records import StepRecord


def run(
    chain: Chain | PathLike,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    params: Mapping[str, object] | None = None,
    again: bool = False,
    downstream: bool = False,
    waive: Names = (),
    reason: str | None = None,
) -> RunResult:
    """Run a chain or a job, and wait for its end. An instance that did not succeed before is restarted.

    A run that fails is a result, not an exception. Raises BadInput, StoreError or, as for an unmet need, Refused.
    """
    from chainflow.api.runs.start import StartOptions, build_run_request

    context = context_for(chain, workspace, profile, db)
    options = StartOptions(params=checked_params(params), again=again, waive=as_list(waive), reason=reason)
    return _run_to_end(context, build_run_request(context, target_of(chain), options), downstream)


def restart(
    run_id: int,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    params: Mapping[str, object] | None = None,
    from_steps: Names = (),
    redo: Names = (),
    assume: Mapping[str, str] | None = None,
    again: bool = False,
    downstream: bool = False,
    waive: Names = (),
    reason: str | None = None,
) -> RunResult:
    """Go on from where the run with this id failed, on today's definition, and wait for the end.

    With `again` it redoes a run that has succeeded: from nothing, or from `from_steps` on.
    """
    from chainflow.api.runs.start import StartOptions, build_restart_request
    from chainflow.protocols.records import RestartOverrides

    context = context_for(None, workspace, profile, db)
    overrides = RestartOverrides(as_list(from_steps), as_list(redo), dict(assume or {}))
    options = StartOptions(
        params=checked_params(params),
        overrides=overrides,
        again=again,
        waive=as_list(waive),
        reason=reason,
    )
    return _run_to_end(context, build_restart_request(context, run_id, options), downstream)


def start(
    chain: Chain | PathLike,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    params: Mapping[str, object] | None = None,
    again: bool = False,
    waive: Names = (),
    reason: str | None = None,
) -> RunResult:
    """Start a chain or a job and return at once. It goes to the scheduler, or else gets a process of its own."""
    from chainflow.api.runs import background
    from chainflow.api.runs.start import StartOptions, build_run_request

    context = context_for(chain, workspace, profile, db)
    options = StartOptions(params=checked_params(params), again=again, waive=as_list(waive), reason=reason)
    started = background.start(context, build_run_request(context, target_of(chain), options))
    for warning in started.warnings:
        logger.warning("%s", warning)
    return _run_result(started.report)


def get_run(
    run_id: int, *, workspace: PathLike | None = None, profile: str | None = None, db: PathLike | None = None
) -> RunResult:
    """Return the run with this id as it stands now."""
    from chainflow.api.runs.lookup import find_run
    from chainflow.api.runs.report import read_report

    context = context_for(None, workspace, profile, db)
    with context.read() as tx:
        return _run_result(read_report(tx, context, find_run(tx, context, run_id).id, utc_now()))


def stop(
    run_id: int,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    reason: str | None = None,
) -> RunResult:
    """Stop the run with this id, and wait up to a minute for its steps to end. Raises Refused if it is over."""
    from chainflow.api.runs.control import stop_run

    context = context_for(None, workspace, profile, db)
    return _run_result(stop_run(context, run_id, (), reason=reason, warn=logger.warning, wait_seconds=60))


def send_event(
    name: str,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    db: PathLike | None = None,
    key: str = "",
    data: object = None,
) -> None:
    """Send an event, which is kept until a `wait` step or a job takes it."""
    from chainflow.api.runs import events

    sent = events.send_event(context_for(None, workspace, profile, db), name, str(key), data)
    if sent.warning:
        logger.warning("%s", sent.warning)


def _run_to_end(context: Context, request: "RunRequest", downstream: bool) -> RunResult:
    from chainflow.api.runs.start import ExecutionOptions, start_run

    execution = ExecutionOptions(warn=logger.warning, on_signal=signal.raise_signal)
    if not downstream:
        return _run_result(start_run(context, request, execution))
    from chainflow.api.corrections.downstream import run_downstream

    report, correction = run_downstream(context, request, execution)
    below = tuple(
        copy_as(InstanceResult, each) for each in correction.instances if each is not correction.root
    )
    if report is None:  # It needed no new run, and its old one has been purged.
        return RunResult(id=0, state="SUCCEEDED", error_code=0, exit_status=None, steps={}, downstream=below)
    return replace(_run_result(report), downstream=below)


def _run_result(report: "RunReport") -> RunResult:
    return RunResult(
        id=report.run.id,
        state=str(report.summary.state),
        error_code=report.run.error_code if report.run.ended_at else None,
        exit_status=shown(report.run.exit_status),
        steps={step.name: _step_result(step) for step in report.steps if not step.part_of},
    )


def _step_result(step: "StepRecord") -> StepResult:
    return StepResult(
        state=step.state.value,
        error_code=step.error_code,
        exit_status=shown(step.exit_status),
        error=step.error,
        output=shown(step.output),
        counters=shown(step.counters or {}),
        kept=step.kept_from is not None and step.state is not StepState.NOT_STARTED,
    )
