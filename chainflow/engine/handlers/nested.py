"""Handle `chain` steps. The nested run is a run like any other, with the same driver as its parent."""

from collections.abc import Callable

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.engine.handlers.base import DriverContext, StepHandler
from chainflow.engine.launch.open import ParentRef, RunRequest, open_run, prepare
from chainflow.engine.restart.overrides import divide, nested_share
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.outcomes import finish_parent_step
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import revealed_values
from chainflow.protocols.records import RestartOverrides, RunRecord
from chainflow.protocols.states import RunState, StepState


class NestedChainHandler(StepHandler):
    def __init__(
        self, context: DriverContext, adopt: Callable[[RunRecord, Tick, Chain], LiveRun | None]
    ) -> None:
        super().__init__(context)
        self._adopt = adopt

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        if whole := run.steps[step].part_of:
            _share_out_overrides(run, whole)
        if run.hold_if_full(step):
            return
        request = _nested_request(run, step)
        record = open_run(tick.tx, prepare(tick.tx, request, tick.now), tick.now)
        run.begin_attempt(step, tick.now, limit=run.definition(step).timeout)
        # What the operator said was for this start, not for its retries.
        run.mark_dirty(step).nested_overrides = None
        run.set_note(step, f"run {record.id}")
        if child := self._adopt(record, tick, request.chain):
            run.attach_child(step, child)

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        if (child := run.children.get(step)) and tick.lock_for_update(child):
            why = "was stopped" if run.steps[step].stopping else "timed out"
            child.stop(f"its step {step} in run {run.id} {why}", tick.now)


def update_parent_step(child: LiveRun, tick: Tick) -> None:
    """Have the parent's step follow its nested run: into a stall, out of it, and to its end."""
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


def _share_out_overrides(run: LiveRun, whole: str) -> None:
    """Pass what the operator said of a partitioned step's nested runs on to its parts, now that they are known."""
    if overrides := run.steps[whole].nested_overrides:
        _, inside = divide(overrides, run.chain)
        for name in run.parts[whole].unfinished:
            share = nested_share(inside, run.chain, name)
            run.mark_dirty(name).nested_overrides = share if share.paths else None
        run.mark_dirty(whole).nested_overrides = None


def _nested_request(run: LiveRun, step: str) -> RunRequest:
    chain, record, values = run.chain.child(step), run.record, revealed_values(run)
    part = {"partition": run.revealer.reveal(run.steps[step].part_value)} if run.steps[step].part_of else {}
    given = {
        name: templates.render(text, values | part) for name, text in run.definition(step).params.items()
    }
    return RunRequest(
        chain=chain,
        given={name: values[name] for name in record.params if name in chain.spec.params} | given,
        revealer=run.revealer,
        planned=record.planned,
        user=record.user_name,
        job=record.job_name,
        parent=ParentRef(record, step, str(run.steps[step].epoch), run.chain, _path(run, step)),
        overrides=run.steps[step].nested_overrides or RestartOverrides(),
        options=record.options._replace(start_at=(), waivers=(), turn=None, parallel=None),
    )


def _path(run: LiveRun, step: str) -> str:
    return (_path(run.parent, str(run.record.parent_step)) if run.parent else "") + f"{step}."
