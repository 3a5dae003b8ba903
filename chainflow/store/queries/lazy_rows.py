"""Stand for a whole table by its key, for code that may need only a few of its rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

# With more than this, one query for all the rows is quicker.
_MOST_SINGLE_READS = 50
_Row = TypeVar("_Row")


class LazyRows(Mapping[str, _Row]):
    """Reads each row when it is first asked for, and all of them once somebody goes through them."""

    def __init__(
        self, read_one: Callable[[str], _Row | None], read_all: Callable[[], Mapping[str, _Row]]
    ) -> None:
        self._read_one, self._read_all = read_one, read_all
        self._asked: dict[str, _Row | None] = {}

    @cached_property
    def _all(self) -> Mapping[str, _Row]:
        return self._read_all()

    def __getitem__(self, key: str) -> _Row:
        if "_all" in vars(self) or len(self._asked) >= _MOST_SINGLE_READS:
            return self._all[key]
        if key not in self._asked:
            self._asked[key] = self._read_one(key)
        if (row := self._asked[key]) is None:
            raise KeyError(key)
        return row

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
