"""Print the grid as a letter for each chain and date, in blocks of a week, and then what is amiss."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import groupby

import click

from chainflow.api.grid.attention import MOST_EXPLAINED
from chainflow.api.grid.cells import GridRow, GridState
from chainflow.api.grid.read import DateGrid
from chainflow.cli.options import command_line
from chainflow.cli.render.text import echo, heading, one_line
from chainflow.protocols.errors import counted, listing

# With more chains than this, only those with something amiss are shown. The header comes again after so many.
MOST_CHAINS = 40

# What is well gets a sign, so that a letter stands out without its colour.
_MARKS = {
    GridState.DONE: ("+", "green", "done"),
    GridState.LATE: ("L", "yellow", "done late"),
    GridState.STALE: ("S", "yellow", "stale"),
    GridState.RUNNING: ("R", "cyan", "running"),
    GridState.WAITING: ("W", "cyan", "waiting"),
    GridState.FAILED: ("F", "red", "failed"),
    GridState.MISSING: ("M", "red", "missing"),
    GridState.ABANDONED: ("A", "yellow", "abandoned"),
    GridState.UPCOMING: (".", None, "upcoming"),
    GridState.UNPLANNED: ("-", None, "not planned"),
    GridState.UNKNOWN: ("?", None, "not known to be planned"),
}
_SIGNS = {state: sign for state, (sign, _, _) in _MARKS.items()}
_COLOURS = {sign: colour for sign, colour, _ in _MARKS.values() if colour}
_WEEK = "MTWTFSS"
_BLOCK = len(_WEEK) + 1
_WIDEST_NAME = 30
# A pipe gets whole lines, so that grep finds whole rows.
_UNLIMITED = 10**6


def print_grid(grid: DateGrid, *, in_full: bool) -> None:
    width = shutil.get_terminal_size((_UNLIMITED, 0)).columns
    if not grid.rows:
        echo("None of these chains has a business date, which is an identifying parameter of type date.")
        return
    amiss = {issue.chain for issue in grid.issues}
    is_cut = len(grid.rows) > MOST_CHAINS and not in_full
    chosen = [row for row in grid.rows if not is_cut or row.chain in amiss or row.problem]
    rows = [row for row in chosen if any(cell.state is not GridState.UNKNOWN for cell in row.cells)]
    echo(click.style(f"{grid.first} to {grid.last}", bold=True))
    if rows:
        echo(*_bands(grid, rows, width), "", *_legend(rows, width))
    if hidden := len(grid.rows) - len(chosen):
        more = " more" if chosen else ""
        echo(*_wrap(f"{hidden:,}{more} of the chains have nothing amiss. To see them, add --all", width))
    if lines := [*_unknown_dates(chosen, width), *_issues(grid, width)]:
        echo(*lines)


def _bands(grid: DateGrid, rows: Sequence[GridRow], width: int) -> Iterator[str]:
    """Yield as many weeks side by side as there is room for, and then the next."""
    from rich.cells import cell_len

    names = [one_line(row.chain) for row in rows]
    indent = min(max(map(cell_len, names)), _WIDEST_NAME, width // 3) + 2
    before = " " * grid.first.weekday()
    lines = [before + "".join([_SIGNS[cell.state] for cell in row.cells]) for row in rows]
    weekdays = before + (_WEEK * (len(lines[0]) // 7 + 1))[len(before) : len(lines[0])]
    weeks, side_by_side = range(0, len(weekdays), 7), max(1, (width - indent + 1) // _BLOCK)
    for band in (weeks[start : start + side_by_side] for start in range(0, len(weeks), side_by_side)):
        starts = (grid.first + timedelta(days=max(0, week - len(before))) for week in band)
        header = " ".join(f"{day:%b %d} " for day in starts).rstrip(), _in_blocks(weekdays, band)
        for number, (name, line) in enumerate(zip(names, lines, strict=True)):
            if number % MOST_CHAINS == 0:
                yield from ("", *(click.style(" " * indent + text, dim=True) for text in header))
            gap = indent - cell_len(name)
            yield name + (" " * gap if gap > 0 else "\n" + " " * indent) + _coloured(_in_blocks(line, band))


def _in_blocks(line: str, weeks: range) -> str:
    return " ".join(line[week : week + 7] for week in weeks)


def _coloured(signs: str) -> str:
    stretches = ((sign, "".join(same)) for sign, same in groupby(signs))
    return "".join(
        click.style(text, fg=_COLOURS[sign]) if sign in _COLOURS else text for sign, text in stretches
    )


def _legend(rows: Sequence[GridRow], width: int) -> Iterator[str]:
    used = {cell.state for row in rows for cell in row.cells}
    # No-break spaces keep each entry on one line.
    entries = (
        f"{sign} {words}".replace(" ", "\xa0") for state, (sign, _, words) in _MARKS.items() if state in used
    )
    return (line.replace("\xa0", " ") for line in _wrap("   ".join(entries), width))


def _unknown_dates(rows: Sequence[GridRow], width: int) -> Iterator[str]:
    for row in (row for row in rows if row.problem):
        yield from _wrap(f"The planned dates of {row.chain} are unknown: {one_line(row.problem, 400)}", width)
    if names := [one_line(row.chain) for row in rows if row.cells[0].planned is None and not row.problem]:
        advice = "To see which are missing, add a key like dates: FREQ=DAILY"
        yield from _wrap(f"No schedule tells the dates of {listing(names)}. {advice}", width)


def _issues(grid: DateGrid, width: int) -> Iterator[str]:
    if not grid.issues:
        return
    yield heading("Needs attention")
    by_chain = {row.chain: row for row in grid.rows}
    for issue in grid.issues[:MOST_EXPLAINED]:
        stretches = issue.stretches(by_chain[issue.chain])
        dates = listing([str(first) if first == last else f"{first} to {last}" for first, last in stretches])
        count = f"{counted(len(issue.dates), 'date')}: " if issue.dates[1:] else ""
        yield from _wrap(f"{one_line(issue.chain)}, {issue.state}: {count}{dates}", width, "  ")
        yield from _wrap(one_line(issue.why, 500), width, "    ")
        if issue.remedy:
            yield f"    Next: {command_line(*issue.remedy)}"
    if rest := grid.issues[MOST_EXPLAINED:]:
        command = command_line("grid", rest[0].chain, "--from", grid.first, "--to", grid.last)
        yield f"  and {len(rest):,} more. For one chain: {command}"


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        max(width, 20),
        initial_indent=indent,
        subsequent_indent=indent and "      ",
        break_long_words=False,
        break_on_hyphens=False,
    )
