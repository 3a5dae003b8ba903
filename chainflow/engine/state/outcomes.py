"""Record how an attempt in a process ended: with an outcome of its own, or cut off by a crash."""

from collections.abc import Container
from datetime import datetime

from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import LeaseExpired, Outcome
from chainflow.protocols.states import StepState, StepStatus

_BY_A_CRASH = "cut off by a crash"


def record_outcome(run: LiveRun, step: str, outcome: Outcome, now: datetime) -> None:
    if isinstance(outcome, LeaseExpired):
        recover_step(run, step, now, str(outcome.error))
    elif run.is_partitioned(step) and outcome.status.state is StepState.SUCCEEDED:
        run.split(step, outcome.output, now)
    else:
        run.end_attempt(step, outcome, now)


def recover(run: LiveRun, now: datetime, surviving: Container[str] = ()) -> None:
    """Settle the attempts that a dead driver left open, except those that still have a process."""
    for name in run.steps_in_processes():
        if name not in surviving:
            recover_step(run, name, now)


def recover_step(run: LiveRun, name: str, now: datetime, why: str = _BY_A_CRASH) -> None:
    """Schedule a step whose attempt was lost again if that is safe, or else leave it to the rules as STOPPED."""
    step = run.steps[name]
    # The attempt of a partitioned step only plans its parts.
    if (step.restart_on_recovery or run.is_partitioned(name)) and not step.stopping:
        run.close_attempt(name, Outcome(StepStatus.stopped(), why), now)
        run.schedule(name, StepState.RETRY_SCHEDULED)
    else:
        mark_interrupted(run, name, now, why)


def mark_interrupted(run: LiveRun, name: str, now: datetime, why: str = _BY_A_CRASH) -> None:
    step = run.mark_dirty(name)
    if not step.stopping:
        step.interrupted, step.note = True, why
    run.end_attempt(name, Outcome(StepStatus.stopped()), now)


def cancel_unstarted_attempt(run: LiveRun, name: str, now: datetime) -> None:
    """Erase an attempt that is known never to have begun, so that even a `once` step may still run."""
    attempt, step = run.attempts.pop(name), run.mark_dirty(name)
    if not run.changes.begun.pop((name, attempt.number), None):
        run.changes.erased.append(attempt)
    step.attempts -= 1
    step.started_at = step.started_at if step.attempts else None
    if step.stopping:
        run.finish_without_attempt(name, Outcome(StepStatus.stopped()), now)
    else:
        step.note = None
        run.schedule(name, StepState.SCHEDULED)
