"""Define the requests that act on a run that is there already."""

from abc import abstractmethod
from typing import ClassVar, Literal

from pydantic import Field

from chainflow.api.context import Context
from chainflow.api.runs import background
from chainflow.api.runs.background import ActionResult
from chainflow.api.runs.preview import RunPreview, RunVerb, preview_action
from chainflow.protocols.errors import BadInput
from chainflow.web.requests.base import WAIVE, ActionRequest, Steps


class RunActionRequest(ActionRequest):
    """Asks for an action on one run."""

    verb: ClassVar[RunVerb]

    def preview(self, context: Context, run_id: int) -> RunPreview:
        return preview_action(context, run_id, self.verb, getattr(self, "steps", ()))

    @abstractmethod
    def apply(self, context: Context, run_id: int) -> ActionResult: ...


class StopRequest(RunActionRequest, title="Stop"):
    """Asks to stop a run or some of its steps."""

    verb = "stop"
    steps: Steps = Field([], description="With none, the whole run.")

    def apply(self, context: Context, run_id: int) -> ActionResult:
        return background.stop(context, run_id, self.steps, self.reason, self.guard)


class ResumeRequest(RunActionRequest, title="Resume"):
    """Asks to resume a run."""

    verb = "resume"
    steps: Steps = Field([], description="The paused steps to let go. With none, all of them.")

    def apply(self, context: Context, run_id: int) -> ActionResult:
        return background.resume(context, run_id, self.steps, self.reason, self.guard)


class AlterRequest(RunActionRequest, title="Alter"):
    """Asks to change the state or the flags of steps, or to waive needs."""

    verb = "alter"
    steps: Steps = Field([])
    state: str | None = Field(None, description="NOT_STARTED, SUCCEEDED, FAILED or FAILED:CODE.")
    flags: dict[Literal["skip", "pause", "pause_before"], bool] = Field({})
    redo: bool = Field(False, description="Allow a step marked `once` to be set back to NOT_STARTED.")
    waive: list[str] = Field([], description=WAIVE)
    resume: bool = Field(False, description="Then resume the run, which lifts every pause.")
    keep_paused: bool = Field(False, description="With `resume`, lift no pause.")

    def preview(self, context: Context, run_id: int) -> RunPreview:
        return preview_action(context, run_id, "waive" if self.waive else "alter", self.steps)

    def apply(self, context: Context, run_id: int) -> ActionResult:
        if self.waive and (self.steps or self.state or self.flags):
            raise BadInput(
                "a need belongs to the whole run, so 'waive' goes without steps. Alter those first."
            )
        if self.waive:
            return background.waive(context, run_id, self.waive, self.reason, self.guard)
        return background.alter(
            context,
            run_id,
            self.steps,
            self.state,
            {str(flag): value for flag, value in self.flags.items()},
            redo=self.redo,
            then_resume=self.resume,
            keep_paused=self.keep_paused,
            reason=self.reason,
            guard=self.guard,
        )


class WaiveRequest(RunActionRequest, title="Waive"):
    """Asks that a waiting run go without some of its needs."""

    verb = "waive"
    waive: list[str] = Field([], description=WAIVE)

    def apply(self, context: Context, run_id: int) -> ActionResult:
        return background.waive(context, run_id, self.waive, self.reason, self.guard)


class AbandonRequest(RunActionRequest, title="Order"):
    """Asks to give up the instance of a run."""

    verb = "abandon"

    def apply(self, context: Context, run_id: int) -> ActionResult:
        return background.abandon(context, run_id, self.reason, self.guard)


RUN_ACTIONS: dict[str, type[RunActionRequest]] = {
    each.verb: each for each in RunActionRequest.__subclasses__()
}
