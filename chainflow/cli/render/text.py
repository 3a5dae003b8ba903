"""Print text, tables and JSON for every command. Colour is dropped in a pipe, and never says anything alone."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import click

from chainflow.api.serialize import to_json
from chainflow.api.text import elapsed as elapsed
from chainflow.api.text import local_time as local_time
from chainflow.api.text import one_line as one_line
from chainflow.api.text import step_note
from chainflow.api.text import strip_control_codes as strip_control_codes
from chainflow.api.text import time_writer as time_writer
from chainflow.api.unmet_rules import UnmetRuleReport
from chainflow.cli.options import with_profile
from chainflow.protocols.records import StepRecord
from chainflow.protocols.states import StepState

MOST_RULES = 20
MOST_PARTS = 5
STEP_COLUMNS = ("STEP", "STATE", "CODE", "EXIT STATUS", "TOOK", "NOTE")
COLOURS = {
    **dict.fromkeys(("SUCCEEDED", "proved"), "green"),
    **dict.fromkeys(
        ("FAILED", "DEAD", "BROKEN", "BLOCKED", "error", "stalls", "invalid", "undecided"), "red"
    ),
    **dict.fromkeys(("STOPPED", "CHAIN_STALLED", "STALLED", "PAUSED", "RETRY SCHEDULED"), "yellow"),
    **dict.fromkeys(("warning", "stalls_if_stopped"), "yellow"),
    **dict.fromkeys(("RUNNING", "note"), "cyan"),
}
_WIDEST_ALIGNED = 60


def echo(*lines: str, err: bool = False, verbatim: bool = False) -> None:
    """Print the lines. `verbatim` is for those that hold a user's text, in which no command is a hint of ours."""
    text = "\n".join(lines)
    click.echo(
        text if verbatim else with_profile(text), err=err, color=False if os.environ.get("NO_COLOR") else None
    )


def warn(message: str | None) -> None:
    if message:
        echo(f"{coloured('warning')}: {strip_control_codes(message)}", err=True)


def print_json(result: object, *, indent: bool = True) -> None:
    click.echo(
        json.dumps(to_json(result), indent=2 if indent else None, default=lambda moment: moment.isoformat())
    )


def print_output(output: str, result: object, *lines: str) -> None:
    """Print the result as JSON if that is the format asked for, and else the lines."""
    if output == "json":
        print_json(result)
    else:
        echo(*lines)


def coloured(word: str) -> str:
    return click.style(word, fg=COLOURS[word]) if word in COLOURS else word


def heading(title: str) -> str:
    return "\n" + click.style(title, bold=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, indent: str = "") -> list[str]:
    """Align rows in columns, leaving out an empty column. Lines are never folded, so that grep finds whole rows."""
    from rich.cells import cell_len

    cells = [[one_line("" if value is None else str(value), 500) for value in row] for row in rows]
    kept = [index for index in range(len(header)) if not cells or any(row[index] for row in cells)]
    widths = {i: min(_WIDEST_ALIGNED, max(cell_len(row[i]) for row in [header, *cells])) for i in kept}

    def line(row: Sequence[str]) -> str:
        return (
            indent + "  ".join(coloured(row[i]) + " " * (widths[i] - cell_len(row[i])) for i in kept).rstrip()
        )

    return [click.style(line(header), dim=True), *map(line, cells)]


def unmet_rule_lines(rules: Sequence[UnmetRuleReport]) -> Iterator[str]:
    """Yield each rule that has not fired, with what it still needs."""
    for rule in rules[:MOST_RULES]:
        yield f"  line {rule.line}: {one_line(rule.rule)}"
        for part in rule.parts[:MOST_PARTS]:
            yield f"    needs {one_line(part.wanted)}" + (
                f", but {one_line(part.actual)}" if part.actual else ""
            )
        if len(rule.parts) > MOST_PARTS:
            yield f"    and {len(rule.parts) - MOST_PARTS:,} more"
    if len(rules) > MOST_RULES:
        yield f"  and {len(rules) - MOST_RULES:,} more, which --format json lists"


def step_row(step: StepRecord, now: datetime) -> tuple[str, ...]:
    code = str(step.error_code) if step.error_code else ""
    took = "" if step.state is StepState.NOT_STARTED else elapsed(step.started_at, step.ended_at or now)
    return step.name, step.state.value, code, step.exit_status or "", took, step_note(step, now)
