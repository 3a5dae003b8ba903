"""Format deadlines and predictions for `show` and `status`."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import click

from chainflow.cli.render.text import heading, local_time, one_line, table
from chainflow.deadlines import messages
from chainflow.deadlines.status import DeadlineReport, DeadlineState, DeadlineStatus
from chainflow.protocols.formats import write_duration

MOST_DEADLINES = 30
_COLOURS = {
    **dict.fromkeys((DeadlineState.MET, DeadlineState.ON_TIME), "green"),
    **dict.fromkeys((DeadlineState.MET_LATE, DeadlineState.AT_RISK), "yellow"),
    **dict.fromkeys((DeadlineState.MISSED, DeadlineState.LIKELY_LATE), "red"),
}


def outlook_lines(outlook: DeadlineReport | None) -> Iterator[str]:
    """Yield a run's deadlines and prediction, in the layout of its other facts."""
    if outlook is None:
        return
    for due in outlook.deadlines[:MOST_DEADLINES]:
        of_step = f" for {one_line(due.record.step_name)}" if due.record.step_name else ""
        slack = "" if due.slack is None else f", slack {_signed(due.slack)}"
        standing = click.style(due.state, fg=_COLOURS.get(due.state))
        yield f"  deadline {local_time(due.record.due_at)}{of_step}: {standing}{slack}"
    if prediction := outlook.prediction:
        yield f"  finish   {one_line(messages.format_finish(prediction, local_time), 500)}"
        if prediction.critical_path:
            yield f"  critical {one_line(messages.format_path(prediction.critical_path), 2000)}"


def deadlines_section(dues: Sequence[DeadlineStatus]) -> list[str]:
    if not dues:
        return []
    header = ("RUN", "CHAIN", "JOB", "STEP", "DUE", "STANDING", "FINISH", "SLACK", "CRITICAL PATH")
    more = [f"  and {len(dues) - MOST_DEADLINES:,} more"] if len(dues) > MOST_DEADLINES else []
    return [heading("Deadlines"), *table(header, map(_row, dues[:MOST_DEADLINES]), indent="  "), *more]


def _row(due: DeadlineStatus) -> tuple[object, ...]:
    watch, prediction = due.record, due.prediction
    finish = prediction and prediction.finish
    return (
        *(watch.run_id or "none", watch.chain_name, watch.job_name, watch.step_name),
        *(local_time(watch.due_at), due.state),
        finish and ("after " if prediction and prediction.caveat else "") + local_time(finish.likely),
        None if due.slack is None else _signed(due.slack),
        prediction and (messages.format_path(prediction.critical_path) or f"({prediction.caveat})"),
    )


def _signed(span: timedelta) -> str:
    return ("-" if span < timedelta() else "") + write_duration(abs(span))
