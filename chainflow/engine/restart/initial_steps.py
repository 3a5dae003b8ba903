"""Make the step records that a run begins with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.engine.restart.overrides import divide
from chainflow.engine.restart.plan import Disposition, PreviousRun, RestartPlan, completion_order
from chainflow.engine.state.partitions import match_by_value
from chainflow.protocols.records import PendingResult, RestartOverrides, StepRecord
from chainflow.protocols.states import StepState


def fresh_steps(chain: Chain) -> list[StepRecord]:
    """Make the steps of a run that begins from nothing."""
    return [_fresh(name, position, step) for position, (name, step) in enumerate(chain.steps.items())]


def planned_steps(
    chain: Chain,
    plan: RestartPlan,
    previous: PreviousRun | None,
    overrides: RestartOverrides,
    start_at: Sequence[str],
) -> list[StepRecord]:
    """Make the steps and parts of a run, with all that the plan takes over from the previous one."""
    own, nested = divide(overrides, chain)
    steps = {step.name: step for step in fresh_steps(chain)}
    kept = [name for name, planned in plan.steps.items() if planned.disposition is Disposition.KEPT]
    # The rules see such a result only once they start its step, so that nothing after it overtakes the approval.
    held_back = chain.guards.held_back(filter(plan.keeps_success, chain.approvals)) if chain.approvals else ()
    for order, name in enumerate(sorted(kept, key=lambda name: completion_order(plan.records[name])), 1):
        steps[name].keep_from(plan.records[name], None if name in held_back else order)
    for name, planned in plan.steps.items():
        step, old = steps[name], plan.records.get(name)
        if planned.disposition is Disposition.ASSUMED:
            step.pending_result, step.note, step.pause = PendingResult(own.assumed(name)), "assumed", False
            step.output = old and old.output
        elif old and planned.resumes:
            step.resume_from(old)
    for name in chain.children:
        steps[name].context, steps[name].nested_overrides = None, nested.get(name)
        if chain.steps[name].partition:
            shares = [
                share.under(outer) for outer, share in nested.items() if chain.chain_step_of(outer) == name
            ]
            steps[name].nested_overrides = sum(shares, RestartOverrides()) if shares else None
    for name in start_at:
        if name in steps and steps[name].pending_result is None:
            steps[name].state = StepState.SCHEDULED
    parts = list(_parts(chain, plan, previous.steps, steps)) if previous else []
    for name in _to_plan_anew(chain, plan, previous) if previous else ():
        latest, older = (
            [part for part in parts if part.part_of == name],
            plan.records[name].carried_over_parts,
        )
        # A part that an earlier edit took out keeps its result, in case it is put back.
        replaced = {
            part.name for part in match_by_value(older, [(p.label, p.part_value) for p in latest]).values()
        }
        steps[name].carried_over_parts = [*(part for part in older if part.name not in replaced), *latest]
        parts = [part for part in parts if part.part_of != name]
    for position, part in enumerate(parts, len(steps)):
        part.position = position
    return [*steps.values(), *parts]


def keep_once_outputs(chain: Chain, steps: Sequence[StepRecord], earlier: Sequence[StepRecord]) -> None:
    """Give each assumed `once` step of a run from nothing its earlier output, since what it did still stands."""
    outputs = {chain.names.find(step.name): step.output for step in earlier}
    for step in steps:
        if step.pending_result and chain.steps[step.name].once:
            step.output = outputs.get(step.name)


def _fresh(name: str, position: int, step: Step) -> StepRecord:
    return StepRecord(
        name=name,
        position=position,
        skip=step.skip,
        pause=step.pause,
        pause_before=step.pause_before,
        restart_on_recovery=step.recovers,
        restart_on_failure=step.retries > 0,
    )


def _to_plan_anew(chain: Chain, plan: RestartPlan, previous: PreviousRun) -> Iterator[str]:
    """Yield the steps that resume, but whose `partition` has been edited or has not been planned since it was."""
    has_parts = {step.part_of for step in previous.steps}
    for name, planned in plan.steps.items():
        if planned.resumes and (today := chain.steps[name].partition):
            old = plan.records[name].name
            before = previous.chain.steps[old].partition
            if (
                name in plan.replanned
                or old not in has_parts
                or before is None
                or before.method != today.method
            ):
                yield name


def _parts(
    chain: Chain, plan: RestartPlan, previous: Sequence[StepRecord], steps: Mapping[str, StepRecord]
) -> Iterator[StepRecord]:
    """Yield the parts of the steps that are kept or resume. One that succeeded runs only if it is entered."""
    for old in previous:
        whole = old.part_of and chain.names.find(old.part_of)
        if not (whole and (planned := plan.steps.get(whole)) and chain.steps[whole].partition):
            continue
        name, is_kept = f"{whole}[{old.label}]", planned.disposition is Disposition.KEPT
        if is_kept or (planned.resumes and old.state is StepState.SUCCEEDED and name not in plan.nested):
            kept_from = old.kept_from or old.run_id
            yield replace(
                old, name=name, part_of=whole, attempts=0, kept_from=kept_from, nested_overrides=None
            )
        elif planned.resumes:
            part = steps[whole].new_part(old.label, old.part_value)
            part.masked_label = old.masked_label
            part.resume_from(old)
            yield part
