"""Define the requests that name no run: to switch a chain or a job, and to send an event."""

from typing import Any, Literal

from pydantic import Field

from chainflow.api.context import Context
from chainflow.api.jobs.enable import SwitchPreview, preview_switch, set_enabled
from chainflow.api.runs import background
from chainflow.api.runs.background import EventResult
from chainflow.api.runs.events import EventPreview, preview_event
from chainflow.web.requests.base import ActionRequest

Kind = Literal["chain", "job"]


class SwitchRequest(ActionRequest, title="Switch"):
    """Asks to enable or disable a chain or a job."""

    def preview(self, context: Context, kind: Kind, name: str) -> SwitchPreview:
        return preview_switch(context, kind, name)

    def apply(self, context: Context, kind: Kind, name: str, verb: str) -> dict[str, str]:
        return {
            "message": set_enabled(context, kind, name, verb == "enable", self.reason, self.guard).message
        }


class EventRequest(ActionRequest, title="Event"):
    """Asks to send an event."""

    name: str = Field(min_length=1)
    key: str = Field("", description="Only a wait with this key, or with none, takes it.")
    data: dict[str, Any] = Field({}, description="Its payload.")

    def preview(self, context: Context) -> EventPreview:
        return preview_event(context, self.name)

    def apply(self, context: Context) -> EventResult:
        return background.send_event(context, self.name, self.key, self.data, self.reason, self.guard)
