"""Lay values from elsewhere, such as a profile or defaults, over a document, each keeping its own position."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from chainflow.definitions.document import Document, Path, YamlNode
from chainflow.protocols.errors import Position

Keys = tuple[str | int, ...]


class Insertion(NamedTuple):
    """This is a value to put at a path, with the place where it was written."""

    path: Keys
    value: Any
    source: Document
    source_path: Keys

    @property
    def position(self) -> Position:
        return self.source.key_position(self.source_path)


class LayeredDocument(Document):
    """This reads as a document with some values inserted. Its text is still that of the file."""

    def __init__(self, base: Document, insertions: Iterable[Insertion]) -> None:
        vars(self).update(vars(base))
        self._base = base
        self.insertions = {each.path: each for each in insertions}
        # For each position that has been asked for within inserted values, their paths.
        self._keys_at: dict[Position, set[Keys]] = {}
        self._values_at: dict[Position, set[Keys]] = {}
        self._data = _with_values(base.data, list(self.insertions.values()), 0)

    @property
    def data(self) -> Any:
        return self._data

    @property
    def written(self) -> Document:
        return self._base.written

    def node(self, path: Path) -> YamlNode | None:
        document, there, _ = self._origin(path)
        return document.node(there)

    def key_position(self, path: Path) -> Position:
        document, there, inserted = self._origin(path)
        position = document.key_position(there)
        if inserted:
            self._keys_at.setdefault(position, set()).add(inserted)
        return position

    def value_position(self, path: Path, offset: int = 0, width: int = 0) -> Position:
        document, there, inserted = self._origin(path)
        position = document.value_position(there, offset, width)
        if inserted:
            self._values_at.setdefault(position, set()).add(inserted)
        return position

    def keys_at(self, position: Position) -> set[Keys]:
        """Return the insertions for which `key_position` has given this position."""
        return self._keys_at.get(position, set())

    def values_at(self, position: Position) -> set[Keys]:
        """Return the insertions for which `value_position` has given this position."""
        return self._values_at.get(position, set())

    def _origin(self, path: Path) -> tuple[Document, Path, Keys]:
        """Return the document that a path leads into, the path there, and the insertion on the way, if any."""
        for length in range(len(path), 0, -1):
            if found := self.insertions.get(tuple(path[:length])):
                return found.source, (*found.source_path, *path[length:]), found.path
        return self._base, path, ()


def _with_values(data: Any, insertions: list[Insertion], depth: int) -> Any:
    """Copy only the mappings on the way, since aliases share theirs."""
    by_key: dict[str | int, list[Insertion]] = {}
    for each in insertions:
        if len(each.path) == depth:
            return each.value
        by_key.setdefault(each.path[depth], []).append(each)
    if not by_key:
        return data
    own = data or {}
    changed = {key: _with_values(own.get(key), below, depth + 1) for key, below in by_key.items()}
    return _in_order_of_use(own, changed) if insertions[0].path[:depth] == ("params",) else own | changed


def _in_order_of_use(own: dict[Any, Any], inserted: dict[Any, Any]) -> dict[Any, Any]:
    """Put each inserted parameter as early as it can be, since a default sees only the parameters above it."""
    names = list(own)
    for name, value in inserted.items():
        words = set(re.findall(r"\w+", str(value.get("default") if isinstance(value, dict) else "")))
        after = [index for index, other in enumerate(names) if other in words]
        index = max(after, default=-1) + 1
        while index < len(names) and names[index] in inserted:
            index += 1
        names.insert(index, name)
    merged = own | inserted
    return {name: merged[name] for name in names}
