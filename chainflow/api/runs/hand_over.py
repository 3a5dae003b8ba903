"""Give queued runs a driver: the scheduler or, if there is none, a process of their own."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from chainflow.api.context import Context
from chainflow.api.corrections.driving import finish_runs
from chainflow.api.runs.report import RunReport, read_report
from chainflow.api.runs.start import ExecutionOptions, adopt_run
from chainflow.engine.launch import serial
from chainflow.engine.runtime.ownership import SCHEDULER, has_scheduler
from chainflow.executors.processes import python_running
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.states import RunState
from chainflow.store.queries import definitions
from chainflow.workspace.folder import PROFILE_VARIABLE, Folder

START_SECONDS = 30
_POLL_SECONDS = 0.05
_LOG = "background.log"
_RUN_VARIABLE, _CORRECTION_VARIABLE = "CHAINFLOW_TAKE_UP", "CHAINFLOW_TAKE_UP_ALL"


def detached(warnings: list[str]) -> ExecutionOptions:
    """Return the options of a caller that will hand its runs over, and collects their warnings."""
    return ExecutionOptions(warn=warnings.append, detach=True, will_hand_over=True)


def hand_over(context: Context, run_id: int) -> tuple[RunReport, str]:
    """See that the run gets a driver, and return it with a sentence that says who that is."""
    folder = context.folder
    with context.open_store() as store:
        with store.read() as tx:
            report = read_report(tx, context, run_id, utc_now())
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
                report = read_report(tx, context, run_id, utc_now())
            if is_gone:
                break
    if _needs_a_driver(report):
        why = _why_held_back(context, report) or f"see {folder.label(folder.state / _LOG)}"
        return report, f"But no scheduler is running, and no process has taken it up: {why}"
    return report, f"No scheduler is running, so it got a process of its own ({process.pid})."


def hand_over_all(context: Context, run_ids: Sequence[int]) -> str:
    """See that the runs of a correction get a driver, and return a sentence that says who that is."""
    if not run_ids:
        return ""
    with context.read() as tx:
        if has_scheduler(tx, utc_now()):
            return "They are handed to the scheduler."
    process = _spawn(context.folder, _CORRECTION_VARIABLE, run_ids)
    return f"No scheduler is running, so they got a process of their own ({process.pid})."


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


def _why_held_back(context: Context, report: RunReport) -> str | None:
    """Return why a run has not begun. The reason that its driver has stored is worded for a terminal."""
    with context.read() as tx:
        is_serial = definitions.pinned(tx, report.run.digest).spec.serial and not report.run.started_at
        block = serial.find_block(tx, report.run, utc_now()) if is_serial else None
    return block.reason if block else report.run.reason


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
