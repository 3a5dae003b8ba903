"""Define the functions that `chainflow` exports. Each loads its use case when called, as a command does."""

import logging
import os
import signal
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import TYPE_CHECKING

from chainflow.api.context import Context
from chainflow.api.results import (
    Chain,
    Finding,
    GridDate,
    Instance,
    InstanceResult,
    Plan,
    PlannedRun,
    RunResult,
    Simulation,
    StepResult,
    Validation,
)
from chainflow.api.serialize import copy_as, to_json
from chainflow.protocols.errors import BadInput
from chainflow.protocols.masked import shown
from chainflow.protocols.states import StepState
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    from chainflow.api.runs.report import RunReport
    from chainflow.engine.launch.open import RunRequest
    from chainflow.protocols.records import StepRecord

_Path = str | os.PathLike[str]
# One name, or several.
_Steps = str | Iterable[str]

logger = logging.getLogger("chainflow")


def load(chain: _Path, *, workspace: _Path | None = None, profile: str | None = None) -> Chain:
    """Read a chain, given by its name, its path or a job's name. Raises BadInput with every problem in the file."""
    files = _context(chain, workspace, profile).workspace
    file, job = files.find(_target(chain))
    read = files.chain(file)
    return Chain(
        name=read.name,
        file=file,
        workspace=files.folder.root,
        steps=tuple(read.steps),
        params=tuple(read.spec.params),
        jobs=tuple(read.spec.jobs),
        job=job,
        profile=files.folder.profile,
    )


def validate(
    chain: Chain | _Path,
    *,
    workspace: _Path | None = None,
    profile: str | None = None,
    strict: bool = False,
    horizon: str | date | None = None,
) -> Validation:
    """Prove that every run of the chain ends, and that each planned one can start, up to a `horizon` like "2y".

    A mistake in the file is a finding, not an exception.
    """
    from chainflow.api.chains import validate as api

    context = _context(chain, workspace, profile)
    file, _ = context.workspace.find(_target(chain))
    # Settings that cannot be read come first, and then decide the verdict.
    reports = list(api.validate(context, [str(file)], horizon=None if horizon is None else str(horizon)))
    findings = tuple(
        copy_as(
            Finding, found, severity=found.severity.value, line=int(found.position.line), fix=tuple(found.fix)
        )
        for report in reports
        for found in report.findings
    )
    ok = all(report.passes(strict=strict) for report in reports)
    return Validation(ok=ok, verdict=reports[0].verdict.value, findings=findings)


def simulate(
    chain: Chain | _Path,
    *,
    workspace: _Path | None = None,
    profile: str | None = None,
    params: Mapping[str, object] | None = None,
    fail: _Steps | Mapping[str, int] = (),
    stop: _Steps = (),
    exit_status: Mapping[str, str] | None = None,
    facts: Mapping[str, bool] | None = None,
    order: _Steps = (),
) -> Simulation:
    """Play the chain's rules, executing and storing nothing. A step succeeds unless it is told otherwise."""
    from chainflow.api.chains import simulate as api

    played = api.simulate(
        _context(chain, workspace, profile),
        _target(chain),
        _checked_params(params),
        fail=fail if isinstance(fail, Mapping) else dict.fromkeys(_step_list(fail), 1),
        stop=_step_list(stop),
        exit_status=exit_status or {},
        facts=facts or {},
        order=_step_list(order),
    )
    steps = {
        name: StepResult(
            state=status.state.value, error_code=status.error_code, exit_status=status.exit_status
        )
        for name, status in played.steps
    }
    return Simulation(
        state=played.state.value, error_code=played.error_code, started=played.started, steps=steps
    )


def run(
    chain: Chain | _Path,
    *,
    workspace: _Path | None = None,
    profile: str | None = None,
    db: _Path | None = None,
    params: Mapping[str, object] | None = None,
    again: bool = False,
    downstream: bool = False,
    waive: _Steps = (),
    reason: str | None = None,
) -> RunResult:
    """Run a chain or a job, and wait for its end. An instance that did not succeed before is restarted.

    A run that fails is a result, not an exception. Raises BadInput, StoreError or, as for an unmet need, Refused.
    """
    from chainflow.api.runs.start import StartOptions, build_run_request

    context = _context(chain, workspace, profile, db)
    options = StartOptions(
        params=_checked_params(params), again=again, waive=_step_list(waive), reason=reason
    )
    return _run_to_end(context, build_run_request(context, _target(chain), options), downstream)


def restart(
    run_id: int,
    *,
    workspace: _Path | None = None,
    profile: str | None = None,
    db: _Path | None = None,
    params: Mapping[str, object] | None = None,
    from_steps: _Steps = (),
    redo: _Steps = (),
    assume: Mapping[str, str] | None = None,
    again: bool = False,
    downstream: bool = False,
    waive: _Steps = (),
    reason: str | None = None,
) -> RunResult:
    """Go on from where the run with this id failed, on today's definition, and wait for the end.

    With `again` it redoes a run that has succeeded: from nothing, or from `from_steps` on.
    """
    from chainflow.api.runs.start import StartOptions, build_restart_request
    from chainflow.protocols.records import RestartOverrides

    context = _context(None, workspace, profile, db)
    overrides = RestartOverrides(_step_list(from_steps), _step_list(redo), dict(assume or {}))
    options = StartOptions(
        params=_checked_params(params),
        overrides=overrides,
        again=again,
        waive=_step_list(waive),
        reason=reason,
    )
    return _run_to_end(context, build_restart_request(context, run_id, options), downstream)


def grid(
    *chains: Chain | str,
    workspace: _Path | None = None,
    profile: str | None = None,
    db: _Path | None = None,
    from_date: date | str | None = None,
    to_date: date | str | None = None,
) -> tuple[GridDate, ...]:
    """Say how these chains, or all, stand on each business date: by default, of the 31 days up to today."""
    from chainflow.api.grid.read import get_grid

    names = [chain.name if isinstance(chain, Chain) else chain for chain in chains]
    return tuple(
        GridDate(
            chain=row.chain,
            date=cell.date,
            state=cell.state.value,
            runs=tuple(each.run for each in cell.instances if each.run),
        )
        for row in get_grid(
            _context(next(iter(chains), None), workspace, profile, db), names, from_date, to_date
        ).rows
        for cell in row.cells
    )


def instances(
    chain: Chain | str | None = None,
    *,
    workspace: _Path | None = None,
    profile: str | None = None,
    db: _Path | None = None,
    from_date: date | str | None = None,
    to_date: date | str | None = None,
) -> tuple[Instance, ...]:
    """List the stored instances of a chain, or of all, by business date."""
    from chainflow.api.admin.views import list_instances

    name = chain.name if isinstance(chain, Chain) else chain
    rows = list_instances(_context(chain, workspace, profile, db), name, from_date, to_date, 0)
    return tuple(Instance(**row | {flag: row[flag] == "TRUE" for flag in ("stale", "late")}) for row in rows)


def plan(
    *,
    workspace: _Path | None = None,
    db: _Path | None = None,
    profile: str | None = None,
    date: str | date | None = None,
    delay: Mapping[str, str | timedelta] | None = None,
) -> Plan:
    """Predict the runs of one business date or, by default, those that are live or planned within 24 hours.

    `delay` supposes that some chains start, or go on, so much later: `{"ingest": "2h"}`.
    """
    from chainflow.api.admin.plan import get_plan

    found = get_plan(_context(None, workspace, profile, db), date, delay)
    for warning in found.warnings:
        logger.warning("%s", warning)
    return Plan(runs=tuple(PlannedRun(**to_json(run)) for run in found.runs))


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
        state=report.run.state.value,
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


def _context(
    chain: Chain | _Path | None, root: _Path | None, profile: str | None, db: _Path | None = None
) -> Context:
    root = root or (chain.workspace if isinstance(chain, Chain) else None)
    if profile is None and isinstance(chain, Chain):
        profile = chain.profile
    return Context(Folder.at(root, None if db is None else os.fspath(db), profile))


def _target(chain: Chain | _Path) -> str:
    return (chain.job or os.fspath(chain.file)) if isinstance(chain, Chain) else os.fspath(chain)


def _step_list(steps: _Steps) -> list[str]:
    return [steps] if isinstance(steps, str) else list(steps)


def _checked_params(params: Mapping[str, object] | None) -> dict[str, object]:
    """Refuse values that would reach the steps as their `str`, so that None never becomes the text 'None'."""
    for name, value in (params or {}).items():
        if value is None or isinstance(value, bytes | list | tuple | set | Mapping):
            raise BadInput(
                f"parameter '{name}' is {value!r:.60}. Give text, a number, a bool, a date or a path,"
                " or leave it out to get its default."
            )
    return dict(params or {})
