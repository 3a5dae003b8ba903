"""`chain` steps. The nested run is a run like any other, with the same driver as its parent."""

from collections.abc import Callable, Iterable
from datetime import datetime

from sqlalchemy import Connection

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.task_builder import revealed_values
from chainflow.engine.launch.open import ParentRef, RunRequest, open_run, prepare
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.records import RestartOverrides, RunRecord
from chainflow.protocols.states import RunState, StepState, StepStatus


class NestedChainHandler:
    def __init__(self, adopt: Callable[[RunRecord, Tick, Chain], LiveRun | None]) -> None:
        self._adopt = adopt

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        request = _launch(run, step)
        record = open_run(tick.tx, prepare(tick.tx, request, tick.now), tick.now)
        run.begin_attempt(step, tick.now, limit=run.definition(step).timeout)
        # What the operator said was for this start, not for its retries.
        run.mark_dirty(step).nested_overrides, run.mark_dirty(step).note = None, f"run {record.id}"
        if child := self._adopt(record, tick, request.chain):
            run.attach_child(step, child)

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        if (child := run.children.get(step)) and tick.lock_for_update(child):
            why = "was stopped" if run.steps[step].stopping else "timed out"
            child.stop(f"its step {step} in run {run.id} {why}", tick.now)

    def forget(self, run: LiveRun) -> None:
        pass

    def look(self, tx: Connection, now: datetime) -> Iterable[TickAction]:
        return ()


def update_parent_step(child: LiveRun, tick: Tick) -> None:
    """The parent's step follows the nested run: into a stall, out of it, and to its end."""
    parent, step = child.parent, str(child.record.parent_step)
    state = StepState.STALLED if child.record.state is RunState.CHAIN_STALLED else StepState.RUNNING
    if parent is None or (state is parent.steps[step].state and not child.record.ended_at):
        return
    if not tick.lock_for_update(parent):
        return
    parent.set_state(step, state)
    if child.record.ended_at:
        finish_parent_step(child, parent, tick.now)
    if parent.record.state is RunState.CHAIN_STALLED or state is StepState.STALLED:
        parent.request_evaluation()


def finish_parent_step(child: LiveRun, parent: LiveRun, now: datetime) -> None:
    step = str(child.record.parent_step)
    del parent.children[step]
    parent.mark_dirty(step).interrupted = any(inner.interrupted for inner in child.steps.values())
    may_retry = child.record.state is RunState.SUCCEEDED or not any(
        s.unsafe_to_repeat and not s.kept_from for s in child.steps.values()
    )
    parent.end_attempt(step, _outcome(child, parent, step, now)._replace(may_retry=may_retry), now)


def _launch(run: LiveRun, step: str) -> RunRequest:
    chain, record, values = run.chain.children[step], run.record, revealed_values(run)
    given = {name: templates.render(text, values) for name, text in run.definition(step).params.items()}
    return RunRequest(
        chain=chain,
        given={name: values[name] for name in record.params if name in chain.spec.params} | given,
        revealer=run.revealer,
        planned=record.planned,
        user=record.user_name,
        job=record.job_name,
        parent=ParentRef(record, step, str(run.steps[step].epoch), run.chain, _path(run, step)),
        overrides=run.steps[step].nested_overrides or RestartOverrides(),
        options=record.options._replace(start_at=()),
    )


def _path(run: LiveRun, step: str) -> str:
    return (_path(run.parent, str(run.record.parent_step)) if run.parent else "") + f"{step}."


def _outcome(child: LiveRun, parent: LiveRun, step: str, now: datetime) -> Outcome:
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
