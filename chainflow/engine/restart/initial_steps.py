"""The step records that a run begins with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from chainflow.definitions.chain import Chain
from chainflow.definitions.steps import Step
from chainflow.engine.restart.overrides import RestartOverrides
from chainflow.engine.restart.plan import Disposition, PreviousRun, RestartPlan, order_of
from chainflow.engine.state.partitions import bequeathed, bequest, label, match
from chainflow.engine.state.results import holding, result_of
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState


def fresh_steps(chain: Chain) -> list[StepRecord]:
    return [_fresh(name, position, step) for position, (name, step) in enumerate(chain.steps.items())]


def planned_steps(
    chain: Chain,
    plan: RestartPlan,
    previous: PreviousRun | None,
    overrides: RestartOverrides,
    start_at: Sequence[str],
) -> list[StepRecord]:
    own, nested = overrides.divided(chain)
    steps = {step.name: step for step in fresh_steps(chain)}
    kept = [name for name, entry in plan.steps.items() if entry.disposition is Disposition.KEPT]
    for order, name in enumerate(sorted(kept, key=lambda name: order_of(plan.records[name])), 1):
        steps[name] = _kept(steps[name], plan.records[name], order)
    for name, entry in plan.steps.items():
        step, old = steps[name], plan.records.get(name)
        if entry.disposition is Disposition.ASSUMED:
            step.held, step.note, step.pause = holding(own.assumed(name)), "assumed", False
            step.output = old and old.output
        elif old and entry.resumes:
            step.epoch, step.context, step.run_context = old.epoch, old.context, old.run_context
    for name in chain.children:
        steps[name].context = asdict(nested[name]) if name in nested else None
    for name in start_at:
        if name in steps and steps[name].held is None:
            steps[name].state = StepState.SCHEDULED
    parts = list(_parts(chain, plan, previous.steps, steps)) if previous else []
    for name in _replanned(chain, plan, previous) if previous else ():
        latest = [part for part in parts if part.part_of == name]
        # A part that an earlier edit took out keeps its result, in case it is put back.
        older = bequeathed(plan.records[name])
        carried = {part.name for part in match(older, [(label(p), p.part) for p in latest]).values()}
        steps[name].part = bequest([*(part for part in older if part.name not in carried), *latest])
        parts = [part for part in parts if part.part_of != name]
    for position, part in enumerate(parts, len(steps)):
        part.position = position
    return [*steps.values(), *parts]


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


def _kept(fresh: StepRecord, old: StepRecord, order: int) -> StepRecord:
    """A pause that nobody has lifted still holds the result back."""
    result = result_of(old)
    assert result is not None
    return replace(
        fresh,
        held=holding(result, order),
        kept_from=old.kept_from or old.run_id,
        pause=old.pause,
        **{name: getattr(old, name) for name in _KEPT},
    )


_KEPT = (
    "error",
    "note",
    "skip",
    "started_at",
    "ended_at",
    "epoch",
    "output",
    "context",
    "run_context",
    "counters",
)


def _replanned(chain: Chain, plan: RestartPlan, previous: PreviousRun) -> Iterator[str]:
    """The steps that resume, but whose `partition` has been edited or has not been planned since it was."""
    planned = {step.part_of for step in previous.steps}
    for name, entry in plan.steps.items():
        if entry.resumes and (today := chain.steps[name].partition):
            old = plan.records[name].name
            before = previous.chain.steps[old].partition
            if (
                name in plan.replanned
                or old not in planned
                or before is None
                or before.method != today.method
            ):
                yield name


def _parts(
    chain: Chain, plan: RestartPlan, previous: Sequence[StepRecord], steps: Mapping[str, StepRecord]
) -> Iterator[StepRecord]:
    """A step that resumes keeps its plan, and runs only the parts that had not succeeded."""
    for old in previous:
        whole = old.part_of and chain.names.find(old.part_of)
        entry = plan.steps.get(whole or "")
        if not (
            whole
            and entry
            and chain.steps[whole].partition
            and (entry.resumes or entry.disposition is Disposition.KEPT)
        ):
            continue
        name = whole + old.name[len(old.part_of or "") :]
        if old.state is StepState.SUCCEEDED or entry.disposition is Disposition.KEPT:
            yield replace(old, name=name, part_of=whole, attempts=0, kept_from=old.kept_from or old.run_id)
        else:
            yield StepRecord(
                name=name,
                position=0,
                part_of=whole,
                part=old.part,
                masked_label=old.masked_label,
                restart_on_recovery=steps[whole].restart_on_recovery,
                context=old.context,
                run_context=old.run_context,
            )
