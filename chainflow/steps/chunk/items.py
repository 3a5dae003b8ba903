"""These types carry items from a reader to a writer."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from chainflow.steps.chunk.values.encoding import as_mapping, parse_json_text


class ItemOrigin(NamedTuple):
    """An item's place in the input, and its content as it was there."""

    source: str
    # In a file, the line on which it begins. From a user's reader, its number. A row's key is in `source`.
    line: int | None
    # A line of CSV or a fixed-width record if there is a layout, else JSON.
    content: str
    layout: dict[str, Any] | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class ColumnarRows(Sequence[Any]):
    """Rows that are kept as a list for each column, so that code that works by column need not take them apart."""

    def __init__(self, columns: list[list[Any]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.columns, strict=True)

    def __getitem__(self, index: Any) -> Any:
        parts = [column[index] for column in self.columns]
        return ColumnarRows(parts) if isinstance(index, slice) else tuple(parts)


@dataclass(frozen=True, slots=True)
class Items:
    """A sequence of rows that share `columns` or, without columns, of any values. A dict per row is half as fast."""

    values: Sequence[Any]
    # For each value, its number in the chunk that it came from.
    numbers: Sequence[int]
    columns: tuple[str, ...] | None = None
    all_text: bool = False
    # Whether some values are JsonText, which writers take as it is and users' code gets parsed.
    has_json: bool = False
    # The places of the columns whose numbers or dates are already the cells of a CSV file.
    formatted: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> "Items":
        return replace(self, values=self.values[part], numbers=self.numbers[part])

    def by_column(self) -> list[list[Any]]:
        """Return the values of each of `columns`. The lists may be shared, so they must not be changed."""
        if isinstance(self.values, ColumnarRows):
            return self.values.columns
        return [list(map(itemgetter(index), self.values)) for index in range(len(self.columns or ()))]

    def as_objects(self) -> list[Any]:
        """Return copies for users' code to change, so that a retry or a reject still has the original items."""
        if self.has_json:
            rows = self.as_mappings()
            return [{name: parse_json_text(value) for name, value in row.items()} for row in rows]
        return list(map(shallow_copy, self.values)) if self.columns is None else self.as_mappings()

    def object_at(self, index: int) -> Any:
        return self[index : index + 1].as_objects()[0]

    def as_mappings(self) -> list[Mapping[str, Any]]:
        if (columns := self.columns) is None:
            return [item if type(item) is dict else as_mapping(item) for item in self.values]
        return list(map(dict, map(zip, repeat(columns), self.values)))


@dataclass(frozen=True, slots=True)
class InputChunk:
    """The result of one read: the items, those that could not be read, and the reader's new position."""

    items: Items
    # Gives an item's origin by its number. It is worked out only for the few that are rejected.
    origin: Callable[[int], ItemOrigin]
    # Where the next chunk begins, as JSON.
    position: Any
    done: int
    total: int | None = None
    unreadable: Sequence[tuple[ItemOrigin, Exception]] = ()


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return a column's name in the form that is compared: ` Order ID` and `order-id` give `order_id`."""
    visible = re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s-]+", "_", visible.strip()).lower()


def shallow_copy(item: Any) -> Any:
    return item.copy() if isinstance(item, dict | list) else item
