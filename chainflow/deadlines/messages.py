"""Write the text of deadline alerts."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.prediction import Prediction, SlowStep
from chainflow.deadlines.status import DeadlineStatus
from chainflow.notify.notice import Notice, command_line, shortened
from chainflow.protocols.formats import MAX_DURATION, write_duration
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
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
) -> Notice:
    """Write the notice for a deadline's scheduled alert. `is_dead` means that the run has lost its driver."""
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


def predicted_miss_notice(status: DeadlineStatus, run: RunRecord) -> Notice:
    late = format_seconds(-(status.slack or timedelta()).total_seconds())
    title = f"{_subject(status.record)} is likely to miss its deadline by {late} (run {run.id})"
    return Notice(title, "\n".join([*_details(status), "", *_next_steps(status.record, run, False)]), "error")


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
    def write(moment: datetime) -> str:
        return f"{status.record.local(moment):%Y-%m-%d %H:%M:%S %Z}"

    record, prediction = status.record, status.prediction
    facts = {
        "Deadline": write(record.due_at),
        "Finished": status.met_at and write(status.met_at),
        "Predicted finish": prediction and format_finish(prediction, write),
        "Critical path": prediction and format_path(prediction.critical_path),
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
