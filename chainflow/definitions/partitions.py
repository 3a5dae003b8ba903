"""A step's `partition` key says how its work is split into parts."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, WrapValidator, model_validator

from chainflow import templates
from chainflow.definitions.fields import Connection, FileName, Function, Template, Text, check_template
from chainflow.definitions.model import Mistake, Model, describe_value
from chainflow.definitions.sql.checks import check_query

MAX_PARTS = 10_000
_METHODS = ("values", "files", "ranges", "function", "sql")
_Listed = Annotated[list[Template], Field(min_length=1, max_length=MAX_PARTS)]


def _read_values(given: Any, as_list: Callable[[Any], list[str]], info: ValidationInfo) -> list[str] | str:
    if not isinstance(given, str):
        return as_list(given)
    template = check_template(given, info)
    if templates.sole_expression(template) is None:
        raise ValueError(
            f"'values' wants a list, or one template that gives a list, but got {describe_value(template)}."
            """ Write it like [north, south], "{{ steps.list.output }}" or "{{ 'north,south'.split(',') }}"."""
        )
    return template


def _check_query(query: str, info: ValidationInfo) -> str:
    return check_query(query, info, "a partition", "SELECT DISTINCT region FROM shops")


if TYPE_CHECKING:
    _Values = list[str] | str
else:
    _Values = Annotated[_Listed, WrapValidator(_read_values, json_schema_input_type=_Listed | str)]


class Ranges(Model):
    table: Text
    key: Text = Field(description="The column to split on.")
    connection: Connection
    parts: int = Field(ge=1, le=MAX_PARTS, description="How many ranges, of about equal numbers of rows.")


class Partition(Model):
    values: _Values | None = Field(None, description="A list, or one template that gives a list.")
    files: FileName | None = Field(None, description="A pattern. Each file that matches is a part.")
    ranges: Ranges | None = None
    function: Function | None = Field(None, description="Returns a list of values, or a mapping by name.")
    sql: Annotated[str, AfterValidator(_check_query)] | None = Field(
        None, description="A query. Each row is a part."
    )
    connection: Connection | None = Field(None, description="Where the query runs.")
    max_parallel: int | None = Field(None, ge=1, description="How many parts may work at once.")

    @property
    def method(self) -> dict[str, object]:
        """Return the settings that decide which parts there are."""
        query = self.sql and {"query": " ".join(self.sql.split()), "connection": self.connection}
        return self.model_dump(include={"files", "ranges", "function"}) | {
            "values": self.values,
            "sql": query,
        }

    @property
    def most_parts(self) -> int | None:
        """Return how many parts there can be, if the definition tells."""
        if isinstance(self.values, list):
            return len(self.values)
        return self.ranges.parts if self.ranges else None

    @property
    def binds(self) -> tuple[str, ...]:
        """Return the names by which SQL can tell one part from another. What is worked out may be ranges too."""
        if self.ranges:
            return ("low", "high")
        is_text = self.files is not None or isinstance(self.values, list)
        return ("partition",) if is_text else ("partition", "low", "high")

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
        if self.sql is not None and self.connection is None:
            raise Mistake(
                "the query needs a 'connection' to run on. Put one inside 'partition', beside 'sql'.", "sql"
            )
        if self.sql is None and self.connection is not None:
            raise Mistake(
                "a partition's 'connection' goes with 'sql'. Take it out of 'partition'.", "connection"
            )
        return self
