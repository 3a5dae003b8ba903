"""Record how an attempt ended: with an outcome of its own, with its nested run, or cut off by a crash."""

from collections.abc import Container
from datetime import datetime

from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import LeaseExpired, Outcome, timed_out
from chainflow.protocols.states import CANNOT_EXECUTE, STOPPED_CODE, RunState, StepState, StepStatus

_BY_A_CRASH = "cut off by a crash"


def cannot_execute(error: str) -> Outcome:
    return Outcome(StepStatus.failed(CANNOT_EXECUTE), error)


def record_outcome(run: LiveRun, step: str, outcome: Outcome, now: datetime) -> None:
    if isinstance(outcome, LeaseExpired):
        recover_step(run, step, now, str(outcome.error))
    elif run.is_partitioned(step) and outcome.status.state is StepState.SUCCEEDED:
        run.split(step, outcome.output, now)
    else:
        run.end_attempt(step, outcome, now)
    if outcome.note:
        run.add_note(step, outcome.note)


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


def close_run_tree(root: LiveRun, reason: str, now: datetime, *, failed: bool = False) -> list[LiveRun]:
    """End a run that has no process left to wait for, with those nested in it. Return them all."""
    tree = root.run_tree()
    ending = (RunState.FAILED, CANNOT_EXECUTE) if failed else (RunState.STOPPED, STOPPED_CODE)
    for run in reversed(tree):
        for name in list(run.attempts):
            if run.takes_process(name):
                mark_interrupted(run, name, now, "cut off with the run" if failed else _BY_A_CRASH)
            elif name not in run.parts:
                run.end_attempt(name, Outcome(StepStatus.stopped()), now)
        run.stop(reason, now)
        if failed:
            run.set_reason(reason)
        # Even if END had fired: that run never finished, and whoever closes it must be able to go on from it.
        run.record.pending_final_state, run.record.error_code = ending
        run.process_completions(now)
    return tree


def finish_parent_step(child: LiveRun, parent: LiveRun, now: datetime) -> None:
    """Give a `chain` step the result of its nested run, which has ended."""
    step = str(child.record.parent_step)
    del parent.children[step]
    parent.mark_dirty(step).interrupted = any(inner.interrupted for inner in child.steps.values())
    may_retry = child.record.state is RunState.SUCCEEDED or not any(
        s.unsafe_to_repeat and not s.kept_from for s in child.steps.values()
    )
    parent.end_attempt(step, _nested_outcome(child, parent, step, now)._replace(may_retry=may_retry), now)


def _nested_outcome(child: LiveRun, parent: LiveRun, step: str, now: datetime) -> Outcome:
    record = child.record
    if record.state is RunState.SUCCEEDED:
        outputs = {
            name: s.output for name, s in child.steps.items() if s.output is not None and not s.part_of
        }
        return Outcome(StepStatus.succeeded(record.exit_status), output=outputs)
    if record.state is RunState.FAILED:
        failed = next((s for s in child.culprits() if s.state is StepState.FAILED), None)
        error = f"{failed.name} failed: {failed.error}" if failed else record.reason
        return Outcome(StepStatus.failed(record.error_code or 1), error)
    if parent.is_overdue(step, now) and not parent.steps[step].stopping:
        return timed_out(parent.definition(step).timeout)
    return Outcome(StepStatus.stopped())
