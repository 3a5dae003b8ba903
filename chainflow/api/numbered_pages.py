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


def locate_page(total: int, number: int, size: int) -> PagePosition:
    """Find a page, or the nearest that exists, since a list can shrink while somebody looks at its end."""
    pages = max(1, -(-total // size))
    number = min(max(number, 1), pages)
    return PagePosition(number, pages, (number - 1) * size + 1, min(number * size, total), total)


def take_page(items: Sequence[_T], number: int, size: int) -> tuple[list[_T], PagePosition]:
    position = locate_page(len(items), number, size)
    return list(items[position.first - 1 : position.last]), position
