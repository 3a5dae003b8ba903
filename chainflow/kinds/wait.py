"""A `wait` step waits for files, or for a named event."""

from datetime import timedelta
from typing import Self

from pydantic import ByteSize, Field, model_validator

from chainflow import templates
from chainflow.definitions.fields import Delay, Duration, Name, Template
from chainflow.definitions.model import Mistake, Model
from chainflow.kinds.base import Access, StepKind

_GOES_WITH = {"min_size": "file", "steady": "file", "poll": "file", "key": "event"}


class Wait(Model):
    file: Template | None = Field(None, description="A path or a pattern, from the workspace.")
    min_size: ByteSize = Field(
        ByteSize(0), description="In bytes, or like 10KB. A smaller file has not arrived yet."
    )
    steady: Delay = Field(timedelta(), description="How long the files must have stayed the same.")
    poll: Duration = Field(timedelta(seconds=1), description="How often to look.")
    event: Name | None = Field(None, description="Sent by `chainflow event NAME`.")
    key: Template | None = Field(None, description="Only an event with this key will do.")

    def __str__(self) -> str:
        if self.file is not None:
            return f"file {self.file}"
        return f"event {self.event}" + (f" with key {self.key}" if self.key else "")

    @model_validator(mode="after")
    def _check_file_or_event(self) -> Self:
        if (self.file is None) == (self.event is None):
            raise Mistake("a wait is for a 'file' or for an 'event'. Give it one of the two.")
        for key, owner in _GOES_WITH.items():
            if key in self.model_fields_set and getattr(self, owner) is None:
                raise Mistake(f"'{key}' goes with '{owner}'. Remove it.", key)
        return self


class WaitKind(StepKind[Wait]):
    schema = Wait
    handler = "wait"

    def fails_only_by_timeout(self) -> bool:
        return not templates.is_template(str(self.value))

    def access(self) -> Access:
        pattern = self.value.file
        return Access(paths=(pattern,), awaited_files=pattern) if pattern else Access()

    def rehearsal_value(self) -> Wait | None:
        if self.value.event:
            return None  # Nobody can send an event to a rehearsal.
        # A copy is complete from the start, so there is no need to see a file stay the same.
        return self.value.model_copy(update={"steady": timedelta(), "poll": timedelta(seconds=0.1)})
