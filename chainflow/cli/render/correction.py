"""Print the plan, the progress and the outcome of a correction."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from chainflow.api.corrections.report import REFUSED, SKIP, Correction, InstanceReport
from chainflow.cli.options import ExitCode, command_line
from chainflow.cli.render.backfill import progress_lines
from chainflow.cli.render.text import echo, heading, one_line, print_output, table
from chainflow.protocols.errors import counted

MOST_ROWS = 60
MOST_REMEDIES = 6
_EXITS = {"CHAIN_STALLED": ExitCode.STALLED, "QUEUED": ExitCode.REFUSED, REFUSED: ExitCode.REFUSED}


def plan_lines(correction: Correction) -> list[str]:
    rows = (
        (each.name, each.plan, each.run_id if each.has_run else None, each.reason)
        for each in correction.instances
    )
    tally = _tally(each.plan for each in correction.instances)
    return [*table(("INSTANCE", "PLAN", "RUN", "WHY"), rows), "", tally, *_commands(_remedies(correction))]


def downstream_lines(correction: Correction) -> list[str]:
    return [heading("With --downstream, in this order:"), *plan_lines(correction)]


def print_outcome(result: object, correction: Correction, output: str, *, is_detached: bool) -> ExitCode:
    """Print what has come of the instances, and return the command's exit code."""
    every, undone = correction.instances, [each for each in correction.instances if not each.is_done]
    shown = [each for each in every if each.outcome != SKIP or each.stale]
    if len(shown) > MOST_ROWS:  # The causes first, since most of the rest only wait for those.
        shown = sorted(
            (each for each in shown if each.stale or not each.is_done), key=lambda e: e.outcome == "QUEUED"
        )
    rows = [(each.name, each.outcome, each.run_id, each.reason) for each in shown[:MOST_ROWS]]
    lines = table(("INSTANCE", "OUTCOME", "RUN", "WHY"), rows) if rows else []
    lines += [f"and {len(shown) - MOST_ROWS:,} more, which --format json lists"] if shown[MOST_ROWS:] else []
    lines += (
        ["", _tally(str(each.outcome) for each in every)]
        if lines
        else [_tally(str(e.outcome) for e in every)]
    )
    print_output(output, result, *lines)
    commands = _remedies(correction)
    if failed := next((each for each in undone if each.outcome in ("FAILED", "CHAIN_STALLED")), None):
        commands.append((f"See what happened to {failed.name}", ("show", str(failed.run_id))))
    if undone:
        why = "To follow it here, or to go on after a failure" if is_detached else "To go on with the rest"
        commands.append((why, correction.finish_command))
    if commands:
        echo(*_commands(commands), err=output == "json")
    wrong = [each for each in undone if not is_detached or each.outcome == REFUSED]
    return min((_EXITS.get(str(each.outcome), ExitCode.FAILED) for each in wrong), default=ExitCode.OK)


@contextmanager
def progress(correction: Correction) -> Iterator[Callable[[InstanceReport], None]]:
    """Say at once how to go on, since a process that is killed cannot. Then print a line for each run that ends."""
    if total := len(correction.with_runs):
        finish = command_line(*correction.finish_command)
        echo(f"Queued {counted(total, 'run')}. If this is cut short: {finish}", err=True)
    with progress_lines(total) as print_line:
        yield lambda report: print_line(f"{one_line(report.name)}: {report.outcome}, run {report.run_id}")


def _remedies(correction: Correction) -> list[tuple[str, tuple[str, ...]]]:
    first_of_each = {
        words: why for each in reversed(correction.instances) for why, words in reversed(each.remedies)
    }
    return [(why, words) for words, why in reversed(first_of_each.items())][:MOST_REMEDIES]


def _commands(commands: list[tuple[str, tuple[str, ...]]]) -> list[str]:
    return ["", *(f"{one_line(why)}: {command_line(*words)}" for why, words in commands)] if commands else []


def _tally(words: Iterable[str]) -> str:
    counts = Counter(words)
    tally = ", ".join(f"{number:,} {word}" for word, number in counts.items())
    return f"{counted(counts.total(), 'instance')}: {tally}." if counts else "Nothing in this span is stale."
