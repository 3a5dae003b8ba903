"""Show a run as it happens, on standard error: as a live table on a terminal, and as plain lines elsewhere."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING

from chainflow.api.runs.progress import ProgressListener, RunUpdate
from chainflow.api.text import step_note
from chainflow.cli.render.text import COLOURS, STEP_COLUMNS, elapsed, local_time, one_line, step_row
from chainflow.protocols.environment import utc_now
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import COMPLETED, StepState

if TYPE_CHECKING:
    from rich.console import RenderableType

_PROGRESS_LINE = timedelta(seconds=10)
# Where not every step fits on the screen, these are shown first.
_URGENCY = (
    *(StepState.RUNNING, StepState.STALLED, StepState.PAUSED, StepState.FAILED, StepState.RETRY_SCHEDULED),
    *(StepState.STOPPED, StepState.SCHEDULED, StepState.NOT_STARTED, StepState.SUCCEEDED),
)


@contextmanager
def progress_listener() -> Iterator[ProgressListener]:
    """Yield a listener that shows the progress of a run until the block ends."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield _LinePrinter()
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    table_view = _LiveTable(lambda: console.height)
    live = Live(table_view, console=console, transient=True, refresh_per_second=5, redirect_stdout=False)

    def watch(update: RunUpdate) -> None:
        if table_view.update is None:
            table_view.update = update
            live.start(refresh=True)

    try:
        yield watch
    finally:
        with suppress(OSError):  # The terminal may have been closed.
            live.stop()


class _LinePrinter:
    """Prints a line when a step changes state, and now and then one for its progress."""

    def __init__(self) -> None:
        self._last_printed: dict[tuple[int, str], tuple[StepState, int, datetime]] = {}

    def __call__(self, update: RunUpdate) -> None:
        now, record, lines = utc_now(), update.run, []
        if update.has_started and not record.parent_id:
            restart = f", as a restart of run {record.restart_of}" if record.restart_of else ""
            lines.append(f"run {record.id} of {record.chain_name} started{restart}")
        lines += update.fact_errors
        for step in sorted(update.changed_steps, key=_print_order):
            if self._should_print(step, now):
                lines.append(update.path + _describe(step, now))
        stamp = _stamp(int(now.timestamp()))
        # A reader that has gone, as after `| head`, is no reason to break off a run.
        with suppress(OSError):
            # There is no colour to drop, and `echo` would take as long as all the rest.
            sys.stderr.write("".join([f"{stamp} {one_line(line, 500)}\n" for line in lines]))
            sys.stderr.flush()

    def _should_print(self, step: StepRecord, now: datetime) -> bool:
        state, attempts, at = self._last_printed.get(
            (step.run_id, step.name), (StepState.NOT_STARTED, 0, now)
        )
        if should_print := (state, attempts) != (step.state, step.attempts) or now - at >= _PROGRESS_LINE:
            self._last_printed[step.run_id, step.name] = step.state, step.attempts, now
        return should_print


def _describe(step: StepRecord, now: datetime) -> str:
    details = [f"code {step.error_code}"] if step.error_code else []
    if step.exit_status and step.exit_status not in ("COMPLETED", step.state):
        details.append(step.exit_status)
    if step.started_at and step.ended_at and step.state is not StepState.NOT_STARTED:
        details.append(elapsed(step.started_at, step.ended_at))
    if note := step_note(step, now):
        details.append(note)
    return f"{step.name} {step.state} ({', '.join(details)})" if details else f"{step.name} {step.state}"


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return local_time(datetime.fromtimestamp(second, UTC))


def _print_order(step: StepRecord) -> tuple[bool, int]:
    """Sort completions first, since they caused the starts, and parts before their whole."""
    return step.state not in COMPLETED, step.sequence or 0


class _LiveTable:
    """Draws the steps of a run anew at each refresh of the terminal."""

    def __init__(self, height: Callable[[], int]) -> None:
        self.update: RunUpdate | None = None
        self._height = height

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        assert self.update is not None
        now, record, every = utc_now(), self.update.outermost_run, self.update.all_steps()
        urgent = sorted(range(len(every)), key=lambda index: _URGENCY.index(every[index][1].state))
        shown = (every[index] for index in sorted(urgent[: max(3, self._height() - 4)]))
        rows = [(path + step.name, *step_row(step, now)[1:]) for path, step in shown]
        kept = [index for index in range(len(STEP_COLUMNS)) if any(row[index] for row in rows)]
        table = Table(*(STEP_COLUMNS[index] for index in kept), box=None, header_style="dim", pad_edge=False)
        for row in rows:
            cells = (
                Text(row[i][:70], COLOURS.get(row[i], ""), no_wrap=True, overflow="ellipsis") for i in kept
            )
            table.add_row(*cells)
        tally = Counter(step.state for path, step in every if not path and not step.part_of)
        counts = ", ".join(
            f"{tally[state]:,} {state.lower().replace('_', ' ')}" for state in _URGENCY if tally[state]
        )
        title = f"run {record.id} of {record.chain_name}, {elapsed(record.started_at, now)}: {counts}"
        closing = " (ending; Ctrl-C again kills the steps)" if record.pending_final_state == "STOPPED" else ""
        return Group(Text(title + closing, "bold"), table)
