"""See to it that a run which was detached is driven, whether or not there is a scheduler."""

import os
import subprocess
import sys
import threading
import time

from chainflow.api.context import open_store
from chainflow.api.runs.report import RunReport, read_report
from chainflow.api.runs.start import ExecutionOptions, adopt_run
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.executors.processes import python_running
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import ChainflowError
from chainflow.protocols.states import RunState
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

START_SECONDS = 30
_POLL_SECONDS = 0.05
_LOG = "background.log"
_RUN_VARIABLE = "CHAINFLOW_TAKE_UP"


def hand_over(folder: Folder, run_id: int) -> tuple[RunReport, str]:
    """The run, and a sentence that says who has it. A process that this starts outlives the caller."""
    with open_store(folder) as store:
        with store.read() as tx:
            report = read_report(tx, run_id, utc_now())
            is_scheduled = has_scheduler(tx, report.at)
        if report.driver and not report.dead and report.driver.role != "scheduler":
            return report, f"Process {report.driver.pid} on {report.driver.host} drives it."
        if is_scheduled:
            return report, "It is handed to the scheduler."
        if not _needs_a_driver(report):
            return report, ""
        process, give_up = _spawn(folder, run_id), time.monotonic() + START_SECONDS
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
    """What the spawned process runs."""
    run_id = int(os.environ.pop(_RUN_VARIABLE))

    def warn(message: str) -> None:
        print(f"run {run_id}: {message}", file=sys.stderr)

    try:
        adopt_run(Workspace(Folder.at()), run_id, ExecutionOptions(warn=warn))
    except ChainflowError as error:
        warn(str(error))


def _needs_a_driver(report: RunReport) -> bool:
    return not report.run.ended_at and (
        report.dead or (report.run.state is RunState.QUEUED and not report.run.driver_id)
    )


def _spawn(folder: Folder, run_id: int) -> subprocess.Popen[bytes]:
    location = {"CHAINFLOW_WORKSPACE": str(folder.root), "CHAINFLOW_DB": folder.store_url or ""}
    folder.state.mkdir(exist_ok=True)
    # In a session of its own and with no share in the terminal, so that it notices nothing of the caller's end.
    with (folder.state / _LOG).open("ab") as log:
        process = subprocess.Popen(
            python_running(__name__),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | location | {_RUN_VARIABLE: str(run_id)},
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process
