"""What `logs` prints."""

import json
import sys
from collections.abc import Iterable

from chainflow.api.runs.logs import LogChunk
from chainflow.cli.render.text import echo, strip_control_codes


def print_as_text(pieces: Iterable[LogChunk], *, one_step: bool) -> None:
    """For one step the headings go to standard error, so that the log itself can be piped."""
    current, line_is_open = None, False
    for attempt, text in pieces:
        if (attempt.step_name, attempt.number) != current:
            current = attempt.step_name, attempt.number
            sys.stdout.write("\n" if line_is_open else "")
            echo(f"==> {attempt.step_name}, attempt {attempt.number} <==", err=one_step)
        sys.stdout.write(strip_control_codes(text) if sys.stdout.isatty() else text)
        sys.stdout.flush()
        line_is_open = bool(text) and not text.endswith("\n")
    if current is None:
        echo("There is no log: nothing was executed for it in this run.", err=True)


def print_as_json(pieces: Iterable[LogChunk]) -> None:
    """A list with an entry for each attempt, written as it is read."""
    current = None
    sys.stdout.write("[")
    for attempt, text in pieces:
        if (attempt.step_name, attempt.number) != current:
            opening = json.dumps({"step": attempt.step_name, "attempt": attempt.number, "text": ""})[:-2]
            sys.stdout.write(('"},' if current else "") + "\n  " + opening)
            current = attempt.step_name, attempt.number
        sys.stdout.write(json.dumps(text)[1:-1])
    sys.stdout.write('"}\n]\n' if current else "]\n")
