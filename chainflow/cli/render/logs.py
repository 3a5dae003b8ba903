"""Print logs as they are read."""

import json
import sys
from collections.abc import Iterable

from chainflow.api.runs.logs import LogChunk
from chainflow.cli.render.text import echo, strip_control_codes


def print_as_text(chunks: Iterable[LogChunk], *, one_step: bool) -> None:
    """Print each log under a heading. For one step the headings go to standard error, so the log can be piped."""
    current, line_is_open = None, False
    for attempt, text in chunks:
        if (attempt.step_name, attempt.number) != current:
            current = attempt.step_name, attempt.number
            sys.stdout.write("\n" if line_is_open else "")
            echo(f"==> {attempt.step_name}, attempt {attempt.number} <==", err=one_step)
        sys.stdout.write(strip_control_codes(text) if sys.stdout.isatty() else text)
        sys.stdout.flush()
        line_is_open = bool(text) and not text.endswith("\n")
    if current is None:
        echo("There is no log: nothing was executed for it in this run.", err=True)


def print_as_json(chunks: Iterable[LogChunk]) -> None:
    """Print a JSON list with an entry for each attempt, writing it as the logs are read."""
    current = None
    sys.stdout.write("[")
    for attempt, text in chunks:
        if (attempt.step_name, attempt.number) != current:
            entry_start = json.dumps({"step": attempt.step_name, "attempt": attempt.number, "text": ""})[:-2]
            sys.stdout.write(('"},' if current else "") + "\n  " + entry_start)
            current = attempt.step_name, attempt.number
        sys.stdout.write(json.dumps(text)[1:-1])
    sys.stdout.write('"}\n]\n' if current else "]\n")
