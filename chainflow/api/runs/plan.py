"""Say what a start or a restart would do, step by step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.needs import NeedReport, describe_needs, explainer
from chainflow.api.runs.warnings import plan_warnings
from chainflow.api.serialize import Hidden
from chainflow.api.text import one_line
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.identity import describe
from chainflow.engine.launch.open import RunRequest, instance_for, plan_needs, prepare
from chainflow.engine.restart.plan import Disposition, RestartPlan
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import listing
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState


class PlannedStep(NamedTuple):
    """Says whether a step would be kept, redone or left to the rules, and why."""

    step: str
    plan: str
    reason: str


class RunPlan(NamedTuple):
    """Says what a start would do, why it would be refused, and what to beware of."""

    chain: str
    instance: int | None
    restart_of: int | None
    steps: list[PlannedStep]
    refusals: list[str]
    needs: list[NeedReport]
    # What it would wait for, and why.
    waits_for: list[str]
    warnings: Hidden[list[str]]
    headline: Hidden[str]
    params: Hidden[Mapping[str, object]]
    # Of the chain's definition.
    digest: Hidden[str]
    # Some step has a result from an earlier run, or an assumed one.
    has_prior_results: Hidden[bool]


def plan_run(context: Context, request: RunRequest) -> RunPlan:
    """Work out what `start_run` would do with this request, and change nothing."""
    now, needs, waits_for = utc_now(), [], []
    with context.open_store(anywhere=True) as store:
        with store.read() as tx:
            prepared = prepare(tx, request, now)
        if request.chain.spec.needs or request.waive:
            with store.write() as tx:
                needs = plan_needs(tx, prepared, now).records
            with store.read() as tx:
                waits_for = explainer(tx, context.folder, now).of_needs(needs).lines()
    chain, previous = request.chain, prepared.previous
    name = one_line(describe(chain.name, prepared.identity.values))
    action = f"restart run {previous.run_id} of {name}" if previous else f"run {name} from nothing"
    if previous and prepared.is_redo_from_step:
        action = f"redo run {previous.run_id} of {name} from {listing(request.overrides.from_steps)}"
    return RunPlan(
        chain=chain.name,
        instance=prepared.instance.id if prepared.instance else None,
        restart_of=previous.run_id if previous else None,
        steps=list(_planned_steps(chain, prepared.plan, previous.steps if previous else ())),
        refusals=prepared.refusal_reasons,
        needs=describe_needs(needs),
        waits_for=waits_for,
        warnings=plan_warnings(prepared, context.folder.root),
        headline=f"This would {action}.",
        params=prepared.params,
        digest=chain.digest,
        has_prior_results=bool(prepared.plan.steps),
    )


def plan_without_run(tx: Connection, request: RunRequest, why: str) -> RunPlan:
    """Return the plan for an instance that is to get no new run."""
    chain, (identity, instance) = request.chain, instance_for(tx, request)
    return RunPlan(
        chain=chain.name,
        instance=instance.id if instance else None,
        restart_of=None,
        steps=[],
        refusals=[],
        needs=[],
        waits_for=[],
        warnings=[],
        headline=f"This would open no run of {one_line(describe(chain.name, identity.values))}: {why}.",
        params={},
        digest=chain.digest,
        has_prior_results=False,
    )


def _planned_steps(
    chain: Chain, plan: RestartPlan, earlier: Sequence[StepRecord] = (), path: str = ""
) -> Iterator[PlannedStep]:
    parts = Counter(step.part_of for step in earlier)
    done = Counter(s.part_of for s in earlier if s.state is StepState.SUCCEEDED and s.name not in plan.nested)
    nested: dict[str | None, list[str]] = {}
    for name in (name for name, inner in plan.nested.items() if inner.steps):
        nested.setdefault(chain.chain_step_of(name), []).append(name)
    for step in chain.steps:
        if entry := plan.steps.get(step):
            reason = entry.reason
            if entry.resumes and plan.records[step].context and step not in chain.children:
                reason += "; goes on from its saved context"
            elif entry.disposition is Disposition.FORGOTTEN:
                reason += "; runs again if a rule starts it"
            if entry.resumes and parts[step]:
                reason += f"; keeps {done[step]:,} of its {parts[step]:,} parts"
            yield PlannedStep(path + step, entry.disposition, reason)
        else:
            yield PlannedStep(path + step, "pending", "runs if a rule starts it")
        for name in nested.get(step, ()):
            yield from _planned_steps(chain.children[step], plan.nested[name], path=f"{path}{name}.")
