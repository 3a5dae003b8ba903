"""What an operator can ask for. A form and a JSON body both become one of these, and are carried out alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from chainflow.api.catalog import find_chain, find_job
from chainflow.api.context import Context
from chainflow.api.jobs import enable
from chainflow.api.runs import control
from chainflow.api.runs import start as running
from chainflow.api.runs.background import hand_over
from chainflow.api.runs.report import RunReport
from chainflow.api.serialize import Inline
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.state.operator_commands import OperatorCommand, alteration
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RestartOverrides
from chainflow.store.queries.catalog import OverrideKind
from chainflow.web.access import api_context
from chainflow.web.http_errors import or_not_found
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

# Long enough for most steps to be gone by the time that the answer comes.
STOP_PATIENCE_SECONDS = 3

_Steps = Annotated[list[str], Field(description="`outer.inner` names a step of a nested chain.")]


@dataclass(frozen=True)
class Done:
    report: Inline[RunReport]
    message: str
    warnings: list[str]


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    reason: str | None = Field(
        None, max_length=1000, pattern=r"^[^\x00]*$", description="For the audit trail."
    )

    @classmethod
    def read(cls, given: Mapping[str, Any] | bytes) -> Self:
        try:
            return cls.model_validate_json(given) if isinstance(given, bytes) else cls.model_validate(given)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'the body'}: {e['msg']}." for e in error.errors())
            raise BadInput(" ".join([*problems, f"The keys are: {', '.join(cls.model_fields)}."])) from None


class Start(Order):
    params: dict[str, str | bool | int | float] = {}
    again: bool = Field(False, description="Redo the instance from nothing, even if it has succeeded.")
    from_steps: _Steps = Field([], description="For a restart: redo these too, and all after them.")
    redo: _Steps = Field([], description="Like from_steps, and allowed for a step marked `once`.")
    assume: dict[str, str] = Field(
        {}, description="A result for a step, unexecuted: SUCCEEDED or FAILED:CODE."
    )
    plan: bool = Field(False, description="Say what would be kept and redone, and do nothing.")

    def by(self, user: str) -> running.StartOptions:
        overrides = RestartOverrides(self.from_steps, self.redo, self.assume)
        return running.StartOptions(
            params=self.params, overrides=overrides, again=self.again, reason=self.reason, user=user
        )


class Stop(Order):
    steps: _Steps = Field([], description="With none, the whole run.")


class Resume(Order):
    steps: _Steps = Field([], description="The paused steps to let go. With none, all of them.")


class Alter(Order):
    steps: _Steps = Field(min_length=1)
    state: str | None = Field(None, description="NOT_STARTED, SUCCEEDED, FAILED or FAILED:CODE.")
    flags: dict[Literal["skip", "pause", "pause_before"], bool] = {}
    redo: bool = Field(False, description="Allow a step marked `once` to be set back to NOT_STARTED.")
    resume: bool = Field(False, description="Then resume the run.")


def find_target(kind: str, name: str) -> str:
    """Return what to run for the chain or job that an address names, or answer 404."""
    context = api_context()
    with or_not_found():
        if kind == "job":
            return find_job(context, name).name
        return str(context.folder.root / find_chain(context, name).file)


def start(workspace: Workspace, launch: RunRequest) -> Done:
    warnings: list[str] = []
    opened = running.start(workspace, launch, _detached(warnings)).run
    report, whose = hand_over(workspace.folder, opened.id)
    origin = f" restarts run {opened.restart_of}" if opened.restart_of else " is started"
    return Done(report, f"Run {opened.id}{origin}. {whose}".strip(), warnings)


def resume(folder: Folder, run: int, user: str, order: Resume) -> Done:
    warnings: list[str] = []
    act = OperatorCommand(verb="resume", user=user, reason=order.reason, steps=order.steps)
    root, _ = running.resume(Workspace(folder), run, act, _detached(warnings))
    report, whose = hand_over(folder, root.run.id)
    return Done(report, f"Run {report.run.id} is resumed. {whose}".strip(), warnings)


def stop(folder: Folder, run: int, user: str, order: Stop) -> Done:
    warnings: list[str] = []
    act = OperatorCommand(verb="stop", user=user, reason=order.reason, steps=order.steps)
    report = control.step_in(folder, run, act, warnings.append, patience=STOP_PATIENCE_SECONDS)
    return Done(report, f"Told {', '.join(order.steps) or f'run {run}'} to stop.", warnings)


def alter(folder: Folder, run: int, user: str, order: Alter) -> Done:
    if not order.state and not order.flags:
        raise BadInput("say what to change: the state, or one of skip, pause and pause_before.")
    warnings: list[str] = []
    flags = {str(flag): value for flag, value in order.flags.items()}
    act = alteration(user, order.steps, order.state, flags, redo=order.redo, reason=order.reason)
    report, message = control.step_in(folder, run, act, warnings.append), f"Altered {', '.join(order.steps)}."
    if not order.resume or report.run.ended_at:
        return Done(report, message, warnings)
    resumed = resume(folder, run, user, Resume(reason=order.reason))
    return Done(resumed.report, f"{message} {resumed.message}", warnings + resumed.warnings)


def abandon(folder: Folder, run: int, user: str, order: Order) -> Done:
    return Done(control.abandon(folder, run, user, order.reason), f"Abandoned the instance of run {run}.", [])


def switch(context: Context, kind: str, name: str, on: bool, order: Order) -> str:
    switched = enable.set_enabled(context, cast(OverrideKind, kind), name, on, order.reason)
    return " ".join([f"The {kind} {name} is {'enabled' if on else 'disabled'}.", *switched.notes])


ON_A_RUN: dict[str, tuple[type[Order], Callable[[Folder, int, str, Any], Done]]] = {
    "stop": (Stop, stop),
    "resume": (Resume, resume),
    "alter": (Alter, alter),
    "abandon": (Order, abandon),
}


def _detached(warnings: list[str]) -> running.ExecutionOptions:
    return running.ExecutionOptions(warn=warnings.append, detach=True, will_hand_over=True)
