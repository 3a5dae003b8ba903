"""Print the plan, the progress and the outcome of a backfill."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count

from chainflow.api.jobs.backfill import SKIP, Backfill, Slot
from chainflow.cli.render.text import echo, one_line, print_json, table
from chainflow.protocols.errors import counted

_DONE = ("SUCCEEDED", SKIP)


def print_plan(work: Backfill, output: str) -> None:
    if output == "json":
        _print_json(work)
        return
    rows = ((work.job.format_time(s.launch.planned), s.plan, _params(s), s.reason) for s in work.slots)
    echo(*table(("PLANNED", "PLAN", "PARAMS", "WHY"), rows), "", _tally(work, (s.plan for s in work.slots)))


def print_outcome(work: Backfill, output: str) -> None:
    if output == "json":
        _print_json(work)
        return
    echo(_tally(work, (str(slot.outcome) for slot in work.slots)))
    if left := [slot for slot in work.slots if slot.outcome not in _DONE]:
        rows = (
            (work.job.format_time(s.launch.planned), s.outcome, s.run_id, _params(s), s.reason) for s in left
        )
        echo("", *table(("PLANNED", "OUTCOME", "RUN", "PARAMS", "WHY"), rows))
        echo("", "The same command, without --again, goes on with these and skips the rest.")


@contextmanager
def progress(work: Backfill) -> Iterator[Callable[[Slot], None]]:
    """Print a line for each run that ends and, on a terminal, a bar below them."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    total, ended, console = len(work.to_do), count(1), Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    )
    task = bar.add_task("", total=total)

    def on_end(slot: Slot) -> None:
        run = f", run {slot.run_id}" if slot.run_id else ""
        console.out(
            f"[{next(ended)}/{total}] {work.job.format_time(slot.launch.planned)}: {slot.outcome}{run}",
            highlight=False,
        )
        bar.advance(task)

    with bar:
        yield on_end


def _params(slot: Slot) -> str:
    return one_line(" ".join(f"{name}={value}" for name, value in slot.params.items()), 60)


def _tally(work: Backfill, words: Iterable[str]) -> str:
    tally = ", ".join(f"{number:,} {word}" for word, number in Counter(words).items())
    return f"{counted(len(work.slots), 'firing')} of {one_line(work.job.name)}: {tally}."


def _print_json(work: Backfill) -> None:
    firings = [
        {"planned": slot.launch.planned, "params": slot.params, "plan": slot.plan}
        | {"outcome": slot.outcome, "run": slot.run_id, "reason": slot.reason}
        for slot in work.slots
    ]
    print_json({"job": work.job.name, "firings": firings})
