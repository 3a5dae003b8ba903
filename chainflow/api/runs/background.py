"""Act on runs for a caller that cannot stay to drive them, such as a web request.

A run that is started or resumed goes to the scheduler or, if there is none, to a process of its own.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.api.corrections.downstream import run_downstream
from chainflow.api.corrections.driving import finish_runs
from chainflow.api.corrections.report import InstanceReport
from chainflow.api.runs import control
from chainflow.api.runs.report import RunReport, read_report
from chainflow.api.runs.start import ExecutionOptions, adopt_run, resume_run, start_run
from chainflow.api.serialize import Inline
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.runtime.ownership import SCHEDULER, has_scheduler
from chainflow.executors.processes import python_running
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, ChainflowError, counted
from chainflow.protocols.states import RunState
from chainflow.workspace.folder import PROFILE_VARIABLE, Folder

START_SECONDS = 30
# Long enough for most steps to be gone by the time that the answer comes.
STOP_SECONDS = 3
_POLL_SECONDS = 0.05
_LOG = "background.log"
_RUN_VARIABLE, _CORRECTION_VARIABLE = "CHAINFLOW_TAKE_UP", "CHAINFLOW_TAKE_UP_ALL"


class ActionResult(NamedTuple):
    """Holds a run after an action, with a message that says what was done."""

    report: Inline[RunReport]
    message: str
    warnings: list[str]


class CorrectionResult(NamedTuple):
    """Holds the same for a start with `downstream`. There is no run if the instance needed none, and is purged."""

    report: Inline[RunReport | None]
    correction: list[InstanceReport]
    message: str
    warnings: list[str]


def start(context: Context, request: RunRequest) -> ActionResult:
    warnings: list[str] = []
    run = start_run(context, request, _detached(warnings)).run
    report, driver = _hand_over(context, run.id)
    origin = (
        f" restarts run {run.restart_of}"
        if run.restart_of
        else " is queued"
        if run.waits_for
        else " is started"
    )
    return ActionResult(report, f"Run {run.id}{origin}. {driver}".strip(), warnings)


def start_with_downstream(context: Context, request: RunRequest) -> CorrectionResult:
    warnings: list[str] = []
    report, correction = run_downstream(context, request, _detached(warnings))
    run_ids = [each.run_id or 0 for each in correction.with_runs]
    with context.read() as tx:
        is_scheduled = has_scheduler(tx, utc_now())
    message = f"Queued {counted(len(run_ids), 'run')}."
    if run_ids and is_scheduled:
        message += " They are handed to the scheduler."
    elif run_ids:
        process = _spawn(context.folder, _CORRECTION_VARIABLE, run_ids)
        message += f" No scheduler is running, so they got a process of their own ({process.pid})."
    return CorrectionResult(report, correction.instances, message, warnings)


def resume(context: Context, run_id: int, steps: Sequence[str], reason: str | None) -> ActionResult:
    warnings: list[str] = []
    root = resume_run(context, run_id, steps, reason, _detached(warnings)).report.run
    report, driver = _hand_over(context, root.id)
    return ActionResult(report, f"Run {root.id} is resumed. {driver}".strip(), warnings)


def stop(context: Context, run_id: int, steps: Sequence[str], reason: str | None) -> ActionResult:
    warnings: list[str] = []
    report = control.stop_run(
        context, run_id, steps, reason=reason, warn=warnings.append, wait_seconds=STOP_SECONDS
    )
    return ActionResult(report, f"Told {', '.join(steps) or f'run {run_id}'} to stop.", warnings)


def alter(
    context: Context,
    run_id: int,
    steps: Sequence[str],
    state: str | None,
    flags: Mapping[str, bool],
    *,
    redo: bool,
    waive: Sequence[str] = (),
    then_resume: bool,
    reason: str | None,
) -> ActionResult:
    if not (state or flags or waive):
        raise BadInput("say what to change: the state, or one of skip, pause and pause_before.")
    if (state or flags) and not steps:
        raise BadInput("name the steps to change, under 'steps'.")
    warnings: list[str] = []
    report = control.alter_run(
        context, run_id, steps, state, flags, redo=redo, waive=waive, reason=reason, warn=warnings.append
    )
    if waive:
        report, driver = _hand_over(context, run_id)
        return ActionResult(report, f"Waived {', '.join(waive)}. {driver}".strip(), warnings)
    message = f"Altered {', '.join(steps)}."
    if not then_resume or report.run.ended_at:
        return ActionResult(report, message, warnings)
    resumed = resume(context, run_id, [], reason)
    return ActionResult(resumed.report, f"{message} {resumed.message}", warnings + resumed.warnings)


def abandon(context: Context, run_id: int, reason: str | None) -> ActionResult:
    return ActionResult(
        control.abandon_run(context, run_id, reason), f"Abandoned the instance of run {run_id}.", []
    )


def _detached(warnings: list[str]) -> ExecutionOptions:
    return ExecutionOptions(warn=warnings.append, detach=True, will_hand_over=True)


def _hand_over(context: Context, run_id: int) -> tuple[RunReport, str]:
    """See that the run gets a driver, and return it with a sentence that says who that is."""
    folder = context.folder
    with context.open_store() as store:
        with store.read() as tx:
            report = read_report(tx, run_id, utc_now())
            is_scheduled = has_scheduler(tx, report.at)
        if report.run.waits_for:
            lack = "" if is_scheduled else " No scheduler is running to start it then."
            return report, f"It {report.run.reason}.{lack}"
        if report.driver and not report.dead and report.driver.role != SCHEDULER:
            return report, f"Process {report.driver.pid} on {report.driver.host} drives it."
        if is_scheduled:
            return report, "It is handed to the scheduler."
        if not _needs_a_driver(report):
            return report, ""
        process, give_up = _spawn(folder, _RUN_VARIABLE, [run_id]), time.monotonic() + START_SECONDS
        while _needs_a_driver(report) and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
            is_gone = process.poll() is not None
            with store.read() as tx:
                report = read_report(tx, run_id, utc_now())
            if is_gone:
                break
    if _needs_a_driver(report):
        why = report.run.reason or f"see {folder.label(folder.state / _LOG)}"
        return report, f"But no scheduler is running, and no process has taken it up: {why}"
    return report, f"No scheduler is running, so it got a process of its own ({process.pid})."


def main() -> None:
    """Drive the run, or the runs of a correction, that the environment names. This is what a spawned process does."""
    correction = [int(word) for word in os.environ.pop(_CORRECTION_VARIABLE, "").split()]
    run_id = correction[0] if correction else int(os.environ.pop(_RUN_VARIABLE))

    def warn(message: str) -> None:
        print(f"run {run_id}: {message}", file=sys.stderr)

    try:
        if correction:
            finish_runs(Context(Folder.at()), correction, warn)
        else:
            adopt_run(Context(Folder.at()), run_id, ExecutionOptions(warn=warn))
    except ChainflowError as error:
        warn(str(error))


def _needs_a_driver(report: RunReport) -> bool:
    return not report.run.ended_at and (
        report.dead or (report.run.state is RunState.QUEUED and not report.run.driver_id)
    )


def _spawn(folder: Folder, variable: str, run_ids: Sequence[int]) -> subprocess.Popen[bytes]:
    location = {
        "CHAINFLOW_WORKSPACE": str(folder.root),
        "CHAINFLOW_DB": folder.store_url or "",
        PROFILE_VARIABLE: folder.profile or "",
    }
    folder.state.mkdir(parents=True, exist_ok=True)
    # In a session of its own and with no share in the terminal, so that it notices nothing of the caller's end.
    with (folder.state / _LOG).open("ab") as log:
        process = subprocess.Popen(
            python_running(__name__),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | location | {variable: " ".join(map(str, run_ids))},
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process
