"""Play one run with a clock, through the real deciding function, with each step as slow as a script allows."""

import heapq
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.duration.clock import Alarm
from chainflow.analysis.duration.limits import Millis, StepLimits, millis
from chainflow.analysis.duration.slots import RUN
from chainflow.analysis.model import ChainModel
from chainflow.analysis.simulation.replay import Completion, DelayOver, FactChange, Poll, Replay
from chainflow.protocols.states import StepState, StepStatus
from chainflow.rules.syntax import OutsideFact

Facts = Mapping[OutsideFact, bool]


@dataclass(frozen=True)
class TimedScenario:
    """This says how a run goes. By default a step takes as long as it can and succeeds, and a fact is false."""

    results: Mapping[str, StepStatus] = field(default_factory=dict)
    facts: Facts = field(default_factory=dict)
    # When steps complete, if they can. A fraction only orders those of one millisecond.
    completions: Mapping[str, float] = field(default_factory=dict)
    # The facts as they are when a step completes, and from other times on.
    facts_at_completion: Mapping[str, Facts] = field(default_factory=dict)
    facts_at_time: Sequence[tuple[Millis, Facts]] = ()


class Setting(NamedTuple):
    """This is all that a run's times depend on, besides its script."""

    model: ChainModel
    limits: Mapping[str, StepLimits]
    # The slots of each pool and of RUN.
    sizes: Mapping[str, int]
    alarms: Mapping[OutsideFact, Alarm]
    # The time between polls, which is infinite if there are none.
    interval: Millis
    # For each `chain` step: how long it takes to stop, after having worked for so long.
    nested_stops: Mapping[str, Callable[[Millis], Millis]]


@dataclass(eq=False)
class Leg:
    """A leg is what one step did in a run."""

    step: str
    # The step that had completed last when a rule started this one.
    follows: "Leg | None"
    started: Millis
    ready: Millis
    begun: Millis = math.inf
    ended: Millis = math.inf
    # Of the step or, if it has parts, of the one that came last.
    attempts: int = 0
    waited: Millis = 0
    # When it is to end, once a STOP rule has caught it.
    stops_at: Millis | None = None
    unfinished: set["_Worker"] = field(default_factory=set)

    @property
    def is_stopping(self) -> bool:
        return self.stops_at is not None


@dataclass(eq=False)
class _Worker:
    """A worker goes through the attempts of a step, of one of its parts, or of finding its parts."""

    leg: Leg
    result: StepStatus
    plans: bool = False
    attempts: int = 0
    waited: Millis = 0
    ready: Millis = 0
    # The end of the attempt that is under way.
    busy_until: Millis | None = None


class TimedRun:
    """A timed run plays its script when it is made. Its `duration` is infinite if it never ends."""

    def __init__(self, setting: Setting, script: TimedScenario, time_left: TimeLeft) -> None:
        self._setting, self._script, self._limits = setting, script, setting.limits
        self.legs: dict[str, Leg] = {}
        # The step that completed last, and the time of the last evaluation.
        self.last: Leg | None = None
        self.evaluated_at: Millis = 0
        self.most_at_work = 0
        self._now: Millis = 0
        self._events: list[tuple[Millis, float, int, Callable[[], None]]] = []
        self._numbers = count()
        self._evaluations = 0
        self._queues: OrderedDict[tuple[str | None, str | None], deque[_Worker]] = OrderedDict()
        self._taken: Counter[object] = Counter()
        facts = {fact: script.facts.get(fact, False) for fact in setting.model.facts}
        self.replay = Replay(setting.model.rule_set, facts=facts | self._clock_facts())
        self._follow_decision()
        for at, later in script.facts_at_time:
            self._at(at, partial(self._change_facts, later))
        while self._events and not self.replay.is_over:
            self._now, _, number, event = heapq.heappop(self._events)
            event()
            self._fill_slots()
            if not number % 1000 and time_left() <= 0:
                raise OutOfBudget
        active = [leg for leg in self.legs.values() if leg.ended == math.inf]
        is_ended = self.replay.decision.end is not None
        self.duration = max([self._now, *map(self._stopped_at, active)]) if is_ended else math.inf

    @property
    def path(self) -> list[Leg]:
        """Return the legs that led to the last evaluation, the first of them first."""
        path, leg = [], self.last
        while leg:
            path.append(leg)
            leg = leg.follows
        return path[::-1]

    def time_to_stop(self, at: Millis) -> Millis:
        """Return how long the run would take to end, if it were stopped at that time."""
        at_work = (leg for leg in self.legs.values() if leg.begun <= at < min(leg.ended, self.duration))
        ends = (min(leg.ended, self.duration, at + self._limits[leg.step].stop) for leg in at_work)
        return max(ends, default=at) - at

    def _at(self, time: Millis, event: Callable[[], None], order: float = 0) -> None:
        if time < math.inf:
            heapq.heappush(self._events, (time, order, next(self._numbers), event))

    def _evaluate(self, event: Completion | Poll) -> None:
        self._set_facts(self._clock_facts())
        self.replay.play(event)
        self._follow_decision()

    def _follow_decision(self) -> None:
        decision = self.replay.decision
        self.evaluated_at, self._evaluations = self._now, self._evaluations + 1
        for start in decision.starts:
            ready = self._now + millis(start.delay)
            leg = self.legs[start.step] = Leg(start.step, self.last, self._now, ready)
            self._at(ready, partial(self._end_delay, leg), order=-1)
        for stop in decision.stops:
            self._stop(self.legs[stop.step])
        if decision.starts:
            self._poll_after(self._now)
        self._watch_alarms()

    def _poll_after(self, change: Millis) -> None:
        """Have the first poll after a change in what the rules see. The polls in between would change nothing."""
        if (interval := self._setting.interval) < math.inf:
            at = self.evaluated_at + ((change - self.evaluated_at) // interval + 1) * interval
            self._at(at, partial(self._poll, self._evaluations))

    def _poll(self, evaluations: int) -> None:
        if evaluations == self._evaluations:  # Any evaluation sets the timer anew.
            self._evaluate(Poll())

    def _due(self, alarm: Alarm) -> Millis:
        if alarm.since is None:
            return alarm.after
        if (leg := self.legs.get(alarm.since.step)) is None:
            return math.inf
        return alarm.after + (leg.begun if alarm.since.name == "start_date" else leg.ended)

    def _clock_facts(self) -> dict[OutsideFact, bool]:
        return {
            fact: (self._now > self._due(alarm)) is alarm.truth
            for fact, alarm in self._setting.alarms.items()
        }

    def _watch_alarms(self) -> None:
        coming = (due for due in map(self._due, self._setting.alarms.values()) if self._now <= due < math.inf)
        if (due := min(coming, default=None)) is not None:
            self._poll_after(due)

    def _set_facts(self, facts: Facts) -> None:
        for fact, truth in facts.items():
            if self.replay.snapshot.facts[fact] is not truth:
                self.replay.play(FactChange(fact, truth))

    def _change_facts(self, facts: Facts) -> None:
        self._set_facts(facts)
        self._poll_after(self._now)

    def _end_delay(self, leg: Leg) -> None:
        if leg.is_stopping:
            return
        if self.replay.snapshot[leg.step].state is StepState.SCHEDULED:
            self.replay.play(DelayOver(leg.step))
            self._poll_after(self._now)
        if self._limits[leg.step].is_planned:
            self._add_workers(leg, [_Worker(leg, StepStatus.succeeded(), plans=True)])
        else:
            self._add_parts(leg)

    def _result(self, step: str) -> StepStatus:
        result = self._script.results.get(step)
        return (
            result
            if result and result.state is not StepState.STOPPED
            else self._setting.model.step(step).success
        )

    def _add_parts(self, leg: Leg) -> None:
        limits = self._limits[leg.step]
        parts = 1 if limits.is_open_ended else int(limits.parts)
        self._add_workers(leg, [_Worker(leg, self._result(leg.step)) for _ in range(parts)])

    def _add_workers(self, leg: Leg, workers: list[_Worker]) -> None:
        leg.unfinished.update(workers)
        for worker in workers:
            self._queue(worker)

    def _queue(self, worker: _Worker) -> None:
        step, worker.ready = worker.leg.step, self._now
        limits = self._limits[step]
        if worker.leg.is_stopping:
            return
        if not limits.takes_slot:
            self._begin_attempt(worker)
            return
        self._queues.setdefault((step if limits.parts > 1 else None, limits.pool), deque()).append(worker)

    def _slots_of(self, worker: _Worker) -> dict[object, float]:
        limits, sizes = self._limits[worker.leg.step], self._setting.sizes
        slots: dict[object, float] = {RUN: sizes.get(RUN, math.inf), worker.leg: limits.parts_at_once}
        if limits.pool:
            slots[limits.pool] = sizes.get(limits.pool, math.inf)
        return slots if limits.takes_slot else {}

    def _fill_slots(self) -> None:
        """Let the queues take turns, as a driver does."""

        def has_room(worker: _Worker) -> bool:
            return all(self._taken[slot] < size for slot, size in self._slots_of(worker).items())

        while not self.replay.is_over and (
            key := next((k for k, q in self._queues.items() if has_room(q[0])), None)
        ):
            queue = self._queues.pop(key)
            if not (worker := queue.popleft()).leg.is_stopping:
                self._taken.update(self._slots_of(worker).keys())
                self.most_at_work = max(self.most_at_work, self._taken[RUN])
                self._begin_attempt(worker)
            if queue:
                self._queues[key] = queue

    def _begin_attempt(self, worker: _Worker) -> None:
        """Begin an attempt that fails so that the step can be retried, or else the last one."""
        leg, limits, now = worker.leg, self._limits[worker.leg.step], self._now
        worker.attempts, worker.waited = worker.attempts + 1, worker.waited + now - worker.ready
        if leg.begun == math.inf:
            leg.begun = now
            self._watch_alarms()
        wanted = self._script.completions.get(leg.step, math.inf)
        left = wanted if wanted == math.inf else max(0, math.floor(wanted) - now)
        longest = (
            math.inf if limits.is_open_ended and not worker.plans else limits.last_attempt(worker.result)
        )
        # A wait fails only by its timeout, and so no sooner.
        is_exact = self._setting.model.step(leg.step).failure_codes is not None
        delays = limits.retry_delays[worker.attempts - 1 : worker.attempts]
        if delays and left > longest and left - delays[0] >= (limits.attempt if is_exact else 0):
            worker.busy_until = now + min(limits.attempt, left - delays[0])
            self._at(worker.busy_until, partial(self._retry, worker, delays[0]))
        else:
            is_timeout = is_exact and worker.result.state is StepState.FAILED
            worker.busy_until = now + (longest if is_timeout else min(longest, left))
            self._at(worker.busy_until, partial(self._finish, worker), order=wanted)

    def _release(self, worker: _Worker) -> None:
        if worker.busy_until is not None:
            worker.busy_until = None
            self._taken.subtract(self._slots_of(worker).keys())

    def _retry(self, worker: _Worker, delay: Millis) -> None:
        self._release(worker)
        self._at(self._now + delay, partial(self._queue, worker))

    def _finish(self, worker: _Worker) -> None:
        self._release(worker)
        leg = worker.leg
        leg.unfinished.discard(worker)
        leg.attempts, leg.waited = worker.attempts, worker.waited
        if leg.is_stopping:
            return
        if worker.plans:
            self._add_parts(leg)
        elif not leg.unfinished:
            self._complete(leg, worker.result)

    def _stopped_at(self, leg: Leg) -> Millis:
        """Return when the step ends at the latest, if it is told to stop now."""
        if leg.stops_at is not None:
            return leg.stops_at
        ends = [worker.busy_until for worker in leg.unfinished if worker.busy_until is not None]
        nested = self._setting.nested_stops.get(leg.step)
        grace = nested(self._now - leg.begun) if nested and ends else self._limits[leg.step].stop
        return min(max(ends, default=self._now), self._now + grace)

    def _stop(self, leg: Leg) -> None:
        """Stop a step. If the script has a result for it that it can still reach, it finishes anyway."""
        result, limits = self._script.results.get(leg.step), self._limits[leg.step]
        is_at_work = not limits.pauses and all(worker.busy_until is not None for worker in leg.unfinished)
        is_possible = result and (limits.takes_slot or result.state is StepState.SUCCEEDED)
        if self._setting.model.step(leg.step).is_skipped and not limits.pauses:
            return
        if not (
            result
            and is_possible
            and leg.unfinished
            and is_at_work
            and not any(w.plans for w in leg.unfinished)
        ):
            result = StepStatus.stopped()
        leg.stops_at = self._stopped_at(leg)
        self._at(leg.stops_at, partial(self._complete, leg, result))

    def _complete(self, leg: Leg, result: StepStatus) -> None:
        for worker in leg.unfinished:
            self._release(worker)
        leg.ended, self.last = self._now, leg
        self._set_facts(self._script.facts_at_completion.get(leg.step, {}))
        self._evaluate(Completion(leg.step, result))
