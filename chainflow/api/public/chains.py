"""Read, prove and play a chain, without a store."""

from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING

from chainflow.api.public.arguments import Names, PathLike, as_list, checked_params, context_for, target_of
from chainflow.api.results import (
    Chain,
    Finding,
    Simulation,
    StepDefinition,
    StepResult,
    Validation,
)
from chainflow.api.serialize import copy_as

if TYPE_CHECKING:
    pass


def load(chain: PathLike, *, workspace: PathLike | None = None, profile: str | None = None) -> Chain:
    """Read a chain, given by its name, its path or a job's name. Raises BadInput with every problem in the file."""
    files = context_for(chain, workspace, profile).workspace
    file, job = files.find(target_of(chain))
    read = files.chain(file)
    return Chain(
        name=read.name,
        file=file,
        workspace=files.folder.root,
        steps=tuple(read.steps),
        params=tuple(read.spec.params),
        jobs=tuple(read.spec.jobs),
        job=job,
        step_definitions={
            name: StepDefinition(
                kind=step.kind, timeout=step.timeout, retries=step.retries, once=step.once, pool=step.pool
            )
            for name, step in read.steps.items()
        },
        profile=files.folder.profile,
    )


def validate(
    chain: Chain | PathLike,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    strict: bool = False,
    horizon: str | date | None = None,
) -> Validation:
    """Prove that every run of the chain ends, and that each planned one can start, up to a `horizon` like "2y".

    A mistake in the file is a finding, not an exception.
    """
    from chainflow.api.chains import validate as api

    context = context_for(chain, workspace, profile)
    file, _ = context.workspace.find(target_of(chain))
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
    chain: Chain | PathLike,
    *,
    workspace: PathLike | None = None,
    profile: str | None = None,
    params: Mapping[str, object] | None = None,
    fail: Names | Mapping[str, int] = (),
    stop: Names = (),
    exit_status: Mapping[str, str] | None = None,
    facts: Mapping[str, bool] | None = None,
    order: Names = (),
) -> Simulation:
    """Play the chain's rules, executing and storing nothing. A step succeeds unless it is told otherwise."""
    from chainflow.api.chains import simulate as api

    played = api.simulate(
        context_for(chain, workspace, profile),
        target_of(chain),
        checked_params(params),
        fail=fail if isinstance(fail, Mapping) else dict.fromkeys(as_list(fail), 1),
        stop=as_list(stop),
        exit_status=exit_status or {},
        facts=facts or {},
        order=as_list(order),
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
