"""Handle the steps that need a process: queue them, and submit each to an executor when a slot is free."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from chainflow import templates
from chainflow.engine.handlers.base import DriverContext, Executor, StepHandler
from chainflow.engine.handlers.concurrency import FreeSlots, SlotRequest
from chainflow.engine.handlers.ready_steps import ReadySteps
from chainflow.engine.handlers.task_builder import log_name
from chainflow.engine.launch import edits
from chainflow.engine.launch.chunk_history import BoundChain
from chainflow.engine.runtime.tick import Tick, TickAction
from chainflow.engine.state.outcomes import cancel_unstarted_attempt, cannot_execute, recover
from chainflow.engine.state.partitions import starting_over_advice
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import masked_values, revealed_params, revealed_values
from chainflow.executors.supervisor_pool import AttemptKey
from chainflow.protocols.errors import BadInput, StepFailed
from chainflow.protocols.states import StepState
from chainflow.steps import partition

# After a success, a scheduler takes one pass to find its followers, and another to fire them.
_TICKS_TO_FIRE = 2


class ProcessHandler(StepHandler):
    """Submits to the first of its executors. The others only see through what they were given earlier."""

    def __init__(self, context: DriverContext, executors: Sequence[Executor]) -> None:
        super().__init__(context)
        self._executors = executors
        self._ready = ReadySteps(context)
        self._ticks_to_wait = 0

    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        if run.is_partitioned(step):
            _check_finished_parts(run, step)
        if step in run.parts:
            run.begin_attempt(step, tick.now)
            run.begin_parts(step, tick.now)
        elif run.is_partitioned(step) and (parts := _listed_parts(run, step)) is not None:
            run.begin_attempt(step, tick.now)
            run.split(step, parts, tick.now)
        else:
            request = SlotRequest.of(run, step, self._executors[0].queue_for(run.definition(step)))
            self._ready.add(request, step)

    def interrupt(self, run: LiveRun, step: str, tick: Tick) -> None:
        key = AttemptKey(run.id, step)
        for executor in self._executors:
            if key in executor:
                executor.stop(key, tick)

    def detach(self, run: LiveRun) -> None:
        self._ready.discard(run)
        for executor in self._executors:
            executor.detach(run)

    def forget(self, run: LiveRun) -> None:
        for executor in self._executors:
            executor.forget(run)

    def poll(self, tx: Connection, now: datetime) -> Iterator[TickAction]:
        for executor in self._executors:
            yield from executor.poll(tx, now)
        if self._context.slots.has_pool_opened(tx, self._context.tasks.settings.pools, now):
            yield self.dispatch_ready

    def reattach(self, run: LiveRun, tick: Tick, *, was_ours: bool) -> None:
        """Go on with the attempts of a run that was read back, and settle those that have lost their process."""
        alive = {step: queue for each in self._executors for step, queue in each.reattach(run, tick).items()}
        for step in run.steps_in_processes():
            if step in alive:
                self._context.slots.take(AttemptKey(run.id, step), SlotRequest.of(run, step, alive[step]))
            elif was_ours:
                cancel_unstarted_attempt(run, step, tick.now)
        recover(run, tick.now, surviving=alive)

    def rank_anew(self) -> None:
        self._ready.rank_anew()

    def wait_for_firings(self) -> None:
        """Give out no slot until the scheduler has fired the jobs that this tick triggers, so that they can compete."""
        self._ticks_to_wait = _TICKS_TO_FIRE

    def dispatch_ready(self, tick: Tick) -> None:
        """Fill the free slots, in the order that `planning/slot_queue.py` gives."""
        slots = self._context.slots
        if self._ticks_to_wait:
            self._ticks_to_wait -= 1
            self._context.post(lambda _: None)
            return
        slots.begin_round()
        self._ready.close_round()
        room = FreeSlots(slots, self._context.tasks.settings.pools, tick.tx, tick.now)
        while not slots.is_full(None) and (taken := self._ready.take(room)):
            request, step = taken
            if request.run.is_ready(step) and tick.lock_for_update(request.run):
                self._submit(request, step, tick)
                tick.current_run = None

    def _submit(self, request: SlotRequest, step: str, tick: Tick) -> None:
        run = request.run
        try:
            self._executors[0].submit(run, step, tick)
        except BadInput as error:
            run.finish_without_attempt(step, cannot_execute(str(error)), tick.now)
            return
        # A partitioned step's own attempt stays open while its parts run, and must leave them the pool.
        pool = None if run.is_partitioned(step) else request.group.pool
        run.begin_attempt(step, tick.now, log=log_name(run, step, run.steps[step].attempts + 1), pool=pool)
        self._context.slots.take(AttemptKey(run.id, step), request)


def _listed_parts(run: LiveRun, name: str) -> list[tuple[str, Any]] | None:
    """Plan the parts of a step that has `values`, which takes no process. Raises BadInput."""
    splits = run.definition(name).partition
    if splits is None or splits.values is None:
        return None
    values = revealed_values(run)
    if isinstance(template := splits.values, str):
        try:
            plan = partition.named(partition.checked_values(templates.evaluate(template, values), template))
        except StepFailed as failure:
            raise BadInput(str(failure)) from None
        is_secret = _reads_a_secret(run, template, templates.evaluate(template, values), templates.evaluate)
        return [tuple(run.revealer.revealed.conceal(part)) for part in plan] if is_secret else plan
    plan = partition.named([templates.render(text, values) for text in splits.values])
    return [
        tuple(run.revealer.revealed.conceal(part)) if _reads_a_secret(run, text, part[1]) else part
        for text, part in zip(splits.values, plan, strict=True)
    ]


def _reads_a_secret(
    run: LiveRun, text: str, rendered: object, render: Callable[..., object] = templates.render
) -> bool:
    """Tell whether a template reads a secret. Other values are never concealed, so that a restart finds them again."""
    try:
        return bool(run.revealer.revealed) and render(text, masked_values(run)) != rendered
    except templates.RenderError:
        return True


def _check_finished_parts(run: LiveRun, name: str) -> None:
    """Refuse to keep parts that used another file or table than the step's templates give now. Raises BadInput."""
    records = run.parts[name].records if name in run.parts else run.steps[name].carried_over_parts
    finished = [part for part in records if part.state is StepState.SUCCEEDED]
    if not (finished and run.definition(name).chunk):
        return
    today = BoundChain(run.chain, revealed_params(run), run.record.planned, None, revealed_values(run))
    for part in finished:
        if changed := edits.changed_since_finished(today, name, part, run.revealer.reveal(part.part_value)):
            advice = starting_over_advice(run.id)
            raise BadInput(f"{part.name} has finished, but {changed[0]}. Change that back. {advice}")
