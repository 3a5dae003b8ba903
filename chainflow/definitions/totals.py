"""Define what a `chunk` step checks its input against: control totals, a trailer, and a limit on bad items."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, WrapValidator, model_validator

from chainflow import templates
from chainflow.definitions.fields import BUILT_IN_NAMES, AnyScalar, read_template
from chainflow.definitions.model import KnownNames, Mistake, Model, describe_value
from chainflow.definitions.skip_share import SkipShare
from chainflow.protocols.errors import suggest

_PERCENTAGE = re.compile(r"(\d{1,3}(?:[.,]\d{1,12})?|\.\d{1,12})\s*%", re.ASCII)
_NUMBER = re.compile(r"[-+]?\d{1,200}(\.\d{1,200})?", re.ASCII)
_TRAILER_FIELD = re.compile(r"(?<![\w.])trailer\.(\w+)\b(?!\()")
_TRAILER_ADVICE = "Give a regular expression for how the last line begins, like TOTAL or 'T(?P<rows>\\d{6})'."
# A figure from the trailer is rendered in the step's process, which does not see the run or its other steps.
_BESIDE_THE_TRAILER = ("trailer", "planned", "partition")
_Count = Annotated[int, Field(ge=0)]


def _read_skip_limit(given: Any, as_count: Callable[[Any], int]) -> int | SkipShare:
    if not (isinstance(given, str) and "%" in given):
        return as_count(given)
    found = _PERCENTAGE.fullmatch(given.strip())
    if not found or (percent := Decimal(found[1].replace(",", "."))) > 100:
        raise ValueError(f"{describe_value(given)} is not a share from 0% to 100%. Write it like 0.5%.")
    return SkipShare(percent) if percent else 0


def _check_trailer(pattern: str) -> str:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"this is not a regular expression: {error}. Put \\ before a plain ( [ * or +."
        ) from None
    if pattern.lower() in ("true", "false", "yes", "no") or templates.is_template(pattern):
        raise ValueError(f"'trailer' says what the trailer looks like. {_TRAILER_ADVICE}")
    if compiled.match(""):
        raise ValueError(
            "this fits an empty line too, so it cannot tell a trailer. Put \\ before a plain | * or ?."
        )
    return pattern


def _check_figure(text: str, info: ValidationInfo) -> str:
    if not templates.is_template(text):
        if not _NUMBER.fullmatch(text.strip()):
            raise ValueError(
                f"{describe_value(text)} is not a number. Write it like 1234.50, or as a template"
                ' like "{{ steps.count.output.rows }}".'
            )
        return text.strip()
    params = KnownNames.of(info).params
    visible = _BESIDE_THE_TRAILER if "trailer" in templates.names_used(text) else BUILT_IN_NAMES
    return read_template(text, info, None if params is None else [*params, *visible])


if TYPE_CHECKING:
    SkipLimit = int | SkipShare
else:
    _Share = Annotated[str, Field(pattern="%$")]
    SkipLimit = Annotated[_Count, WrapValidator(_read_skip_limit, json_schema_input_type=_Count | _Share)]
Trailer = Annotated[str, AfterValidator(_check_trailer), AnyScalar]
_Figure = Annotated[str, AfterValidator(_check_figure), AnyScalar]


class Expect(Model):
    rows: _Figure | None = Field(None, description="How many items the input has.")
    sum: dict[str, _Figure] = Field({}, description="By column, after renaming: what its values add up to.")

    def figures(self) -> Iterator[tuple[str | None, str]]:
        """Yield each figure after the column that it is the sum of, or after None if it is the number of rows."""
        if self.rows is not None:
            yield None, self.rows
        yield from self.sum.items()

    def names_used(self) -> set[str]:
        return {name for _, figure in self.figures() for name in templates.names_used(figure)}

    def check_against(self, trailer: str | None) -> None:
        """Raise a Mistake for a figure that reads what the reader's `trailer` does not give."""
        for column, figure in self.figures():
            if "trailer" not in templates.names_used(figure):
                continue
            if trailer is None:
                raise Mistake(f"'read' has no 'trailer' for this to read. {_TRAILER_ADVICE}", *_path(column))
            groups = re.compile(trailer).groupindex
            for name in _TRAILER_FIELD.findall(figure):
                if name not in groups:
                    near = suggest(name, groups, "groups")
                    advice = near if near.endswith("?") else f"Mark it there, like (?P<{name}>\\d+)."
                    raise Mistake(f"the pattern of 'trailer' has no group '{name}'. {advice}", *_path(column))

    def mistake_for_parts(self) -> Mistake | None:
        """Find a figure that is the same for every part. Only a sum of 0 then also holds for the whole step."""
        for column, figure in self.figures():
            is_own = templates.names_used(figure) & {"partition", "trailer"}
            if not (is_own or (column and not figure.strip("0."))):
                return Mistake(
                    "each part checks its own totals, so this figure must come from {{ partition }} or the"
                    " trailer. To check all parts together, query the target in a later step.",
                    "chunk",
                    *_path(column),
                )
        return None

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not any(self.figures()):
            raise Mistake("this expects nothing. Write it like {rows: 100, sum: {amount: 1234.50}}.")
        if self.rows and not (templates.is_template(self.rows) or self.rows.isdigit()):
            raise Mistake(f"'rows' wants a whole number, but got {self.rows}.", "rows")
        return self


def _path(column: str | None) -> tuple[str, ...]:
    return ("expect", "rows") if column is None else ("expect", "sum", column)
