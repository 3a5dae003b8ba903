"""Define a `chunk` step: what it reads, how it processes each item, and where it writes."""

from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from chainflow.definitions.chunk_fields import (
    ErrorClasses,
)
from chainflow.definitions.chunk_io import ModelWithHints, Read, Write
from chainflow.definitions.fields import (
    Delay,
    Function,
)
from chainflow.definitions.model import Mistake
from chainflow.definitions.totals import Expect, SkipLimit

MAX_SIZE = 1_000_000


def _one_or_more_writers(given: Any, _: Any, info: ValidationInfo) -> Write | tuple[Write, ...]:
    """Choose by the value's shape, since a union would report the errors of both choices."""
    if not isinstance(given, list):
        return Write.model_validate(given, context=info.context)
    if not given:
        raise ValueError("this list is empty. Name a writer, like {csv: out.csv}.")
    writers = TypeAdapter(tuple[Write, ...]).validate_python(given, context=info.context)
    connection = next((writer.connection for writer in writers if writer.connection), None)
    for index, writer in enumerate(writers):
        if writer.connection not in (None, connection):
            raise Mistake(
                f"the writers of a step share one transaction, so they cannot use both '{connection}' and"
                f" '{writer.connection}': a crash between two commits would double or lose rows."
                " Give each connection a step of its own.",
                *(index, "connection"),
            )
        if not writer.kinds[writer.kind].can_undo and index < len(writers) - 1:
            raise Mistake(
                f"a '{writer.kind}' writer cannot take back an item that a later writer refuses."
                " Have only one, at the end of the list.",
                *(index, writer.kind),
            )
        if any(str(writer) == str(earlier) for earlier in writers[:index]):
            raise Mistake(
                "this is in the list twice, and would get each item twice. Remove one.", index, writer.kind
            )
    return writers


class Chunk(ModelWithHints):
    hints = {
        **dict.fromkeys(("chunk_size", "commit_interval"), "The number of items to a commit is 'size'."),
        **dict.fromkeys(("totals", "control_totals"), "Write them like expect: {rows: 100}."),
        "retry_limit": "Use 'max_attempts', which counts the first try too.",
    }

    read: Read
    process: Function | None = Field(None, description="module:function. Returning None filters the item.")
    write: Annotated[Write | tuple[Write, ...], WrapValidator(_one_or_more_writers)] = Field(
        description="A writer, or a list of writers that each get every item."
    )
    size: int = Field(1000, ge=1, le=MAX_SIZE, description="Items to a commit.")
    expect: Expect | None = Field(None, description="Control totals. The step fails if the input has others.")
    skip_limit: SkipLimit = Field(
        0, description="How many bad items may be skipped, over parts and restarts: a number, or like 1%."
    )
    skip_on: ErrorClasses | None = Field(None, description="Default: any error that is the item's fault.")
    retry_on: ErrorClasses = Field((), description="Besides lost connections, locks and timeouts.")
    max_attempts: int = Field(3, ge=1, le=100, description="Tries in all, after an error that may pass.")
    retry_delay: Delay = Field(timedelta(seconds=1), description="Before the second try. It then doubles.")

    def __str__(self) -> str:
        stages = (self.read, self.process, " + ".join(map(str, self.writers)))
        return " -> ".join(str(stage) for stage in stages if stage)

    @property
    def writers(self) -> tuple[Write, ...]:
        return self.write if isinstance(self.write, tuple) else (self.write,)

    @property
    def only_upserts(self) -> bool:
        return all(writer.upsert_on for writer in self.writers)

    @property
    def adds_again(self) -> bool:
        return any(writer.adds_again for writer in self.writers)

    @model_validator(mode="after")
    def _has_the_trailer_that_it_reads(self) -> Self:
        if self.expect:
            self.expect.check_against(self.read.trailer)
        return self

    @model_validator(mode="after")
    def _can_skip(self) -> Self:
        if self.skip_on and "skip_limit" not in self.model_fields_set:
            raise Mistake("nothing is skipped without a 'skip_limit'. Add one.", "skip_on")
        return self
