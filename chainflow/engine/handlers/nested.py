"""`chain` steps. The nested run is a run like any other, with the same driver as its parent."""

from collections.abc import Callable, Iterable
from datetime import datetime

from sqlalchemy import Connection

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.task_builder import revealed_values
from chainflow.engine.launch.open import Launch, Nesting, open_run, prepare
from chainflow.engine.restart.overrides import Steering
from chainflow.engine.runtime.tick import Errand, Turn
from chainflow.engine.state.committed_work import unsafe_to_repeat
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState, StepState, StepStatus
from chainflow.steps.task import Outcome, timed_out


class Nested:
    def __init__(self, adopt: Callable[[RunRecord, Turn, Chain], LiveRun | None]) -> None:
        self._adopt = adopt

    def begin(self, run: LiveRun, step: str, turn: Turn) -> None:
        launch = _launch(run, step)
        record = open_run(turn.tx, prepare(turn.tx, launch, turn.now), turn.now)
        run.begin_attempt(step, turn.now, limit=run.definition(step).timeout)
        # What the operator said was for this start, not for its retries.
        run.edit(step).context, run.edit(step).note = None, f"run {record.id}"
        if child := self._adopt(record, turn, launch.chain):
            run.children[step], child.parent = child, run

    def interrupt(self, run: LiveRun, step: str, turn: Turn) -> None:
        if (child := run.children.get(step)) and turn.may_change(child):
            why = "was stopped" if run.steps[step].stopping else "timed out"
            child.stop(f"its step {step} in run {run.id} {why}", turn.now)

    def forget(self, run: LiveRun) -> None:
        pass

    def look(self, tx: Connection, now: datetime) -> Iterable[Errand]:
        return ()


def tell_parent(child: LiveRun, turn: Turn) -> None:
    """The parent's step follows the nested run: into a stall, out of it, and to its end."""
    parent, step = child.parent, str(child.record.parent_step)
    state = StepState.STALLED if child.record.state is RunState.CHAIN_STALLED else StepState.RUNNING
    if parent is None or (state is parent.steps[step].state and not child.record.ended_at):
        return
    if not turn.may_change(parent):
        return
    parent.show(step, state)
    if child.record.ended_at:
        pass_up(child, parent, turn.now)
    if parent.record.state is RunState.CHAIN_STALLED or state is StepState.STALLED:
        parent.carry_on()


def pass_up(child: LiveRun, parent: LiveRun, now: datetime) -> None:
    step = str(child.record.parent_step)
    del parent.children[step]
    parent.edit(step).interrupted = any(inner.interrupted for inner in child.steps.values())
    may_retry = child.record.state is RunState.SUCCEEDED or not unsafe_to_repeat(child.steps.values())
    parent.end_attempt(step, _outcome(child, parent, step, now)._replace(may_retry=may_retry), now)


def _launch(run: LiveRun, step: str) -> Launch:
    chain, record, values = run.chain.children[step], run.record, revealed_values(run)
    given = {name: templates.render(text, values) for name, text in run.definition(step).params.items()}
    return Launch(
        chain=chain,
        given={name: values[name] for name in record.params if name in chain.spec.params} | given,
        revealer=run.revealer,
        planned=record.planned,
        user=record.user_name,
        job=record.job_name,
        nesting=Nesting(record, step, str(run.steps[step].epoch), run.chain, _path(run, step)),
        steering=Steering(**run.steps[step].context or {}),
        options={name: value for name, value in record.options.items() if name != "start_at"},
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
