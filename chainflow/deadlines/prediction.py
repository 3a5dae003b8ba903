"""Predict what is left of one run, from its state and its chain's history, and find its slow steps."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from typing import NamedTuple

from chainflow.deadlines.estimates import SLOW_MARGIN_SECONDS, Estimate, Scatter, Uncertain
from chainflow.deadlines.finish import Prediction, predict_finish
from chainflow.deadlines.fitting.seasons import RunDate
from chainflow.deadlines.history import ChainHistory, volume_of
from chainflow.deadlines.network_builder import NetworkBuilder, StepShape
from chainflow.deadlines.projection import ParallelLimits, RunPosition
from chainflow.deadlines.remaining import remaining_after, remaining_by_pace, share_done, total_volume
from chainflow.deadlines.run_estimate import RunEstimate, StepEstimate
from chainflow.deadlines.step_holds import pause_holds, slots_of, unknown_duration, wait_hold
from chainflow.deadlines.unstarted import as_restarted, needs_restart, unstarted_run, unstarted_steps
from chainflow.definitions.chain import Chain
from chainflow.planning.expected import Capacity, ExpectedRun
from chainflow.planning.network import WHOLE_RUN, Hold, HoldKind, Network
from chainflow.planning.plan import PlanModel
from chainflow.protocols.records import RunRecord, StepRecord
from chainflow.protocols.states import ACTIVE, COMPLETED, StepState, StepStatus
from chainflow.rules.syntax import facts_of

_MIN_RUNS_FOR_SLOW = 3
_ZERO = Estimate.exactly(0)
# The range around a step's `takes`, which is somebody's guess.
_TAKES_MARGIN = 0.1
HISTORY, TAKES, PROGRESS = _SOURCES = "history", "takes", "progress"


class SlowStep(NamedTuple):
    """A step that has taken much longer than expected."""

    step: str
    seconds: float
    expected: Estimate
    volume: float | None


class _Left(NamedTuple):
    """This is what is left of a step."""

    seconds: Estimate = _ZERO
    sources: tuple[str, ...] = ()
    hold: Hold | None = None
    nested: Network | None = None


@dataclass(frozen=True)
class RunPredictor:
    """Predicts a run from its present state and its chain's history, assuming that steps end as usual."""

    chain: Chain
    run: RunRecord
    steps: Mapping[str, StepRecord]
    history: ChainHistory
    limits: ParallelLimits
    now: datetime
    # The predictor for the live run of each `chain` step, and the history of those that have yet to begin.
    nested: Mapping[str, "RunPredictor"] = field(default_factory=dict)
    history_of: Callable[[Chain], ChainHistory] = lambda chain: ChainHistory([])
    _left: dict[str, _Left] = field(default_factory=dict, init=False)
    _durations: dict[str, Uncertain] = field(default_factory=dict, init=False)

    def predict(self, step: str | None = None, due: datetime | None = None) -> Prediction:
        """Predict the finish of the step or, with no step, of the whole run, as if no other run were in the way."""
        goal = step or WHOLE_RUN
        network = self.network if goal in self._goals else self._network_to([*self._goals, goal])
        run = ExpectedRun(
            chain=self.chain.name,
            network=network,
            started=self.now.timestamp(),
            hold=self.fault,
            deadlines={goal: due.timestamp()} if due else {},
        )
        capacity = Capacity({None: self.limits.max_parallel}, self.limits.pools)
        return predict_finish(PlanModel([run], capacity, self.now.timestamp()), run, goal)

    @cached_property
    def network(self) -> Network:
        """Return the work that is left or, if the run has failed or stalled, that a restart would have."""
        return self._network_to(self._goals)

    def slow_steps(self) -> Iterator[SlowStep]:
        for name, stats in self.history.steps.items():
            step = self.steps[name]
            is_measurable = step.attempts == 1 and step.state in (StepState.RUNNING, StepState.SUCCEEDED)
            is_usual = stats.count >= _MIN_RUNS_FOR_SLOW and stats.status.state is StepState.SUCCEEDED
            if is_measurable and is_usual and step.started_at and not _waits(self.chain, name):
                seconds = ((step.ended_at or self.now) - step.started_at).total_seconds()
                if seconds > SLOW_MARGIN_SECONDS and (
                    expected := self._expected(name).estimate
                ).is_exceeded_by(seconds):
                    volume = self._volume(name) or stats.usual_volume(self._date)
                    yield SlowStep(name, seconds, expected, volume.likely if volume else None)

    @cached_property
    def _goals(self) -> set[str]:
        return {WHOLE_RUN, *(name for name, step in self.chain.steps.items() if step.deadline)}

    @cached_property
    def fault(self) -> Hold | None:
        """Return what keeps the run from going on, if that takes a restart."""
        if not needs_restart(self.run, self.steps.values()):
            return None
        if not self.run.ended_at and self.chain.spec.on_stall == "wait":
            return Hold(HoldKind.OUTSIDE, "waits for an operator", ("show", str(self.run.id)))
        text = self.run.state if self.run.ended_at else "has stalled"
        return Hold(HoldKind.FAULT, text, ("restart" if self.run.ended_at else "show", str(self.run.id)))

    def _network_to(self, goals: Iterable[str]) -> Network:
        if self.fault:
            run, steps = as_restarted(self.chain, self.run, self.steps)
            return replace(self, run=run, steps=steps, nested={})._network_to(goals)
        position, estimate = self._position, self._estimate
        limit = self.run.options.max_parallel or self.chain.spec.max_parallel
        builder = NetworkBuilder(self.chain, estimate.likely, position, self._shape)
        network = builder.build({goal: estimate.end(goal or None) for goal in goals}, limit)
        used = {source for step in estimate.likely.begins for source in self._left[step].sources}
        return network._replace(
            sources=tuple(filter(used.__contains__, _SOURCES)), runs=len(self.history.instances)
        )

    @cached_property
    def _estimate(self) -> RunEstimate:
        def estimate_of(name: str, *, waits_end: bool) -> StepEstimate:
            if name not in self._left:
                self._left[name] = self._what_is_left(name)
            left = self._left[name]
            if left.hold and left.hold.kind is HoldKind.OUTSIDE and not waits_end:
                return StepEstimate(Estimate.exactly(math.inf))
            has_scatter = left.seconds.likely and HISTORY in left.sources and name in self.history.steps
            return StepEstimate(
                left.seconds, self._result(name), self._expected(name).scatter if has_scatter else Scatter()
            )

        estimate = RunEstimate(self.chain, partial(estimate_of, waits_end=True), self.limits, self._position)
        if estimate.likely.end is None and any(left.hold for left in self._left.values()):
            # It may be a wait that calls the run off, and that is not meant to end.
            other = RunEstimate(
                self.chain, partial(estimate_of, waits_end=False), self.limits, self._position
            )
            return estimate if other.likely.end is None else other
        return estimate

    def _shape(self, name: str) -> StepShape:
        step, left = self.steps[name], self._left[name]
        before, after = pause_holds(step, self.run.id)
        slots = slots_of(self.chain.steps[name], step, self._parts[name], self.limits)
        inner = self.nested.get(name)
        return StepShape(slots, before or (inner and inner.fault) or None, left.hold, after, left.nested)

    @cached_property
    def _position(self) -> RunPosition:
        steps = [self.steps[name] for name in self.chain.steps]
        # What is not true yet may become so, as it had by the end of the last successful run.
        current = self.run.facts or {}
        facts = {**self.history.facts, **{fact: True for fact, holds in current.items() if holds}}
        asked = facts_of(self.chain.rule_set)
        settled = {str(fact) for fact in asked if not fact.is_polled} if self.run.facts else set()
        facts |= {fact: holds for fact, holds in current.items() if fact in settled and holds is not None}
        # These go on as soon as somebody lets them.
        held = {step.name for step in steps if step.state in (StepState.PAUSED, StepState.STALLED)}
        return RunPosition(
            statuses={
                step.name: StepStatus(StepState.RUNNING) if step.name in held else step.status
                for step in steps
            },
            working=frozenset(step.name for step in steps if step.state is StepState.RUNNING),
            waiting={
                step.name: max(0, ((step.due_at or self.now) - self.now).total_seconds())
                for step in steps
                if step.name in held or (step.state in ACTIVE and step.state is not StepState.RUNNING)
            },
            facts=facts,
            has_started=bool(self.run.started_at),
            awaited_facts=frozenset(
                text
                for fact in asked
                if fact.is_polled and facts.get(text := str(fact)) and not current.get(text)
            ),
        )

    def _result(self, name: str) -> StepStatus:
        step, stats = self.steps[name], self.history.steps.get(name)
        if step.pending_result:
            return step.pending_result.status
        if step.stopping:
            return StepStatus.stopped()
        return stats.status if stats and not step.skip else StepStatus.succeeded()

    def _what_is_left(self, name: str) -> _Left:
        step, stats, definition = self.steps[name], self.history.steps.get(name), self.chain.steps[name]
        if step.pending_result or step.skip or step.stopping or definition.handler == "notify":
            return _Left()
        if stats and stats.status.state is StepState.STOPPED:
            return _Left(Estimate.exactly(math.inf))
        is_ahead = step.state is StepState.NOT_STARTED
        if _waits(self.chain, name) and definition.takes and is_ahead:
            return _Left(self._declared(name) or _ZERO, (TAKES,))
        if definition.only_waits:
            # How long it took before says nothing of when the file will come tonight.
            return _Left(hold=wait_hold(name, definition, is_ahead=is_ahead))
        if name in self.chain.children:
            return self._left_of_nested(name)
        return self._left_of_work(name) or _Left(hold=unknown_duration(name))

    def _left_of_nested(self, name: str) -> _Left:
        """Go by the nested run's own steps. Until it begins, the history of this step says how long they take."""
        network = (self.nested.get(name) or self._unstarted_nested(name)).network
        goal, as_one_step = network.goals.get(WHOLE_RUN), self._left_of_work(name)
        holds = {each.hold.kind for each in network.activities if each.hold}
        if goal is None or (as_one_step and holds == {HoldKind.UNKNOWN_DURATION}):
            return as_one_step or _Left(hold=unknown_duration(name))
        if as_one_step and not holds and name not in self.nested and goal.seconds:
            return as_one_step._replace(nested=network)
        seconds = Estimate(*(max(0, goal.seconds + offset - goal.likely) for offset in goal[2:]))
        return _Left(seconds, network.sources, nested=network)

    def _unstarted_nested(self, name: str) -> "RunPredictor":
        child = self.chain.children[name]
        limit = self.run.options.max_parallel or child.spec.max_parallel or self.limits.max_parallel
        run, limits = unstarted_run(child, self.run.planned), self.limits._replace(max_parallel=limit)
        history = self.history_of(child)
        return RunPredictor(
            child, run, unstarted_steps(child), history, limits, self.now, {}, self.history_of
        )

    def _left_of_work(self, name: str) -> _Left | None:
        """Return None if nothing is known about the step's duration."""
        step, parts = self.steps[name], self._parts[name]
        is_repeated = step.attempts > 1 or self.run.restart_of
        if is_repeated and self.chain.steps[name].traits.resumes and _is_at_a_checkpoint(parts or [step]):
            return None
        has_history = name in self.history.steps
        whole = self._expected(name).estimate if has_history else self._declared(name)
        sources = (HISTORY if has_history else TAKES,) if whole else ()
        if step.state is not StepState.RUNNING or not step.started_at:
            return _Left(whole, sources) if whole else None
        if step.progress and (by_pace := remaining_by_pace(step, parts, whole)):
            return _Left(
                remaining_after(by_pace, self.now.timestamp() - step.progress.at), (*sources, PROGRESS)
            )
        if whole and (share := share_done(step)) and is_repeated:
            return _Left(whole.times(1 - share), sources)
        return (
            _Left(remaining_after(whole, (self.now - step.started_at).total_seconds()), sources)
            if whole
            else None
        )

    def _declared(self, name: str) -> Estimate | None:
        takes = self.chain.steps[name].takes
        return Estimate.around(takes.total_seconds(), _TAKES_MARGIN, _TAKES_MARGIN) if takes else None

    def _expected(self, name: str) -> Uncertain:
        """Return the duration of a whole step that has a history."""
        if name not in self._durations:
            self._durations[name] = self.history.steps[name].duration(self._date, self._volume(name))
        return self._durations[name]

    def _volume(self, name: str) -> Uncertain | None:
        stats, step = self.history.steps[name], self.steps[name]
        if stats.has_volume and (whole := total_volume(step, self._parts[name])):
            return Uncertain(whole)
        known = stats.volume_given(self._date, self._chain_volume)
        so_far = stats.has_volume and volume_of(step.counters)
        guess = known or stats.usual_volume(self._date) if so_far else None
        return Uncertain(so_far) if so_far and guess and so_far > guess.likely else known

    @cached_property
    def _date(self) -> RunDate:
        return RunDate.of(self.run.planned)

    @cached_property
    def _parts(self) -> Mapping[str | None, list[StepRecord]]:
        parts = defaultdict(list)
        for step in self.steps.values():
            parts[step.part_of].append(step)
        return parts

    @cached_property
    def _chain_volume(self) -> Uncertain | None:
        volumes = {name: total_volume(self.steps[name], self._parts[name]) for name in self.history.steps}
        return self.history.chain_volume(self._date, volumes)


def _waits(chain: Chain, step: str) -> bool:
    """Return whether the step's time is not its own, since it is a wait or runs a chain that has one."""
    inner = chain.children.get(step)
    return any(_waits(inner, name) for name in inner.steps) if inner else chain.steps[step].only_waits


def _is_at_a_checkpoint(records: Sequence[StepRecord]) -> bool:
    """Return whether work will resume and has not reported progress yet, so that it may be nearly done."""
    return any(record.context and not record.progress for record in records if record.state not in COMPLETED)
