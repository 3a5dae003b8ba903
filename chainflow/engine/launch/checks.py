"""Plan a run of an instance from the store's history, and refuse one that would break a promise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from chainflow.analysis.simulation.replay import Completion
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import countdown
from chainflow.engine.launch.identity import nested_identity
from chainflow.engine.launch.nested_instances import nested_instance, parts_with_instances
from chainflow.engine.restart.overrides import divide, nested_share
from chainflow.engine.restart.plan import CanSucceed, PreviousRun, RestartPlan, plan_restart
from chainflow.engine.state.partitions import nested_epoch
from chainflow.protocols.errors import BadInput, Refused, suggest
from chainflow.protocols.records import InstanceRecord, RestartOverrides, RunRecord
from chainflow.protocols.states import RunState, StepState
from chainflow.store.queries import definitions, instances, runs

PROOF_SECONDS = 5


def read_previous_run(tx: Connection, run: RunRecord, chain: Chain) -> PreviousRun:
    pinned = chain if run.digest == chain.digest else definitions.pinned(tx, run.digest)
    has_succeeded = run.state is RunState.SUCCEEDED
    steps = runs.steps_of(tx, run.id)
    return PreviousRun(run.id, pinned, steps, run.options.start_at, has_succeeded, bool(run.parent_id))


def plan_run(
    tx: Connection,
    chain: Chain,
    instance: InstanceRecord | None,
    previous: PreviousRun | None,
    overrides: RestartOverrides,
) -> RestartPlan:
    """Plan the run and those nested in it. With no `previous`, the instance begins from nothing."""
    own, inside = divide(overrides, chain)
    entered = [chain.chain_step_of(name) or name for name in inside]
    plan = plan_restart(chain, previous, own, entered, _prover_for(chain))
    nested = {
        name: plan_run(
            tx, child, *_nested_history(tx, chain, instance, name, epoch), nested_share(inside, chain, name)
        )
        for step, child in chain.children.items()
        if plan.may_execute(step)
        for name, epoch in _nested_starts(tx, chain, instance, previous, plan, step, inside).items()
    }
    return replace(plan, nested=nested)


def limit_refusals(
    tx: Connection,
    chain: Chain,
    instance: InstanceRecord | None,
    plan: RestartPlan,
    path: str = "",
) -> list[str]:
    """Return each `restartable` or `start_limit` that forbids the plan."""
    if instance is None:
        return []
    found = _over_limits(tx, chain, instance, plan, path) if plan.records else []
    for step, child_plan in plan.nested.items():
        child, child_instance = chain.child(step), nested_instance(tx, chain, instance, step)
        found += limit_refusals(tx, child, child_instance, child_plan, f"{path}{step}.")
    return found


def refuse_if_any(found: list[str]) -> None:
    if found:
        raise Refused("\n".join(found))


def _over_limits(
    tx: Connection, chain: Chain, instance: InstanceRecord, plan: RestartPlan, path: str
) -> list[str]:
    # One that ended while it waited for its needs has not been a try.
    run_ids = [
        run.id
        for run in runs.of_instance(tx, instance.id)
        if run.generation == instance.generation and (run.started_at or not chain.spec.needs)
    ]
    if run_ids and not chain.spec.restartable:
        return [f"{chain.name} says 'restartable: false'."]
    if instance.outcome and not instance.parent_id:  # A redo from a step begins the count anew.
        return []
    if chain.spec.start_limit and len(run_ids) >= chain.spec.start_limit:
        return [f"{chain.name} has reached its start_limit of {chain.spec.start_limit}."]
    limits = {n: s.start_limit for n, s in chain.steps.items() if s.start_limit and plan.may_execute(n)}
    tried = runs.runs_with_attempts(tx, run_ids) if limits else {}
    return [
        f"{path}{step} has reached its start_limit of {limit}."
        for step, limit in limits.items()
        if len(tried.get(step, ())) >= limit
    ]


def _nested_starts(
    tx: Connection,
    chain: Chain,
    instance: InstanceRecord | None,
    previous: PreviousRun | None,
    plan: RestartPlan,
    step: str,
    inside: Mapping[str, RestartOverrides],
) -> dict[str, str | None]:
    """Name a `chain` step and those of its parts that may run again, each with the epoch that it goes on from."""
    whole = plan.records[step] if step in plan.steps and plan.steps[step].resumes else None
    if not chain.steps[step].partition:
        return {step: whole.epoch if whole else None}
    named = [name for name in inside if name != step and chain.chain_step_of(name) == step]
    known = parts_with_instances(tx, chain, instance, step) if instance else ()
    if not (whole and previous):
        return dict.fromkeys([step, *known, *named])
    records = [*whole.carried_over_parts, *(part for part in previous.steps if part.part_of == whole.name)]
    parts = {f"{step}[{part.label}]": part for part in records}
    is_edited = previous.chain.steps[whole.name].partition != chain.steps[step].partition
    if parts and not is_edited and (unknown := next((name for name in named if name not in parts), None)):
        raise BadInput(f"there is no part {unknown}. {suggest(unknown, parts, 'parts')}")
    is_entered = step in inside and bool(inside[step].from_steps or inside[step].redo)
    enters_all = is_entered or step in plan.rechecked
    starts: dict[str, str | None] = {step: None}
    for name in (*known, *named):
        if part := parts.get(name):
            if enters_all or name in inside or part.state is not StepState.SUCCEEDED:
                starts[name] = nested_epoch(whole.epoch, part)
        elif is_edited or not parts:
            starts[name] = None
    return starts


def _nested_history(
    tx: Connection, chain: Chain, parent: InstanceRecord | None, step: str, epoch: str | None
) -> tuple[InstanceRecord | None, PreviousRun | None]:
    child = chain.child(step)
    instance = parent and instances.find(tx, child.name, nested_identity(parent.id, chain, step).key)
    if instance and instance.generation == epoch:
        if not (found := runs.latest(tx, instance_id=instance.id)):
            raise Refused(
                f"the results inside {step} have been purged, so none of them can be kept."
                f" To redo all of it, name {chain.chain_step_of(step)} itself, and no step inside it."
            )
        return instance, read_previous_run(tx, found[0], child)
    return instance, None


def _prover_for(chain: Chain) -> CanSucceed:
    time_left = countdown(PROOF_SECONDS)

    def ask(results: Sequence[Completion]) -> bool | None:
        from chainflow.analysis.checks.can_succeed import can_succeed

        return can_succeed(chain.rule_set, results, time_left)

    return ask
