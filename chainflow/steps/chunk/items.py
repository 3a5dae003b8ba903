"""What passes from a reader to a writer, and what the loop wants of the two."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from chainflow.steps.chunk.values.encoding import as_mapping, parse_json_text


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
