"""Stop, alter or resume a live run. A command is checked in full before it changes anything."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from chainflow.engine.state import approvals
from chainflow.engine.state.partitions import Parts
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import BadInput, Refused
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import ACTIVE, COMPLETED, RunState, StepState, StepStatus, read_result
from chainflow.protocols.wording import (
    Control,
    add,
    current_surface,
    run_action,
)


@dataclass(frozen=True, kw_only=True)
class OperatorCommand:
    """What an operator wants done to a run. It is plain data, since it may reach the driver through the store."""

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
    # After an alteration the run carries on, and its paused steps too unless they are to be kept so.
    then_resume: bool = False
    keep_paused: bool = False
    # It is refused unless the run still has these marks.
    guard: str | None = None
    # The fields of the `RequestKey` to store with its effect.
    request_key: Sequence[str] | None = None
    # Where its refusal will be read.
    surface: str = field(default_factory=current_surface)

    @property
    def resumes(self) -> bool:
        return self.verb == "resume" or self.then_resume

    @property
    def lifts_all_pauses(self) -> bool:
        return not self.steps if self.verb == "resume" else self.then_resume and not self.keep_paused

    def summary(self, run_id: int, root_id: int) -> str:
        """Say what has been done, once it has."""
        steps, resumed = ", ".join(self.steps), f"Run {root_id} is resumed."
        if self.verb == "alter":
            return f"Altered {steps}. {resumed}" if self.then_resume else f"Altered {steps}."
        return resumed if self.verb == "resume" else f"Told {steps or f'run {run_id}'} to stop."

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
    """Make an `alter` command. `state` is as a person types it. Raises BadInput."""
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


def apply(command: OperatorCommand, run: LiveRun, now: datetime) -> None:
    """Carry the command out, and write it to the audit log. Raises Refused or BadInput, having changed nothing."""
    targets = list(dict.fromkeys(find_step(run, name) for name in command.steps))
    if run.record.pending_final_state and targets:
        raise Refused(f"run {run.id} is already ending: {run.record.reason}")
    for owner, name in targets:
        if refusal := _refusal(command, owner, name):
            raise Refused(refusal)
    for owner, name in targets if command.state == StepState.NOT_STARTED else ():
        if refusal := approvals.why_not_again(owner, name, [step for of, step in targets if of is owner]):
            raise Refused(refusal)
    if not targets:
        run.log(now, command.verb.upper(), user_name=command.user, info=command.reason)
    if not targets and command.verb == "stop":
        run.stop(command.by_whom("stopped"), now)
    if not targets and command.verb == "resume":
        targets = [
            (r, s.name) for r in run.run_tree() for s in r.steps.values() if s.state is StepState.PAUSED
        ]
    is_stalled = run.record.state is RunState.CHAIN_STALLED
    for owner, name in targets:
        info = "; ".join(filter(None, [*_describe_changes(command, owner.steps[name]), command.reason]))
        owner.log(now, command.verb.upper(), step_name=name, user_name=command.user, info=info or None)
        {"stop": _stop, "alter": _alter, "resume": _resume}[command.verb](command, owner, name, now)
    if _counts_as_restart(command, run.root):
        run.changes.starters.add(command.user)
    if command.then_resume and not command.keep_paused:
        apply(OperatorCommand(verb="resume", user=command.user, reason=command.reason), run, now)
    elif command.then_resume and is_stalled:
        run.log(now, "RESUME", user_name=command.user, info=command.reason)


def find_step(run: LiveRun, name: str) -> tuple[LiveRun, str]:
    if name in run.steps:
        return run, name
    outer, inner = run.chain.split_path(name)
    if inner is None:
        return run, outer
    if outer not in run.steps:
        raise BadInput(f"run {run.id} has no part {outer}. To see its parts: {run_action('show', run.id)}")
    if outer in run.parts and (under_way := sorted(run.parts[outer].under_way)):
        raise BadInput(f"each part of {outer} has a run of its own. Name one, like '{under_way[0]}.{inner}'.")
    if outer not in run.children:
        raise Refused(f"{outer} is {run.steps[outer].state}, so no nested run has a step '{inner}' now.")
    return find_step(run.children[outer], inner)


def _refusal(command: OperatorCommand, run: LiveRun, name: str) -> str | None:
    step = run.steps[name]
    if command.verb == "stop":
        is_idle = step.state in (*COMPLETED, StepState.NOT_STARTED)
        return f"{name} is {step.state}, so there is nothing to stop." if is_idle else None
    if step.part_of:
        return f"{name} is only a part. Name the whole step, {step.part_of}."
    if command.verb == "resume":
        return None if step.state is StepState.PAUSED else f"{name} is {step.state}, not PAUSED."
    sets_a_result = command.state not in (None, StepState.NOT_STARTED)
    if (sets_a_result or command.flags.get("skip")) and (what := run.chain.describe_approval(name)):
        return f"{what}, so it cannot be {'given a result' if sets_a_result else 'skipped'}. Only people can pass it."
    if sets_a_result and (approval := run.approval_awaited_by(name)):
        return f"{name} must wait for the approval at {approval}, so it cannot be given a result yet."
    if command.state and (step.state in ACTIVE or name in run.attempts):
        return f"{name} is {step.state}. Stop it first: {run_action('stop', run.id, step=name)}"
    is_reset = command.state == StepState.NOT_STARTED and (step.pending_result or step.state in COMPLETED)
    if is_reset and run.definition(name).once and not command.redo:
        allow = add(Control.REDO_ONCE())
        return f"{name} is marked 'once', and this would execute it again. If you mean that, {allow}."
    return None


def _counts_as_restart(command: OperatorCommand, root: LiveRun) -> bool:
    """Tell whether a command that has been carried out has a hand in what people are yet to approve."""
    if not approvals.has_approval_ahead(root):
        return False
    if command.state or "skip" in command.flags:
        return True
    # A checker may carry on a run that has lost its process while it waits for them.
    return (command.resumes or not all(command.flags.values())) and not approvals.waits_for_people(root)


def _describe_changes(command: OperatorCommand, step: StepRecord) -> list[str]:
    code = f" with code {command.error_code}" if command.error_code else ""
    flags = [f"{flag} {'on' if value else 'off'}" for flag, value in command.flags.items()]
    return [f"{step.state} -> {command.state}{code}", *flags] if command.state else flags


def _stop(command: OperatorCommand, run: LiveRun, name: str, now: datetime) -> None:
    run.stop_step(name, command.by_whom("stopped"), now)


def _resume(command: OperatorCommand, run: LiveRun, name: str, now: datetime) -> None:
    step = run.mark_dirty(name)
    if step.pending_result:
        step.pause = False
        run.enqueue_completion(name)
    else:
        step.pause_before = False
        run.set_state(name, StepState.NOT_STARTED)


def _alter(command: OperatorCommand, run: LiveRun, name: str, now: datetime) -> None:
    step = run.mark_dirty(name)
    for flag, value in command.flags.items():
        setattr(step, flag, value)
    if command.state == StepState.NOT_STARTED:
        _reset(run, name)
    elif command.state:
        status = StepStatus.failed(command.error_code) if command.error_code else StepStatus.succeeded()
        step.pause, step.interrupted, step.kept_from, step.note = False, False, None, command.by_whom("set")
        step.unsafe_to_repeat &= status.state is StepState.FAILED
        run.set_result(name, Outcome(status, output=step.output), now)
    elif step.state is StepState.PAUSED and not (step.pause if step.pending_result else step.pause_before):
        _resume(command, run, name, now)


def _reset(run: LiveRun, name: str) -> None:
    """Make the step NOT_STARTED. If it had succeeded it begins from nothing, and otherwise from its saved context."""
    afresh = run.steps[name].state is StepState.SUCCEEDED
    parts = run.parts[name].records if name in run.parts else []
    for step in [
        run.steps[name],
        *(part for part in parts if afresh or part.state is not StepState.SUCCEEDED),
    ]:
        step.clear_result(keep_saved_work=not afresh)
        run.set_state(step.name, StepState.NOT_STARTED)
    if parts:
        run.parts[name] = Parts(parts)
