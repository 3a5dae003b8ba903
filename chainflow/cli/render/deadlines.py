"""Format deadlines and predictions for `show` and `status`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

import click

from chainflow.api.runs.outlook import DeadlineSummary, Outlook
from chainflow.cli.options import command_line
from chainflow.cli.render.text import heading, one_line, table, time_writer
from chainflow.deadlines import messages
from chainflow.deadlines.finish import Prediction
from chainflow.deadlines.status import NOT_PREDICTED, DeadlineState
from chainflow.protocols.formats import write_signed_duration

MOST_DEADLINES = 30
_IN_DANGER = (DeadlineState.MISSED, DeadlineState.MET_LATE, DeadlineState.LIKELY_LATE, DeadlineState.AT_RISK)
_COLOURS = {
    **dict.fromkeys((DeadlineState.MET, DeadlineState.ON_TIME), "green"),
    **dict.fromkeys((DeadlineState.MET_LATE, DeadlineState.AT_RISK), "yellow"),
    **dict.fromkeys((DeadlineState.MISSED, DeadlineState.LIKELY_LATE), "red"),
}


def outlook_lines(outlook: Outlook | None, write: Callable[[datetime], str]) -> Iterator[str]:
    """Yield a run's deadlines and prediction, in the layout of its other facts."""
    if outlook is None:
        return
    for deadline in outlook.deadlines[:MOST_DEADLINES]:
        of_step = f" for {one_line(deadline.step)}" if deadline.step else ""
        slack = "" if deadline.slack is None else f", slack {write_signed_duration(deadline.slack)}"
        by = f", must go on {text}" if (text := _go_on_by(deadline, write)) else ""
        state = click.style(deadline.state, fg=_COLOURS.get(deadline.state))
        yield f"  deadline {write(deadline.due)}{of_step}: {state}{slack}{by}"
    if prediction := outlook.prediction:
        yield f"  finish   {one_line(messages.format_finish(prediction, write), 500)}"
        if path := _path(prediction):
            yield f"  critical {one_line(path, 2000)}"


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
    header = (
        "RUN",
        "CHAIN",
        "JOB",
        "STEP",
        "DUE",
        "STANDING",
        "FINISH",
        "SLACK",
        "MUST GO ON",
        "CRITICAL PATH",
    )
    zones = {each.due.tzinfo for each in deadlines}
    write = time_writer(zones.pop() if len(zones) == 1 else None)
    rows = table(header, (_row(each, write) for each in deadlines), indent="  ")
    return [
        heading("Deadlines"),
        *rows,
        *more,
        *filter(None, (_explanation(each, write) for each in deadlines)),
    ]


def _row(deadline: DeadlineSummary, write: Callable[[datetime], str]) -> tuple[object, ...]:
    prediction = deadline.prediction
    finish = prediction and prediction.finish
    return (
        *(deadline.run or "none", deadline.chain, deadline.job, deadline.step),
        *(write(deadline.due), deadline.state),
        ("after " if deadline.why and prediction and prediction.caveat else "") + write(finish.likely)
        if finish
        else prediction and "unknown",
        None if deadline.slack is None else write_signed_duration(deadline.slack),
        _go_on_by(deadline, write),
        prediction and (f"({prediction.caveat})" if prediction is NOT_PREDICTED else _path(prediction)),
    )


def _explanation(deadline: DeadlineSummary, write: Callable[[datetime], str]) -> str | None:
    """Say why a row has no run, or no finish."""
    chain, why = one_line(deadline.chain), one_line(deadline.why, 400)
    if deadline.run is None:
        return f"  {chain}, planned for {write(deadline.planned)}, has no run{f': {why}' if why else ' yet'}"
    has_no_finish = deadline.prediction and not deadline.prediction.finish
    return (
        f"  Run {deadline.run} of {chain} has no finish: {why}"
        if why and has_no_finish and not deadline.step
        else None
    )


def _go_on_by(deadline: DeadlineSummary, write: Callable[[datetime], str]) -> str | None:
    holdup = deadline.prediction.holdup if deadline.prediction else None
    return (
        messages.format_go_on_by(holdup, write)
        if holdup and deadline.state is not DeadlineState.MISSED
        else None
    )


def _path(prediction: Prediction) -> str:
    return messages.format_path([*prediction.waits_for, *prediction.critical_path])
