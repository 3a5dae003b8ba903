"""Read the values of a list's filter from text, as a query string has them, and match a search."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from chainflow.api.numbered_pages import PagePosition, take_page
from chainflow.api.selection import Selection
from chainflow.protocols.errors import BadInput, listing
from chainflow.protocols.text import shortened

MOST_ROWS = 1000
MOST_VALUES, LONGEST_VALUE = 20, 1000
_T = TypeVar("_T")


class Search(NamedTuple):
    """Matches where each of its words is found, in any letter case. No character has a special meaning."""

    words: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.words)

    def matches(self, *texts: str | None) -> bool:
        text = " ".join(filter(None, texts)).casefold()
        return all(map(text.__contains__, self.words))


class Paging(NamedTuple):
    """Asks for one page of a list. With no `limit`, the first page has it all."""

    page: int = 1
    limit: int | None = None

    def take(self, items: Sequence[_T]) -> tuple[list[_T], PagePosition]:
        return take_page(items, self.page, self.limit or max(len(items), 1))


class ListQuery:
    """Holds the keys that were given for a list. An empty value counts as none, since a form sends every field."""

    def __init__(self, given: Mapping[str, Sequence[str]]) -> None:
        self._given = given

    def values(self, key: str) -> list[str]:
        values = list(dict.fromkeys(filter(None, map(str.strip, self._given.get(key, ())))))
        if len(values) > MOST_VALUES or any(len(value) > LONGEST_VALUE for value in values):
            raise BadInput(f"'{key}' takes up to {MOST_VALUES} values of up to {LONGEST_VALUE:,} characters.")
        return values

    def words(self, key: str) -> list[str]:
        """Read a key that may be repeated, or hold several values with commas between."""
        return [word for value in self.values(key) for each in value.split(",") if (word := each.strip())]

    def text(self, key: str) -> str | None:
        return next(iter(self.values(key)), None)

    def name(self, key: str) -> str | None:
        """Return a value exactly as it came."""
        return next(iter(self._given.get(key, ())), None) or None

    def number(self, key: str) -> int | None:
        text = self.text(key)
        if text and not (text.isdecimal() and len(text) < 19):
            raise BadInput(f"'{key}' is a whole number, not '{text[:60]}'.")
        return int(text) if text else None

    def limit(self, advice: str) -> int | None:
        limit = self.number("limit")
        if limit is not None and not 1 <= limit <= MOST_ROWS:
            raise BadInput(f"'limit' is at least 1 and at most {MOST_ROWS}. {advice}")
        return limit

    def paging(self, usual_limit: int | None) -> Paging:
        page, limit = self.number("page"), self.limit("For more, ask again with 'page'.")
        if page == 0:
            raise BadInput("'page' counts from 1.")
        return Paging(page or 1, limit or usual_limit)

    def search(self) -> Search:
        return Search(tuple(" ".join(self.values("q")).casefold().split()))

    def selection(self) -> Selection:
        return Selection(self.values("owner"), self.values("tag"))

    def states(self, known: Iterable[str], noun: str) -> frozenset[str]:
        """Read states, given singly or joined by commas, as the API or as a page spells them."""
        by_label = {state_label(state): state for state in known}
        given = self.words("state")
        for word in given:
            if state_label(word) not in by_label:
                choices = listing(list(by_label), most=len(by_label))
                raise BadInput(f"'{shortened(word, 60)}' is no state of a {noun}. The states are: {choices}.")
        return frozenset(by_label[state_label(word)] for word in given)


def state_label(state: str) -> str:
    """Return a state as a page shows it."""
    return re.sub(r"[\s_-]+", " ", state.upper()).removeprefix("CHAIN ")
