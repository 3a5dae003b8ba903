"""Format deadlines and predictions for `show` and `status`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

import click

from chainflow.api.runs.outlook import DeadlineSummary, Outlook
from chainflow.cli.options import command_line
from chainflow.cli.render.text import heading, local_time, one_line, table
from chainflow.deadlines import messages
from chainflow.deadlines.status import DeadlineState
from chainflow.protocols.formats import write_duration

MOST_DEADLINES = 30
_IN_DANGER = (DeadlineState.MISSED, DeadlineState.MET_LATE, DeadlineState.LIKELY_LATE, DeadlineState.AT_RISK)
_COLOURS = {
    **dict.fromkeys((DeadlineState.MET, DeadlineState.ON_TIME), "green"),
    **dict.fromkeys((DeadlineState.MET_LATE, DeadlineState.AT_RISK), "yellow"),
    **dict.fromkeys((DeadlineState.MISSED, DeadlineState.LIKELY_LATE), "red"),
}


def outlook_lines(outlook: Outlook | None) -> Iterator[str]:
    """Yield a run's deadlines and prediction, in the layout of its other facts."""
    if outlook is None:
        return
    for deadline in outlook.deadlines[:MOST_DEADLINES]:
        of_step = f" for {one_line(deadline.step)}" if deadline.step else ""
        slack = "" if deadline.slack is None else f", slack {_signed(deadline.slack)}"
        state = click.style(deadline.state, fg=_COLOURS.get(deadline.state))
        yield f"  deadline {local_time(deadline.due)}{of_step}: {state}{slack}"
    if prediction := outlook.prediction:
        yield f"  finish   {one_line(messages.format_finish(prediction, local_time), 500)}"
        if prediction.critical_path:
            yield f"  critical {one_line(messages.format_path(prediction.critical_path), 2000)}"


def deadlines_section(deadlines: Sequence[DeadlineSummary], most: int | None) -> list[str]:
    """Format so many of the deadlines, or all. If some must be left out, those in danger come first."""
    if not deadlines:
        return []
    more = []
    if most is not None and len(deadlines) > most:
        ranked = sorted(deadlines, key=lambda each: each.state not in _IN_DANGER)
        deadlines, rest = ranked[:most], Counter(each.state for each in ranked[most:])
        states = ", ".join(f"{number:,} {state}" for state, number in rest.items())
        more = [f"  and {rest.total():,} more ({states}): {command_line('status', '--all')}"]
    header = ("RUN", "CHAIN", "JOB", "STEP", "DUE", "STANDING", "FINISH", "SLACK", "CRITICAL PATH")
    return [heading("Deadlines"), *table(header, map(_row, deadlines), indent="  "), *more]


def _row(deadline: DeadlineSummary) -> tuple[object, ...]:
    prediction = deadline.prediction
    finish = prediction and prediction.finish
    return (
        *(deadline.run or "none", deadline.chain, deadline.job, deadline.step),
        *(local_time(deadline.due), deadline.state),
        finish and ("after " if prediction and prediction.caveat else "") + local_time(finish.likely),
        None if deadline.slack is None else _signed(deadline.slack),
        prediction and (messages.format_path(prediction.critical_path) or f"({prediction.caveat})"),
    )


def _signed(span: timedelta) -> str:
    return ("-" if span < timedelta() else "") + write_duration(abs(span))
