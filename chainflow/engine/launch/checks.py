"""Plan a run of an instance from the store's history, and refuse one that would break a promise."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from chainflow.analysis.simulation.replay import Completion
from chainflow.definitions.chain import Chain
from chainflow.engine.launch.budget import countdown
from chainflow.engine.launch.identity import nested_identity
from chainflow.engine.launch.once import nested_instance
from chainflow.engine.restart.overrides import divide
from chainflow.engine.restart.plan import CanSucceed, PreviousRun, RestartPlan, plan_restart
from chainflow.protocols.errors import Refused
from chainflow.protocols.records import InstanceRecord, RestartOverrides, RunRecord
from chainflow.protocols.states import RunState
from chainflow.store.queries import definitions, instances, runs

PROOF_SECONDS = 5


def read_previous_run(tx: Connection, run: RunRecord, chain: Chain) -> PreviousRun:
    pinned = chain if run.digest == chain.digest else definitions.pinned(tx, run.digest)
    has_succeeded = run.state is RunState.SUCCEEDED
    return PreviousRun(run.id, pinned, runs.steps_of(tx, run.id), run.options.start_at, has_succeeded)


def plan_run(
    tx: Connection,
    chain: Chain,
    instance: InstanceRecord | None,
    previous: PreviousRun | None,
    overrides: RestartOverrides,
) -> RestartPlan:
    """Plan the run and those nested in it. With no `previous`, the instance begins from nothing."""
    own, inside = divide(overrides, chain)
    plan = plan_restart(chain, previous, own, inside.keys(), _prover_for(chain))
    nested = {
        step: plan_run(
            tx, child, *_nested_history(tx, child, instance, step, plan), inside.get(step, RestartOverrides())
        )
        for step, child in chain.children.items()
        if plan.may_execute(step)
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
        child, child_instance = chain.children[step], nested_instance(tx, chain, instance, step)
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


def _nested_history(
    tx: Connection, child: Chain, parent: InstanceRecord | None, step: str, plan: RestartPlan
) -> tuple[InstanceRecord | None, PreviousRun | None]:
    instance = parent and instances.find(tx, child.name, nested_identity(parent.id, step).key)
    resumes = step in plan.steps and plan.steps[step].resumes
    if instance and resumes and instance.generation == plan.records[step].epoch:
        if not (found := runs.latest(tx, instance_id=instance.id)):
            raise Refused(
                f"the results inside {step} have been purged, so none of them can be kept."
                f" To redo all of it, name {step} itself, and no step inside it."
            )
        return instance, read_previous_run(tx, found[0], child)
    return instance, None


def _prover_for(chain: Chain) -> CanSucceed:
    time_left = countdown(PROOF_SECONDS)

    def ask(results: Sequence[Completion]) -> bool | None:
        from chainflow.analysis.checks.can_succeed import can_succeed

        return can_succeed(chain.rule_set, results, time_left)

    return ask
