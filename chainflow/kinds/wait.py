"""A `wait` step waits for files, for a named event, or for a query to be true."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, Field, ValidationInfo, model_validator

from chainflow import templates
from chainflow.definitions.fields import Connection, Delay, Duration, FileName, Name, Template
from chainflow.definitions.model import Mistake, Model
from chainflow.definitions.sql.checks import check_query
from chainflow.kinds.base import Access, StepKind
from chainflow.protocols.file_urls import is_url

_SUBJECTS = ("file", "event", "sql")
_GOES_WITH = {
    "min_size": ("file",),
    "steady": ("file",),
    "poll": ("file", "sql"),
    "key": ("event",),
    "connection": ("sql",),
}


def _check_query(query: str, info: ValidationInfo) -> str:
    return check_query(query, info, "a wait", "SELECT count(*) FROM feeds")


class Wait(Model):
    file: FileName | None = Field(None, description="A path or a pattern, from the workspace or in a URL.")
    min_size: ByteSize = Field(
        ByteSize(0), description="In bytes, or like 10KB. A smaller file has not arrived yet."
    )
    steady: Delay = Field(timedelta(), description="How long the files must have stayed the same.")
    poll: Duration = Field(
        timedelta(seconds=1),
        description="How often to look. By default every 5s on a server, and for a query ever less often.",
    )
    event: Name | None = Field(None, description="Sent by `chainflow event NAME`.")
    key: Template | None = Field(None, description="Only an event with this key will do.")
    sql: Annotated[str, AfterValidator(_check_query)] | None = Field(
        None, description="A query. The wait ends once its first value is there, and is not NULL, false or 0."
    )
    connection: Connection | None = Field(None, description="Where the query runs.")

    def __str__(self) -> str:
        if self.file is not None:
            return f"file {self.file}"
        if self.sql is not None:
            return f"a query on {self.connection}"
        return f"event {self.event}" + (f" with key {self.key}" if self.key else "")

    @model_validator(mode="after")
    def _check_one_subject(self) -> Self:
        given = self.model_fields_set
        if len(given.intersection(_SUBJECTS)) != 1:
            raise Mistake("a wait is for a 'file', an 'event' or a 'sql' query. Give it one of the three.")
        for key, owners in _GOES_WITH.items():
            if key in given and given.isdisjoint(owners):
                raise Mistake(f"'{key}' goes with {' or '.join(map(repr, owners))}. Remove it.", key)
        if self.sql is not None and self.connection is None:
            raise Mistake(
                "the query needs a 'connection' to run on. Put one inside 'wait', beside 'sql'.", "sql"
            )
        return self


class WaitKind(StepKind[Wait]):
    schema = Wait
    handler = "wait"
    advice = {"connection": "A wait for a query has it inside 'wait', beside 'sql'."}

    def failure_codes(self) -> tuple[int, ...] | None:
        return None if templates.is_template(str(self.value)) or is_url(self.value.file or "") else ()

    def access(self) -> Access:
        if query := self.value.sql:
            return Access(sql=query, text=query, connections=(str(self.value.connection),))
        pattern = self.value.file
        return Access(paths=(pattern,), awaited_files=pattern) if pattern else Access()

    def rehearsal_value(self) -> Wait | None:
        if self.value.event:
            return None  # Nobody can send an event to a rehearsal.
        if self.value.sql:
            return self.value.model_copy(update={"poll": timedelta(seconds=0.5)})
        # A copy is complete from the start, so there is no need to see a file stay the same.
        return self.value.model_copy(update={"steady": timedelta(), "poll": timedelta(seconds=0.1)})
