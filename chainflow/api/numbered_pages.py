"""Cut a list whose length is known into numbered pages."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")


class PagePosition(NamedTuple):
    """Says which part of a list a page has. Pages and items are counted from 1."""

    number: int
    pages: int
    first: int
    last: int
    total: int


def take_page(items: Sequence[_T], number: int, size: int) -> tuple[list[_T], PagePosition]:
    """Return a page, or the nearest that exists, since a list can shrink while somebody looks at its end."""
    pages = max(1, -(-len(items) // size))
    number = min(max(number, 1), pages)
    start = (number - 1) * size
    shown = list(items[start : start + size])
    return shown, PagePosition(number, pages, start + 1, start + len(shown), len(items))
