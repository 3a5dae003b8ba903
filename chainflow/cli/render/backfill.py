"""Print the plan, the progress and the outcome of a backfill."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count

from chainflow.api.jobs.backfill import REFUSED, SKIP, Backfill, BackfillFiring
from chainflow.cli.options import ExitCode
from chainflow.cli.render.text import one_line, print_output, table
from chainflow.protocols.errors import counted

_DONE = ("SUCCEEDED", SKIP)
_EXITS = {"CHAIN_STALLED": ExitCode.STALLED, REFUSED: ExitCode.REFUSED}


def print_plan(backfill: Backfill, output: str) -> None:
    job, firings = backfill.job, backfill.firings
    rows = ((job.format_time(each.planned), each.plan, _params(each), each.reason) for each in firings)
    tally = _tally(backfill, (each.plan for each in firings))
    print_output(
        output,
        backfill,
        *table(("PLANNED", "PLAN", "PARAMS", "WHY"), rows),
        "",
        tally,
        *_upstream_hint(backfill),
    )


def print_outcome(backfill: Backfill, output: str) -> ExitCode:
    """Print what came of the firings, and return the command's exit code."""
    job, lines = backfill.job, [_tally(backfill, (str(each.outcome) for each in backfill.firings))]
    if left := [each for each in backfill.firings if each.outcome not in _DONE]:
        rows = ((job.format_time(f.planned), f.outcome, f.run_id, _params(f), f.reason) for f in left)
        lines += ["", *table(("PLANNED", "OUTCOME", "RUN", "PARAMS", "WHY"), rows)]
        lines += [
            "",
            "The same command, without --again, goes on with these and skips the rest.",
            *_upstream_hint(backfill),
        ]
    print_output(output, backfill, *lines)
    return min((_EXITS.get(str(each.outcome), ExitCode.FAILED) for each in left), default=ExitCode.OK)


@contextmanager
def progress(backfill: Backfill) -> Iterator[Callable[[BackfillFiring], None]]:
    def describe(firing: BackfillFiring) -> str:
        run = f", run {firing.run_id}" if firing.run_id else ""
        # A job may fire on one day for the business date of another.
        day = firing.params.get(backfill.job.chain.date_param or "")
        other_day = f", for {day}" if day and day != str(firing.planned.date()) else ""
        return f"{backfill.job.format_time(firing.planned)}{other_day}: {firing.outcome}{run}"

    with progress_lines(len(backfill.pending)) as print_line:
        yield lambda firing: print_line(describe(firing))


@contextmanager
def progress_lines(total: int) -> Iterator[Callable[[str], None]]:
    """Yield what prints a numbered line for each run that ends and, on a terminal, a bar below them."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    ended, console = count(1), Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    )
    task = bar.add_task("", total=total)

    def print_line(line: str) -> None:
        console.out(f"[{next(ended)}/{total}] {line}", highlight=False)
        bar.advance(task)

    with bar:
        yield print_line


def _upstream_hint(backfill: Backfill) -> list[str]:
    is_wanted = any(firing.has_unmet_needs for firing in backfill.firings)
    return ["To run what they need first, add --upstream"] if is_wanted else []


def _params(firing: BackfillFiring) -> str:
    return one_line(" ".join(f"{name}={value}" for name, value in firing.params.items()), 60)


def _tally(backfill: Backfill, words: Iterable[str]) -> str:
    tally = ", ".join(f"{number:,} {word}" for word, number in Counter(words).items())
    return f"{counted(len(backfill.firings), 'firing')} of {one_line(backfill.job.name)}: {tally}."
