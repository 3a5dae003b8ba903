"""Apply a reader's `rename` and `types` options."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from chainflow.protocols.errors import StepFailed, listing, suggest
from chainflow.steps.chunk.errors import AmbiguousValue, BadItem
from chainflow.steps.chunk.items import ColumnarRows, Items, normalize_name
from chainflow.steps.chunk.options import ReaderOptions
from chainflow.steps.chunk.values.encoding import JsonText, parse_json_text
from chainflow.steps.chunk.values.parser import ValueParser


class ColumnMapper:
    """Renames the columns of items and parses their values."""

    def __init__(self, source: ReaderOptions, parser: ValueParser) -> None:
        self.parser = parser
        self._rename = {normalize_name(old): new for old, new in source.rename.items()}
        self._types = {normalize_name(name): kind for name, kind in source.types.items()}

    def apply(self, items: Items, reject: Callable[[int, Exception], None]) -> Items:
        """Return the mapped items. `reject` is called with the number of each item that does not fit."""
        if not (self._rename or self._types):
            return items
        if not items:  # The columns may still go into the header or the schema of an empty file.
            return replace(items, columns=items.columns and self._renamed(items.columns))
        if items.columns is None:
            return self._one_by_one(items, reject)
        names = self._renamed(items.columns)
        self._check_presence(names)
        if not self._types:
            return replace(items, columns=names)
        try:
            pairs = zip(names, items.by_column(), strict=True)
            columns = [self._column(name, values, items.has_json) for name, values in pairs]
        except (BadItem, AmbiguousValue):
            return self._one_by_one(items, reject)
        return Items(ColumnarRows(columns), items.numbers, names, has_json=items.has_json)

    def _one_by_one(self, items: Items, reject: Callable[[int, Exception], None]) -> Items:
        values, numbers = [], []
        for number, item in zip(items.numbers, items.as_mappings(), strict=True):
            pairs = zip(self._renamed(tuple(item)), item.values(), strict=True)
            try:
                values.append({name: self._value(name, value) for name, value in pairs})
                numbers.append(number)
            except (BadItem, AmbiguousValue) as error:
                reject(number, error)
        return Items(values, numbers, has_json=items.has_json)

    def _column(self, name: str, values: list[Any], has_json: bool) -> list[Any]:
        if not (kind := self._types.get(normalize_name(name))):
            return values
        return self.parser.parse_all(kind, parse_json_text(values) if has_json else values, name)

    def _value(self, name: str, value: Any) -> Any:
        if not (kind := self._types.get(normalize_name(name))):
            return value
        return self.parser.parse(kind, parse_json_text(value) if type(value) is JsonText else value, name)

    def _renamed(self, columns: Sequence[str]) -> tuple[str, ...]:
        names = tuple(self._rename.get(normalize_name(column), column) for column in columns)
        if len(set(names)) < len(names):
            raise StepFailed(f"'rename' gives two columns one name: {listing(names, most=24)}.")
        return names

    def _check_presence(self, names: Sequence[str]) -> None:
        present = set(map(normalize_name, names))
        wanted = [("rename", old, normalize_name(new)) for old, new in self._rename.items()]
        for key, written, name in wanted + [("types", name, name) for name in self._types]:
            if name not in present:
                advice = suggest(written, names, "columns")
                raise StepFailed(f"'{key}' names the column '{written}', which the input lacks. {advice}")
