"""A step's `partition` key says how its work is split into parts."""

from typing import Self

from pydantic import Field, model_validator

from chainflow.definitions.fields import Connection, Function, Template, Text
from chainflow.definitions.model import Mistake, Model

MAX_PARTS = 10_000
_METHODS = ("values", "files", "ranges", "function")


class Ranges(Model):
    table: Text
    key: Text = Field(description="The column to split on.")
    connection: Connection
    parts: int = Field(ge=1, le=MAX_PARTS, description="How many ranges, of about equal numbers of rows.")


class Partition(Model):
    values: list[Template] | None = Field(None, min_length=1, max_length=MAX_PARTS)
    files: Template | None = Field(None, description="A pattern. Each file that matches is a part.")
    ranges: Ranges | None = None
    function: Function | None = Field(None, description="Returns a list of values, or a mapping by name.")
    max_parallel: int | None = Field(None, ge=1, description="How many parts may work at once.")

    @property
    def method(self) -> dict[str, object]:
        """Return the settings that decide which parts there are."""
        return self.model_dump(include=set(_METHODS))

    @property
    def binds(self) -> tuple[str, ...]:
        """Return the names by which SQL can tell one part from another. A function may return ranges too."""
        if self.ranges:
            return ("low", "high")
        return ("partition", "low", "high") if self.function else ("partition",)

    @model_validator(mode="before")
    @classmethod
    def _reject_bare_list(cls, given: object) -> object:
        if isinstance(given, list):
            raise ValueError(
                "a partition says how it splits the work. Write it like {values: [north, south]}."
            )
        return given

    @model_validator(mode="after")
    def _check_one_method(self) -> Self:
        if len(self.model_fields_set.intersection(_METHODS)) != 1:
            raise Mistake(f"a partition splits the work in one way. Give it one of: {', '.join(_METHODS)}.")
        return self
