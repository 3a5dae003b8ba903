"""Settle the attempts that a dead process left open."""

from collections.abc import Container
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.steps import WORKING
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.states import StepState, StepStatus
from chainflow.steps.task import Outcome
from chainflow.store import remote_attempts

CUT_OFF = "cut off by a crash"


def steps_in_processes(run: LiveRun) -> list[str]:
    """The steps whose attempts need a process. Waits and nested chains lose nothing in a crash."""
    return [name for name in run.attempts if run.definition(name).kind in WORKING and name not in run.parts]


def recover(run: LiveRun, now: datetime, surviving: Container[str] = ()) -> None:
    for name in steps_in_processes(run):
        if name not in surviving:
            recover_step(run, name, now)


def recover_step(run: LiveRun, name: str, now: datetime, why: str = CUT_OFF) -> None:
    step = run.steps[name]
    only_planned = run.definition(name).partition and not step.part_of
    if (step.restart_on_recovery or only_planned) and not step.stopping:
        run.close_attempt(name, Outcome(StepStatus.stopped(), why), now)
        run.schedule(name, StepState.RETRY_SCHEDULED)
    else:
        mark_interrupted(run, name, now, why)


def mark_interrupted(run: LiveRun, name: str, now: datetime, why: str = CUT_OFF) -> None:
    step = run.mark_dirty(name)
    if not step.stopping:
        step.interrupted, step.note = True, why
    run.end_attempt(name, Outcome(StepStatus.stopped()), now)


def cancel_unstarted_attempt(tx: Connection, run: LiveRun, name: str, now: datetime) -> None:
    """An attempt that is known never to have begun leaves no trace, so that even a `once` step may still run."""
    number, step = run.attempts.pop(name).number, run.mark_dirty(name)
    if not run.changes.begun.pop((name, number), None):
        remote_attempts.erase_attempt(tx, run.id, name, number)
    step.attempts -= 1
    step.started_at = step.started_at if step.attempts else None
    if step.stopping:
        run.finish_without_attempt(name, Outcome(StepStatus.stopped()), now)
    else:
        step.note = None
        run.schedule(name, StepState.SCHEDULED)
