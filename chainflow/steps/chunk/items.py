"""What passes from a reader to a writer, and what the loop wants of the two."""

import dataclasses
import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.values.encoding import _encode_verbatim, parse_json_text


class CannotResume(StepFailed):
    """The checkpoint no longer fits. The message says why, and how to make it fit; the other way is added."""


class BadItem(ValueError):
    """An item that chainflow itself finds fault with."""


class ItemOrigin(NamedTuple):
    """An item as it was in the input."""

    source: str
    # In a file, the line on which it begins. From a user's reader, its number. A row's key is in `source`.
    line: int | None
    # A line of CSV if there is a layout, else JSON.
    content: str
    layout: dict[str, Any] | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


@dataclass(frozen=True, slots=True)
class Items:
    """Rows that share their `columns` or, with none, values of any kind. A dict a row would halve the speed."""

    values: Sequence[Any]
    # For each value, its number in the batch that it came from.
    numbers: Sequence[int]
    columns: tuple[str, ...] | None = None
    all_text: bool = False
    # Whether some values are JsonText, which writers take as it is and users' code gets parsed.
    has_json: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> "Items":
        return replace(self, values=self.values[part], numbers=self.numbers[part])

    def as_objects(self) -> list[Any]:
        """For users' code, which may change them: a retry or a reject still has the item as it came."""
        if self.has_json:
            return [
                {name: parse_json_text(value) for name, value in item.items()} for item in self.as_mappings()
            ]
        return list(map(shallow_copy, self.values)) if self.columns is None else self.as_mappings()

    def object_at(self, index: int) -> Any:
        return self[index : index + 1].as_objects()[0]

    def as_mappings(self) -> list[Mapping[str, Any]]:
        if (columns := self.columns) is None:
            return [item if type(item) is dict else as_mapping(item) for item in self.values]
        return [dict(zip(columns, row)) for row in self.values]  # noqa: B905 - the keyword costs a third more


@dataclass(frozen=True, slots=True)
class InputChunk:
    items: Items
    # By an item's number. Worked out only for the few that are rejected.
    origin: Callable[[int], ItemOrigin]
    # Where the next batch begins, as JSON.
    position: Any
    done: int
    total: int | None = None
    unreadable: Sequence[tuple[ItemOrigin, Exception]] = field(default_factory=tuple)


class Reader(Protocol):
    def open(self, position: Any) -> None:
        """At the start if the position is None. May be called again after `close`."""

    def read(self, size: int) -> InputChunk:
        """At most `size` items, counting the unreadable ones. Fewer only at the end."""

    def close(self) -> None: ...


class Writer(Protocol):
    """For each chunk: any number of calls to `write`, then `position`, `flush`, and the ledger's commit."""

    def begin(self, position: Any) -> None:
        """Start a chunk at the last committed position, and forget whatever came after it."""

    def write(self, items: Items) -> None:
        """All or nothing. There may be none."""

    def position(self) -> Any:
        """Where the output will stand once it is flushed, as JSON."""

    def flush(self) -> None:
        """Called while the checkpoint is locked, so never by an attempt that has been replaced."""

    def finish(self, position: Any) -> None:
        """After the last commit. Called again if a crash follows."""

    def close(self) -> None: ...


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """What stays of a column's name however it was typed: ` Order ID` and `order-id` are `order_id`."""
    visible = re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s-]+", "_", visible.strip()).lower()


def shallow_copy(item: Any) -> Any:
    return item.copy() if isinstance(item, dict | list) else item


def as_mapping(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return dataclasses.asdict(item)
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    raise StepFailed(f"an item must be a dict of columns here, but this is {item!r:.80}.")


@lru_cache
def is_range_type(given: type) -> bool:
    """Knows psycopg's ranges and multiranges without importing it."""
    return given.__module__ in ("psycopg.types.range", "psycopg.types.multirange")


def to_text(value: Any) -> str:
    """Writes a value as a database would, where `str` gives `1E-8` or `[1, None)`."""
    given: type = type(value)
    if given is Decimal:
        return f"{value:f}"
    if given is bytes:
        return str(value.hex())
    if given is str or not is_range_type(given):
        return str(value)
    if isinstance(value, Sequence):
        return f"{{{','.join(map(to_text, value))}}}"
    ends = ",".join("" if end is None else to_text(end) for end in (value.lower, value.upper))
    return "empty" if value.isempty else f"{value.bounds[0]}{ends}{value.bounds[1]}"


def _jsonable(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return as_mapping(value) if dataclasses.is_dataclass(value) else to_text(value)


# A decimal becomes a string, which keeps every digit.
_encode = json.JSONEncoder(default=_jsonable, ensure_ascii=False, allow_nan=False).encode
_encode_with_nan = json.JSONEncoder(default=_jsonable, ensure_ascii=False).encode


def to_json(value: Any) -> str:
    try:
        return _encode_verbatim(value, _encode)
    except ValueError as error:
        if "Out of range float" not in str(error):
            raise
    for name, each in value.items() if isinstance(value, dict) else ():
        try:
            to_json(each)
        except BadItem as error:
            raise BadItem(f"{name}: {error}") from None
    raise BadItem("JSON has no NaN or infinity. Replace it, or make it text, in the query or in 'process'.")


def describe_item(item: Any) -> str:
    """The content of a reject: JSON if at all possible."""
    try:
        return _encode_verbatim(item, _encode_with_nan)
    except (TypeError, ValueError):
        return repr(item)
