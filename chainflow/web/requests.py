"""Read what an operator asks for. A form and a JSON body both become one of these requests, and are applied alike."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from chainflow.api.catalog import find_chain, find_job
from chainflow.api.jobs.enable import set_enabled
from chainflow.api.runs import background
from chainflow.api.runs.background import ActionResult
from chainflow.api.runs.start import StartOptions
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import RestartOverrides
from chainflow.web.access import api_context
from chainflow.web.http_errors import or_not_found

_Steps = Annotated[list[str], Field(description="`outer.inner` names a step of a nested chain.")]
_WAIVE = "The needs to go without, each CHAIN or CHAIN:DATE. It wants a reason."


def _without_description(schema: dict[str, Any]) -> None:
    schema.pop("description", None)


class ActionRequest(BaseModel, title="Order"):
    """Holds the reason for an action, which every request may give."""

    # The titles are published in the OpenAPI document, and the docstrings are not.
    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=_without_description)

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


class StartRequest(ActionRequest, title="Start"):
    """Asks to start or restart a run, or only for its plan."""

    params: dict[str, str | bool | int | float] = {}
    again: bool = Field(
        False, description="Redo it even if it has succeeded: from nothing, or as from_steps says."
    )
    from_steps: _Steps = Field([], description="For a restart: redo these too, and all after them.")
    redo: _Steps = Field([], description="Like from_steps, and allowed for a step marked `once`.")
    assume: dict[str, str] = Field(
        {}, description="A result for a step, unexecuted: SUCCEEDED or FAILED:CODE."
    )
    downstream: bool = Field(
        False, description="Also redo every instance that used this one, and so on down."
    )
    waive: list[str] = Field([], description=_WAIVE)
    plan: bool = Field(False, description="Say what would be kept and redone, and do nothing.")

    def as_options(self) -> StartOptions:
        overrides = RestartOverrides(self.from_steps, self.redo, self.assume)
        return StartOptions(
            params=self.params, overrides=overrides, again=self.again, waive=self.waive, reason=self.reason
        )


class StopRequest(ActionRequest, title="Stop"):
    """Asks to stop a run or some of its steps."""

    steps: _Steps = Field([], description="With none, the whole run.")


class ResumeRequest(ActionRequest, title="Resume"):
    """Asks to resume a run."""

    steps: _Steps = Field([], description="The paused steps to let go. With none, all of them.")


class AlterRequest(ActionRequest, title="Alter"):
    """Asks to change the state or the flags of steps, or to waive needs."""

    steps: _Steps = []
    state: str | None = Field(None, description="NOT_STARTED, SUCCEEDED, FAILED or FAILED:CODE.")
    flags: dict[Literal["skip", "pause", "pause_before"], bool] = {}
    redo: bool = Field(False, description="Allow a step marked `once` to be set back to NOT_STARTED.")
    waive: list[str] = Field([], description=_WAIVE)
    resume: bool = Field(False, description="Then resume the run.")


REQUEST_TYPES: tuple[type[ActionRequest], ...] = (
    ActionRequest,
    StartRequest,
    StopRequest,
    ResumeRequest,
    AlterRequest,
)


def find_target(kind: str, name: str) -> str:
    """Return what to run for the chain or job that an address names, or answer 404."""
    context = api_context()
    with or_not_found():
        if kind == "job":
            return find_job(context, name).name
        return str(context.folder.root / find_chain(context, name).file)


def act_on_run(run_id: int, verb: str, given: Mapping[str, Any] | bytes) -> ActionResult:
    """Read the request to stop, resume, alter or abandon a run, and call that use case."""
    context = api_context()
    if verb == "stop":
        stop = StopRequest.read(given)
        return background.stop(context, run_id, stop.steps, stop.reason)
    if verb == "resume":
        resume = ResumeRequest.read(given)
        return background.resume(context, run_id, resume.steps, resume.reason)
    if verb == "alter":
        alter = AlterRequest.read(given)
        flags = {str(flag): value for flag, value in alter.flags.items()}
        return background.alter(
            context,
            run_id,
            alter.steps,
            alter.state,
            flags,
            redo=alter.redo,
            waive=alter.waive,
            then_resume=alter.resume,
            reason=alter.reason,
        )
    return background.abandon(context, run_id, ActionRequest.read(given).reason)


def enable_or_disable(
    kind: Literal["chain", "job"], name: str, verb: str, given: Mapping[str, Any] | bytes
) -> str:
    """Read the request to enable or disable a chain or a job, call the use case, and say what was done."""
    result = set_enabled(api_context(), kind, name, verb == "enable", ActionRequest.read(given).reason)
    return " ".join([f"The {kind} {name} is {verb}d.", *result.notes])
