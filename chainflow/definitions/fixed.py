"""Define the columns of fixed-width records by their positions."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from chainflow.definitions.fields import AnyCase, AnyScalar
from chainflow.definitions.model import Mistake, Model, describe_value

MAX_RECORD = 1_000_000
# The keys that the reader and the writer both take, and no other kind does.
SHARED_KEYS = ("record_length", "line_ending", "positions")
READ_HINTS = {
    **dict.fromkeys(
        ("header", "skip_rows", "skiprows"), "Set header_line to the last line above the records."
    ),
    **dict.fromkeys(("footer", "skipfooter"), "Say how it begins, like trailer: TRL."),
    **dict.fromkeys(("widths", "colspecs"), "Write it like columns: {id: 1-5, name: 6-30}."),
}
_POSITIONS = re.compile(r"\s*(\d{1,9})\s*(?:(?:[-\u2013]|\.\.)\s*(\d{1,9})\s*)?", re.ASCII)


def _span(text: str) -> tuple[int, int]:
    if not (found := _POSITIONS.fullmatch(text)):
        raise ValueError(
            f"{describe_value(text)} gives no positions. Write the first and the last, like 6-30."
        )
    first, last = int(found[1]), int(found[2] or found[1])
    if not first:
        raise ValueError("positions count from 1, and include the last: 1-5 is the first five characters.")
    if last < first:
        raise ValueError(
            f"{first}-{last} ends before it begins. Give the first position and the last, not a length."
        )
    if last > MAX_RECORD:
        raise ValueError(f"a record has at most {MAX_RECORD:,} positions.")
    return first, last


def _check_span(text: str) -> str:
    _span(text)
    return text


class FixedColumn(Model):
    at: Annotated[str, AfterValidator(_check_span), AnyScalar] = Field(
        description="Like 6-30, counted from 1."
    )
    decimals: int | None = Field(None, ge=0, le=38, description="Digits after a point that is not written.")
    sign: Annotated[Literal["leading", "trailing", "overpunch"], AnyCase] | None = None

    @property
    def span(self) -> tuple[int, int]:
        return _span(self.at)


def _long_form(given: Any) -> Any:
    if isinstance(given, list):
        raise ValueError("write the first position and the last as one value, like 6-30.")
    return {"at": _check_span(given)} if isinstance(given, str) else given


def _check_mapping(given: Any) -> Any:
    if not (isinstance(given, dict) and given):
        raise ValueError("each column needs its positions. Write it like columns: {id: 1-5, name: 6-30}.")
    return given


def _check_apart(columns: dict[str, FixedColumn]) -> dict[str, FixedColumn]:
    for (earlier, one), (later, other) in pairwise(sorted(columns.items(), key=lambda pair: pair[1].span)):
        if other.span[0] <= one.span[1]:
            raise Mistake(
                f"'{later}' ({other.at}) overlaps '{earlier}' ({one.at}). Both ends of a range belong to it,"
                f" so the first free position is {one.span[1] + 1}.",
                later,
            )
    return columns


def check_record(
    columns: Mapping[str, FixedColumn], length: int | None, unit: str | None, encoding: str
) -> None:
    """Raise a Mistake if the other options of a fixed-width file do not go with its columns."""
    name, last = max(((name, column.span[1]) for name, column in columns.items()), key=lambda pair: pair[1])
    if length is not None and length < last:
        raise Mistake(f"'{name}' ends at position {last}, beyond this length. Correct one.", "record_length")
    if unit == "bytes" and encoding.startswith(("utf-16", "utf-32")):
        raise Mistake(f"in {encoding}, positions can only count characters. Remove this.", "positions")


def check_countable(line_ending: str | None, unit: str | None) -> None:
    """Raise a Mistake if a reader would have to find its records by counting the bytes of decoded text."""
    if line_ending in ("nel", "none") and unit == "bytes":
        raise Mistake(
            f"with line_ending: {line_ending}, a reader can only count characters. Remove this: in EBCDIC or"
            " cp1252 they are the same.",
            "positions",
        )


_Column = Annotated[FixedColumn, BeforeValidator(_long_form, json_schema_input_type=FixedColumn | str | int)]
FixedColumns = Annotated[dict[str, _Column], BeforeValidator(_check_mapping), AfterValidator(_check_apart)]
RecordLength = Annotated[int, Field(ge=1, le=MAX_RECORD, description="Default: where the last column ends.")]
LineEnding = Annotated[Literal["lf", "crlf", "nel", "none"], AnyCase]
PositionUnit = Annotated[Literal["characters", "bytes"], AnyCase]
