"""What passes from a reader to a writer, and what the loop wants of the two."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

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
    unreadable: Sequence[tuple[ItemOrigin, Exception]] = ()


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """What stays of a column's name however it was typed: ` Order ID` and `order-id` are `order_id`."""
    visible = re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s-]+", "_", visible.strip()).lower()


def shallow_copy(item: Any) -> Any:
    return item.copy() if isinstance(item, dict | list) else item
