"""Say what a start or a restart would do, step by step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.context import Context
from chainflow.api.runs.needs import NeedReport, describe_needs, explainer
from chainflow.api.runs.warnings import draft_run, file_warnings, run_warnings, stall_warning
from chainflow.api.serialize import Hidden
from chainflow.api.text import one_line
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.guards import start_mark
from chainflow.engine.launch.identity import describe
from chainflow.engine.launch.open import PreparedRun, RunRequest, instance_for, plan_needs, prepare
from chainflow.engine.launch.verdict_cache import cached_verdict
from chainflow.engine.restart.plan import Disposition, RestartPlan
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import listing
from chainflow.protocols.guards import guard_of, mark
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
    warnings: list[str]
    headline: Hidden[str]
    params: Hidden[Mapping[str, object]]
    # With it, the start is refused if this plan has changed by then.
    guard: Hidden[str]
    # Some step has a result from an earlier run, or an assumed one.
    has_prior_results: Hidden[bool]
    # The `once` steps that it is refused for.
    undecided: Hidden[Sequence[str]] = ()


def plan_run(context: Context, request: RunRequest) -> RunPlan:
    """Work out what `start_run` would do with this request, and change nothing."""
    now, needs, waits_for = utc_now(), [], []
    with context.open_store(anywhere=True) as store:
        with store.read() as tx:
            prepared = prepare(tx, request, now)
            own_mark = start_mark(tx, prepared)
        if request.chain.spec.needs or request.waive:
            with store.write() as tx:
                needs = plan_needs(tx, prepared, now).records
            with store.read() as tx:
                waits_for = explainer(tx, context, now).of_needs(needs).lines()
        may_stall = stall_warning(request.chain, cached_verdict(store, request.chain))
        with store.read() as tx:
            warnings = run_warnings(tx, context, prepared, draft_run(prepared, now), needs)
    of_files = list(file_warnings(prepared, context.folder.root))
    chain, previous = request.chain, prepared.previous
    name = one_line(describe(chain.name, prepared.identity.values))
    action = f"restart run {previous.run_id} of {name}" if previous else f"run {name} from nothing"
    if previous and prepared.is_redo_from_step:
        action = f"redo run {previous.run_id} of {name} from {listing(request.overrides.from_steps)}"
    return RunPlan(
        chain=chain.name,
        instance=prepared.instance.id if prepared.instance else None,
        restart_of=previous.run_id if previous else None,
        steps=list(
            _planned_steps(
                chain, prepared.plan, _steps_in_question(prepared), previous.steps if previous else ()
            )
        ),
        refusals=prepared.refusal_reasons,
        needs=describe_needs(context, needs),
        waits_for=waits_for,
        warnings=[*([may_stall] if may_stall else []), *warnings, *of_files],
        headline=f"This would {action}.",
        params=prepared.params,
        guard=guard_of([own_mark, *map(mark, of_files)]),
        has_prior_results=bool(prepared.plan.steps),
        undecided=[repeat.step for repeat in prepared.repeats],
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
        guard="",
        has_prior_results=False,
    )


def _steps_in_question(prepared: PreparedRun) -> list[str] | None:
    """Return the steps that the operator has decided on, or has yet to. None means that it may be any."""
    if len(prepared.refusal_reasons) > len(prepared.repeats):
        return None
    paths = [*prepared.request.overrides.paths, *(repeat.step for repeat in prepared.repeats)]
    return [path.casefold() for path in paths]


def _planned_steps(
    chain: Chain,
    plan: RestartPlan,
    in_question: Sequence[str] | None,
    earlier: Sequence[StepRecord] = (),
    path: str = "",
) -> Iterator[PlannedStep]:
    """Yield each step, and those of a nested chain if it has earlier results or a step that is in question."""
    parts = Counter(step.part_of for step in earlier)
    done = Counter(s.part_of for s in earlier if s.state is StepState.SUCCEEDED and s.name not in plan.nested)
    nested: dict[str | None, list[str]] = {}
    for name, inner in plan.nested.items():
        inside = f"{path}{name}.".casefold()
        if inner.steps or in_question is None or any(each.startswith(inside) for each in in_question):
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
            yield from _planned_steps(
                chain.children[step], plan.nested[name], in_question, path=f"{path}{name}."
            )
