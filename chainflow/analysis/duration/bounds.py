"""Narrow down how long a chain's runs can take, between the slowest run that is known and a proved upper bound."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.duration.clock import alarm_of, end_by_the_clock, reads_clock
from chainflow.analysis.duration.encoding import DurationQuery
from chainflow.analysis.duration.latest import LatestStepTimes
from chainflow.analysis.duration.limits import (
    Millis,
    StepLimits,
    limits_of,
    millis,
    nested_limits,
    nested_parts,
)
from chainflow.analysis.duration.nesting import known_length
from chainflow.analysis.duration.paths import LongestPath, branches, longest_path
from chainflow.analysis.duration.slots import RUN, Demand, Demands, SlotWaits, demand_of
from chainflow.analysis.duration.timeline import Setting, TimedRun, TimedScenario
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import FactChange
from chainflow.analysis.verdict import model_of
from chainflow.definitions.chain import Chain
from chainflow.definitions.partitions import MAX_PARTS
from chainflow.protocols.formats import MAX_DURATION
from chainflow.protocols.states import StepStatus
from chainflow.rules.syntax import OutsideFact

# No property names so long a time.
_FOR_EVER = 2 * millis(MAX_DURATION)
# The work that the solver gets for a question which only makes a figure more exact, or that is about a huge chain.
_EFFORT = 5_000_000


class ChainTree:
    """This holds what the analyses of a chain and of those nested in it share."""

    def __init__(self, pools: Mapping[str, int], time_left: TimeLeft) -> None:
        self.pools, self.time_left = pools, time_left
        self._bounds: dict[object, DurationBounds] = {}
        self._demands: dict[Chain, Demands] = {}

    def bounds_of(self, chain: Chain, outside: Demands, *, is_restarted: bool) -> "DurationBounds":
        key = (
            chain,
            is_restarted,
            frozenset((name, *each) for name in outside for each in outside[name].items()),
        )
        if key not in self._bounds:
            session = AnalysisSession(model_of(chain, self.time_left), self.time_left)
            self._bounds[key] = DurationBounds(chain, session, self, outside, is_restarted=is_restarted)
        return self._bounds[key]

    def demands_of(self, chain: Chain, name: str) -> Demands:
        """Return what a step asks of its run's slots and of pools. A nested run has slots of its own."""
        step = chain.steps[name]
        if step.skip or name not in chain.children:
            limits = limits_of(step)
            return {
                each: Counter([demand_of(limits)])
                for each in (RUN, step.pool)
                if each is not None and limits.takes_slot
            }
        if (child := chain.children[name]) not in self._demands:
            self._demands[child] = total = defaultdict[str, Counter[Demand]](Counter)
            for inner in child.steps:
                for pool, asked in self.demands_of(child, inner).items():
                    total[pool].update(asked)
        parts, tries = int(min(nested_parts(step), MAX_PARTS)), step.retries + 1
        demands = {
            pool: Counter({d._replace(attempts=d.attempts * tries): n * parts for d, n in asked.items()})
            for pool, asked in self._demands[child].items()
            if pool != RUN
        }
        if step.partition and not step.partition.values:  # Planning the parts takes a slot.
            demands[RUN] = Counter([Demand(millis(step.timeout) + millis(step.stop_grace), tries, 1)])
        return demands


class DurationBounds:
    """This holds a chain's bounds, for the runs that succeed (True) and for those that fail (False).

    They are made from the longest path alone, and `narrow` brings in the solver. The chain must not be able to stall.
    `outside` is what the chains around it ask of the pools.
    """

    def __init__(
        self,
        chain: Chain,
        session: AnalysisSession,
        tree: ChainTree,
        outside: Demands,
        *,
        is_restarted: bool = False,
    ) -> None:
        self.chain, self.model = chain, session.model
        self._session, self._tree, self._outside, self._is_restarted = session, tree, outside, is_restarted
        self._sizes = {**tree.pools, **({RUN: most} if (most := chain.spec.max_parallel) else {})}
        self.alarms = {fact: alarm for fact in self.model.facts if (alarm := alarm_of(fact))}
        self._demands = {name: tree.demands_of(chain, name) for name in chain.steps}
        self._interval = millis(chain.spec.evaluation_interval if self.model.polled_rules else None)
        self.limits = {
            name: limits_of(step, can_be_stopped=bool(self.model.stop_rules[name]))
            if name not in chain.children
            else StepLimits(pauses=step.pause or step.pause_before)
            for name, step in chain.steps.items()
        }
        self._waits = self._waits_among(chain.steps)
        self.children = {name: self._child(name) for name in chain.children if self.can_work(name)}
        self.upper: dict[bool, Millis] = {True: math.inf, False: math.inf}
        self.slowest: dict[bool, TimedRun] = {}
        self._is_narrowed = False
        self._estimate()

    @property
    def slowest_run(self) -> TimedRun | None:
        return max(self.slowest.values(), key=lambda run: run.duration, default=None)

    @property
    def time_to_stop(self) -> Millis:
        return max(limits.stop for limits in self.limits.values())

    @cached_property
    def unread_clock_facts(self) -> list[OutsideFact]:
        """Return the facts about the clock that may end a wait, although the bounds cannot tell when."""
        polled = self.model.facts if self.model.rule_set.polls else ()
        return [fact for fact in polled if reads_clock(fact) and fact not in self.alarms]

    def can_work(self, step: str) -> bool:
        return step in self._waits.order.begins and not self.chain.steps[step].skip

    def narrow(self, limit: Millis | None = None, *, is_thorough: bool = False) -> None:
        """Bring the bounds together, or just to one side of the limit. Time that runs out leaves them sound."""
        if self._is_narrowed:
            return
        self._is_narrowed = True
        for child in self.children.values():
            child.narrow()
        if self.children:
            self._estimate()
        if self._waits.sizes and not self.is_settled(limit):
            with suppress(OutOfBudget):
                self._bound_each_branch()
        # A restart keeps results, and so can take ways that no first run does.
        if self._is_restarted or self.is_settled(limit):
            return
        with suppress(OutOfBudget):
            known = (step for step in self._latest.begins if step not in self._latest.unordered)
            latest = {step: done.at for step in known if (done := self._latest.completion(step))}
            query = DurationQuery(self._setting(self.limits), self._waits_of, latest, self._tree.time_left)
            for succeeds in (True, False):
                if limit is not None and self._lower(succeeds) <= limit < self.upper[succeeds]:
                    self._ask(query, succeeds, limit, 0 if is_thorough else _EFFORT)
            for succeeds in (True, False) if is_thorough or limit is None else ():
                self._bisect(query, succeeds)

    def is_settled(self, limit: Millis | None) -> bool:
        if limit is None:
            return all(self._lower(succeeds) >= upper for succeeds, upper in self.upper.items())
        return not max(map(self._lower, self.upper)) <= limit < max(self.upper.values())

    def _lower(self, succeeds: bool) -> Millis:
        return run.duration if (run := self.slowest.get(succeeds)) else 0

    def _waits_among(self, steps: Collection[str]) -> SlotWaits:
        order = LatestStepTimes(self.model, lambda *_: 0, steps, {})
        return SlotWaits(order, self.limits, self._sizes, self._demands, self._outside)

    def _waits_of(self, step: str) -> Millis:
        return self._waits.of(step) if step in self._waits.order.begins else 0

    def _child(self, name: str) -> "DurationBounds":
        outside = {
            pool: self._waits.competing_with(name, pool) for pool in self._demands[name] if pool != RUN
        }
        if nested_parts(self.chain.steps[name]) > 1:  # The parts compete with one another too.
            outside = {pool: asked + self._demands[name][pool] for pool, asked in outside.items()}
        is_restarted = self._is_restarted or self.chain.steps[name].retries > 0
        return self._tree.bounds_of(self.chain.children[name], outside, is_restarted=is_restarted)

    def _estimate(self) -> None:
        """Bound the runs by the longest path, and play the runs that follow it."""
        for name, child in self.children.items():
            success, failure = child.upper[True], child.upper[False]
            self.limits[name] = nested_limits(
                self.chain.steps[name],
                success,
                failure,
                child.time_to_stop,
                can_be_stopped=bool(self.model.stop_rules[name]),
            )
        self._latest, upper = self._longest_path(self._waits)
        self._tighten(upper)
        cut_off = end_by_the_clock(self.model, self.alarms) + self._interval + self.time_to_stop
        self._tighten(dict.fromkeys(upper, cut_off))
        self._play_along(self._latest)
        self._play(TimedScenario())
        if self.model.facts:
            self._play(TimedScenario(facts=dict.fromkeys(self.model.facts, True)))

    def _bound_each_branch(self) -> None:
        """Bound the runs apart by which steps start, so that steps which exclude each other do not share the slots."""
        paths = [self._longest_path(self._waits_among(steps)) for steps in branches(self._session)]
        self._tighten({succeeds: max(path.upper[succeeds] for path in paths) for succeeds in self.upper})
        for path in paths:
            self._play_along(path.latest)

    def _longest_path(self, waits: SlotWaits) -> LongestPath:
        return longest_path(self.model, self.limits, waits, self._tree.time_left)

    def _tighten(self, bounds: Mapping[bool, Millis]) -> None:
        self.upper |= {succeeds: min(time, self.upper[succeeds]) for succeeds, time in bounds.items()}

    def _ask(self, query: DurationQuery, succeeds: bool, time: Millis, effort: int) -> bool:
        """Ask whether a run may take longer than this, and bring the bounds up to date."""
        if (script := query.run_longer_than(time, succeeds, effort)) is None:
            self._tighten({succeeds: time})
            return False
        self._play(
            TimedScenario(script.results, script.facts, facts_at_completion=script.facts_at_completion)
        )
        self._play(script)
        return True

    def _bisect(self, query: DurationQuery, succeeds: bool) -> None:
        """Find the solver's longest run. The slowest that is known is often that one, so it is tried as well."""
        reached, tried = 0.0, -1.0
        while (reached := max(reached, self._lower(succeeds))) < (upper := self.upper[succeeds]):
            if tried < reached == self._lower(succeeds):
                tried = reached
                reached += self._ask(query, succeeds, reached, _EFFORT)
                if (upper := self.upper[succeeds]) <= reached:
                    return
            time = _FOR_EVER if upper == math.inf else (max(reached, self._lower(succeeds)) + upper) // 2
            if self._ask(query, succeeds, time, _EFFORT):
                reached = math.inf if time == _FOR_EVER else time + 1

    def _setting(self, limits: Mapping[str, StepLimits]) -> Setting:
        stops = {
            name: run.time_to_stop for name, child in self.children.items() if (run := child.slowest_run)
        }
        return Setting(self.model, limits, self._sizes, self.alarms, self._interval, stops)

    def _play_along(self, latest: LatestStepTimes) -> None:
        for end in filter(None, latest.ends.values()):
            # Where two premises disagree, the one nearer to the end counts.
            premises = dict(reversed(latest.all_premises(end))).items()
            results = {s: r for s, r in premises if isinstance(s, str) and isinstance(r, StepStatus)}
            self._play(
                TimedScenario(results, {f: bool(r) for f, r in premises if isinstance(f, OutsideFact)})
            )

    def _play(self, script: TimedScenario) -> None:
        """Play a run, and keep it if it is the slowest so far."""
        limits = {
            name: limits_of(step) for name, step in self.chain.steps.items() if self.model.stop_rules[name]
        }
        for name, child in self.children.items():
            result = script.results.get(name, StepStatus.succeeded())
            length = known_length(self.chain.steps[name], child.chain, child.slowest, result)
            limits[name] = StepLimits(
                length,
                length,
                length,
                stop=child.time_to_stop,
                parts=self.limits[name].parts,
                pauses=self.limits[name].pauses,
            )
        run = TimedRun(self._setting(self.limits | limits), script, self._tree.time_left)
        end = run.replay.decision.end
        changed = {event.fact for event in run.replay.events if isinstance(event, FactChange)}
        guesses_the_clock = any(end is None or fact in changed for fact in self.unread_clock_facts)
        if run.replay.decision.stalled or guesses_the_clock:
            return
        for succeeds in (True, False) if end is None else (end.code == 0,):
            if succeeds not in self.slowest or run.duration > self.slowest[succeeds].duration:
                self.slowest[succeeds] = run
