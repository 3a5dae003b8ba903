"""What an operator can do to a live run. An act is checked in full before it changes anything."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from chainflow.engine.state.partitions import Parts
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus, read_result
from chainflow.steps.task import Outcome

# Begins the answer to an act that was mistaken rather than untimely.
BAD_INPUT = "bad input: "


@dataclass(frozen=True, kw_only=True)
class OperatorCommand:
    """Plain data, since it may travel to the run's driver through the store."""

    verb: Literal["stop", "alter", "resume"]
    user: str
    reason: str | None = None
    # `outer.inner` names a step of a nested chain.
    steps: Sequence[str] = ()
    state: str | None = None
    error_code: int | None = None
    # Any of skip, pause and pause_before.
    flags: Mapping[str, bool] = field(default_factory=dict)
    redo: bool = False

    def by_whom(self, done: str) -> str:
        return f"{done} by {self.user}" + (f": {self.reason}" if self.reason else "")


def alteration(
    user: str,
    steps: Sequence[str],
    state: str | None,
    flags: Mapping[str, bool],
    *,
    redo: bool,
    reason: str | None,
) -> OperatorCommand:
    """`state` is as a person types it. Raises BadInput."""
    if state and re.fullmatch(r"\s*NOT[ _-]?STARTED\s*", state, re.IGNORECASE):
        wanted: StepStatus | None = StepStatus()
    else:
        try:
            wanted = read_result(state) if state else None
        except BadInput:
            raise BadInput(
                f"a step cannot be set to '{state}'. Write NOT_STARTED, SUCCEEDED, FAILED or FAILED:CODE."
            ) from None
    state, code, _ = wanted or (None, None, None)
    return OperatorCommand(
        verb="alter",
        user=user,
        reason=reason,
        steps=steps,
        state=state,
        error_code=code,
        flags=flags,
        redo=redo,
    )


def apply(act: OperatorCommand, run: LiveRun, now: datetime) -> None:
    """Raises Refused or BadInput."""
    targets = list(dict.fromkeys(_located(run, name) for name in act.steps))
    if run.record.closing_as and targets:
        raise Refused(f"run {run.id} is already ending: {run.record.reason}")
    for owner, name in targets:
        if objection := _objection(act, owner, name):
            raise Refused(objection)
    if not targets:
        run.log(now, act.verb.upper(), user_name=act.user, info=act.reason)
    if not targets and act.verb == "stop":
        run.stop(act.by_whom("stopped"), now)
    if not targets and act.verb == "resume":
        targets = [
            (r, s.name) for r in run.run_tree() for s in r.steps.values() if s.state is StepState.PAUSED
        ]
    for owner, name in targets:
        info = "; ".join(filter(None, [*_changes(act, owner.steps[name]), act.reason]))
        owner.log(now, act.verb.upper(), step_name=name, user_name=act.user, info=info or None)
        {"stop": _stop, "alter": _alter, "resume": _resume}[act.verb](act, owner, name, now)


def _located(run: LiveRun, name: str) -> tuple[LiveRun, str]:
    if name in run.steps:
        return run, name
    outer, inner = run.chain.split_path(name)
    if inner is None:
        return run, outer
    if outer not in run.children:
        raise Refused(f"{outer} is {run.steps[outer].state}, so no nested run has a step '{inner}' now.")
    return _located(run.children[outer], inner)


def _objection(act: OperatorCommand, run: LiveRun, name: str) -> str | None:
    step = run.steps[name]
    if act.verb == "stop":
        is_idle = step.state in (*COMPLETED, StepState.NOT_STARTED)
        return f"{name} is {step.state}, so there is nothing to stop." if is_idle else None
    if step.part_of:
        return f"{name} is only a part. Name the whole step, {step.part_of}."
    if act.verb == "resume":
        return None if step.state is StepState.PAUSED else f"{name} is {step.state}, not PAUSED."
    if act.state and (step.state in ACTIVE or name in run.attempts):
        return f"{name} is {step.state}. Stop it first: chainflow stop {run.id} {name}"
    is_reset = act.state == StepState.NOT_STARTED and (step.held or step.state in COMPLETED)
    if is_reset and run.definition(name).once and not act.redo:
        return f"{name} is marked 'once', and this would execute it again. If you mean that, add --redo."
    return None


def _changes(act: OperatorCommand, step: StepRecord) -> list[str]:
    code = f" with code {act.error_code}" if act.error_code else ""
    flags = [f"{flag} {'on' if value else 'off'}" for flag, value in act.flags.items()]
    return [f"{step.state} -> {act.state}{code}", *flags] if act.state else flags


def _stop(act: OperatorCommand, run: LiveRun, name: str, now: datetime) -> None:
    run.stop_step(name, act.by_whom("stopped"), now)


def _resume(act: OperatorCommand, run: LiveRun, name: str, now: datetime) -> None:
    step = run.mark_dirty(name)
    if step.held:
        step.pause = False
        run.enqueue_completion(name)
    else:
        step.pause_before = False
        run.set_state(name, StepState.NOT_STARTED)


def _alter(act: OperatorCommand, run: LiveRun, name: str, now: datetime) -> None:
    step = run.mark_dirty(name)
    for flag, value in act.flags.items():
        setattr(step, flag, value)
    if act.state == StepState.NOT_STARTED:
        _reset(run, name)
    elif act.state:
        status = StepStatus.failed(act.error_code) if act.error_code else StepStatus.succeeded()
        step.pause, step.interrupted, step.kept_from, step.note = False, False, None, act.by_whom("set")
        run.set_result(name, Outcome(status, output=step.output), now)
    elif step.state is StepState.PAUSED and not (step.pause if step.held else step.pause_before):
        _resume(act, run, name, now)


def _reset(run: LiveRun, name: str) -> None:
    """A step that had succeeded begins from nothing. Any other goes on from its saved context."""
    afresh = run.steps[name].state is StepState.SUCCEEDED
    parts = run.parts[name].records if name in run.parts else []
    for step in [
        run.steps[name],
        *(part for part in parts if afresh or part.state is not StepState.SUCCEEDED),
    ]:
        step.error_code = step.exit_status = step.error = step.note = step.held = step.output = None
        step.sequence = step.kept_from = step.started_after = step.started_at = step.ended_at = None
        step.failures, step.interrupted, step.counters, step.progress = 0, False, None, None
        if afresh:
            step.epoch = step.context = step.run_context = None
        run.set_state(step.name, StepState.NOT_STARTED)
    if parts:
        run.parts[name] = Parts(parts)
