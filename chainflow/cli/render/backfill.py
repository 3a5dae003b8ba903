"""Print the plan, the progress and the outcome of a backfill."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count

from chainflow.api.jobs.backfill import SKIP, Backfill, BackfillFiring
from chainflow.cli.render.text import echo, one_line, print_json, table
from chainflow.protocols.errors import counted

_DONE = ("SUCCEEDED", SKIP)


def print_plan(backfill: Backfill, output: str) -> None:
    if output == "json":
        print_json(backfill)
        return
    rows = ((backfill.job.format_time(s.planned), s.plan, _params(s), s.reason) for s in backfill.firings)
    echo(
        *table(("PLANNED", "PLAN", "PARAMS", "WHY"), rows),
        "",
        _tally(backfill, (s.plan for s in backfill.firings)),
    )


def print_outcome(backfill: Backfill, output: str) -> None:
    if output == "json":
        print_json(backfill)
        return
    echo(_tally(backfill, (str(firing.outcome) for firing in backfill.firings)))
    if left := [firing for firing in backfill.firings if firing.outcome not in _DONE]:
        rows = (
            (backfill.job.format_time(s.planned), s.outcome, s.run_id, _params(s), s.reason) for s in left
        )
        echo("", *table(("PLANNED", "OUTCOME", "RUN", "PARAMS", "WHY"), rows))
        echo("", "The same command, without --again, goes on with these and skips the rest.")


@contextmanager
def progress(backfill: Backfill) -> Iterator[Callable[[BackfillFiring], None]]:
    """Print a line for each run that ends and, on a terminal, a bar below them."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    total, ended, console = len(backfill.pending), count(1), Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    )
    task = bar.add_task("", total=total)

    def on_end(firing: BackfillFiring) -> None:
        run = f", run {firing.run_id}" if firing.run_id else ""
        console.out(
            f"[{next(ended)}/{total}] {backfill.job.format_time(firing.planned)}: {firing.outcome}{run}",
            highlight=False,
        )
        bar.advance(task)

    with bar:
        yield on_end


def _params(firing: BackfillFiring) -> str:
    return one_line(" ".join(f"{name}={value}" for name, value in firing.params.items()), 60)


def _tally(backfill: Backfill, words: Iterable[str]) -> str:
    tally = ", ".join(f"{number:,} {word}" for word, number in Counter(words).items())
    return f"{counted(len(backfill.firings), 'firing')} of {one_line(backfill.job.name)}: {tally}."
