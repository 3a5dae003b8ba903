"""Write the text of deadline alerts."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial

from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.finish import Holdup, Prediction
from chainflow.deadlines.prediction import SlowStep
from chainflow.deadlines.status import DeadlineState, DeadlineStatus
from chainflow.notify.notice import Notice, command_line
from chainflow.protocols.formats import MAX_DURATION, write_duration, zoned_time
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.protocols.text import shortened
from chainflow.store.queries.deadlines import DeadlineRecord, PendingAlert

_MAX_PATH = 8
_MAX_LINE = 1000
_STATES = {
    RunState.QUEUED: "has not begun",
    RunState.RUNNING: "is still running",
    RunState.CHAIN_STALLED: "has stalled",
    RunState.SUCCEEDED: "succeeded",
    RunState.FAILED: "failed",
    RunState.STOPPED: "was stopped",
}


def format_seconds(seconds: float) -> str:
    if seconds > MAX_DURATION.total_seconds():
        return "over ten years"
    return write_duration(timedelta(seconds=seconds))


def format_estimate(estimate: Estimate) -> str:
    return f"{format_seconds(estimate.likely)} ({format_seconds(estimate.low)} to {format_seconds(estimate.high)})"


def format_path(steps: list[str]) -> str:
    if len(steps) > _MAX_PATH:
        steps = [*steps[: _MAX_PATH - 2], f"({len(steps) - _MAX_PATH + 1:,} more)", steps[-1]]
    return " -> ".join(steps)


def format_finish(prediction: Prediction, write: Callable[[datetime], str]) -> str:
    if prediction.finish is None:
        return f"unknown: {prediction.caveat}"
    earliest, likely, latest = map(write, prediction.finish)
    return f"{likely} {prediction.caveat or f'(from {earliest} to {latest})'}"


def alert_notice(
    status: DeadlineStatus,
    alert: PendingAlert,
    run: RunRecord | None,
    is_dead: bool,
    fallback: str | None,
    waits_for: Sequence[str] = (),
    *,
    can_restart: bool = True,
    is_overtaken: bool = False,
) -> Notice:
    """Write the notice for a deadline's scheduled alert.

    `is_dead` means that the run has lost its driver, and `is_overtaken` that the time of a later alert has come too.
    """
    record, left = status.record, (status.record.due_at - status.now).total_seconds()
    state = "no run has started"
    if run:
        restart = f", a restart of run {run.restart_of}," if run.restart_of else ""
        state = f"run {run.id}{restart} {'has lost its process' if is_dead else _STATES[run.state]}"
    if status.met_at:
        late = format_seconds((status.met_at - record.due_at).total_seconds())
        title = f"{_subject(record)} missed its deadline by {late}"
    elif left <= 0:
        title = f"{_subject(record)} has missed its deadline: {state}"
    else:
        title = f"{_subject(record)} is not done, {format_seconds(left)} before its deadline: {state}"
    if is_overtaken:
        title = f"Overdue alert of {_written(record, datetime.fromisoformat(alert['at']))}: {title}"
    why = f": {run.reason}" if run and run.reason and run.state is not RunState.SUCCEEDED else "."
    opening = [alert["message"], shortened(state[0].upper() + state[1:] + why, _MAX_LINE)]
    opening += [*(shortened(f"- {line}", _MAX_LINE) for line in waits_for), fallback]
    body = [
        *filter(None, opening),
        "",
        *_details(status),
        "",
        *_next_steps(record, run, is_dead, can_restart),
    ]
    return Notice(title, "\n".join(body), alert["level"])


def warning_notice(status: DeadlineStatus) -> Notice:
    """Write the notice that a deadline is in danger: why, and by when that must be mended."""
    record, prediction = status.record, status.prediction
    assert prediction is not None
    subject, run = _subject(record), f" (run {record.run_id})" if record.run_id else ""
    if holdup := status.holdup:
        verb = "is likely to miss" if status.state is DeadlineState.LIKELY_LATE else "is at risk of missing"
        title = f"{subject} {verb} its deadline{run}: {prediction.caveat}"
        opening = [_mend_by(status, holdup)]
        hints = [f"To move it on: {command_line(*holdup.remedy)}"] if holdup.remedy else []
    else:
        late = format_seconds(-(status.slack or timedelta()).total_seconds())
        title, opening, hints = f"{subject} is likely to miss its deadline by {late}{run}", [], []
        if upstream := prediction.late_upstream:
            title += f": it waits for {upstream.name}"
            by = (
                f" It would have to finish by {_written(record, upstream.finish_by)}."
                if upstream.finish_by
                else ""
            )
            opening = [
                f"The cause: {upstream.name} is likely to finish at {_written(record, upstream.finish)}.{by}"
            ]
            hints = [f"To see the cause: {command_line('show', upstream.run_id)}"] if upstream.run_id else []
    hints += [f"To see the run: {command_line('show', record.run_id)}"] if record.run_id else []
    hints += [f"To see the plan: {command_line('plan')}"] if prediction.waits_for else []
    body = [*(shortened(line, _MAX_LINE) for line in opening), "", *_details(status), "", *hints]
    return Notice(title, "\n".join(body).strip(), "error")


def format_go_on_by(holdup: Holdup, write: Callable[[datetime], str]) -> str | None:
    if holdup.go_on_by is None:
        return None
    return f"by {write(holdup.go_on_by)}" if holdup.is_exact else f"some time before {write(holdup.go_on_by)}"


def _mend_by(status: DeadlineStatus, holdup: Holdup) -> str:
    cause = f"The cause: {status.prediction and status.prediction.caveat}."
    if (by := format_go_on_by(holdup, partial(_written, status.record))) is None or not holdup.go_on_by:
        return cause
    verb = "be mended" if holdup.needs_a_person else "go on"
    unknown = (
        ""
        if holdup.is_exact
        else " How long before is unknown, since some steps have no history and no `takes`."
    )
    return f"{cause} That {'must' if holdup.go_on_by > status.now else 'had to'} {verb} {by}.{unknown}"


def _written(record: DeadlineRecord, moment: datetime) -> str:
    return zoned_time(record.local(moment))


def slow_step_notice(slow: SlowStep, run: RunRecord) -> Notice:
    volume = f" at a volume of {slow.volume:,.0f}" if slow.volume else ""
    body = [
        f"Step {slow.step} has taken {format_seconds(slow.seconds)}."
        f" It usually takes {format_estimate(slow.expected)}{volume}.",
        "",
        f"To see the log: {command_line('logs', run.id, slow.step)}",
        f"To see the run: {command_line('show', run.id)}",
    ]
    return Notice(f"{run.chain_name}: step {slow.step} is slow (run {run.id})", "\n".join(body), "warning")


def _subject(record: DeadlineRecord) -> str:
    return f"Step {record.step_name} of {record.chain_name}" if record.step_name else record.chain_name


def _details(status: DeadlineStatus) -> Iterator[str]:
    record, prediction, write = status.record, status.prediction, partial(_written, status.record)
    facts = {
        "Deadline": write(record.due_at),
        "Finished": status.met_at and write(status.met_at),
        "Predicted finish": prediction and format_finish(prediction, write),
        "Must go on": status.holdup and format_go_on_by(status.holdup, write),
        "Critical path": prediction and format_path([*prediction.waits_for, *prediction.critical_path]),
        "Job": record.job_name,
        "Parameters": ", ".join(f"{name}={value}" for name, value in record.params.items()),
        "Planned": write(record.planned_at),
    }
    return (shortened(f"{name}: {fact}", _MAX_LINE) for name, fact in facts.items() if fact)


def _next_steps(
    record: DeadlineRecord, run: RunRecord | None, is_dead: bool, can_restart: bool = True
) -> Iterator[str]:
    if run is None:
        yield f"To see why: {command_line('view', 'job-log', '--where', f'job_name={record.job_name}')}"
        return
    yield f"To see the run: {command_line('show', run.id)}"
    if (is_dead or run.state in (RunState.FAILED, RunState.STOPPED)) and can_restart and not run.parent_id:
        yield f"To try again from there: {command_line('restart', run.id)}"
