"""Read the grid a page of chains at a time."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.api.date_span import Day, read_span
from chainflow.api.grid.attention import is_amiss
from chainflow.api.grid.read import DateGrid, open_grid
from chainflow.api.numbered_pages import PagePosition, take_page
from chainflow.api.selection import Selection

CHAINS_PER_PAGE = 40
# A long span has fewer chains on a page.
CELLS_PER_PAGE = 4000


class GridPage(NamedTuple):
    """Holds some rows of a grid, with what is amiss in those."""

    grid: DateGrid
    position: PagePosition
    today: date
    # How many chains were selected, whether or not anything is amiss in them.
    selected: int


def get_grid_page(
    context: Context,
    chains: Sequence[str],
    first: Day | None,
    last: Day | None,
    selection: Selection,
    *,
    page: int = 1,
    only_amiss: bool = False,
) -> GridPage:
    """Read one page of what `get_grid` gives. Only to find the chains with something amiss does it build every row."""
    span = read_span(first, last)
    with open_grid(context) as source:
        days = source.days(span)
        names = source.chains(chains, selection, days[0])
        size = max(1, min(CHAINS_PER_PAGE, CELLS_PER_PAGE // len(days)))
        if only_amiss:
            rows, position = take_page(list(filter(is_amiss, source.rows(names, days))), page, size)
        else:
            shown, position = take_page(names, page, size)
            rows = source.rows(shown, days)
        return GridPage(source.grid(rows, days), position, source.today, len(names))
