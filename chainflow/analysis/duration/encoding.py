"""Ask the solver for a run that lasts longer than some time. It sees what STOP and END rules cut short.

The moments of the usual encoding become times, which the steps' limits keep from being too far apart. Every real run
is a solution. Not every solution is a real run, since most lower limits are left out: so a solution is only a script.
"""

import math
from collections.abc import Callable, Mapping

from chainflow.analysis.budget import TimeLeft
from chainflow.analysis.duration.clock import Alarm
from chainflow.analysis.duration.limits import TIMEOUT, Millis, millis
from chainflow.analysis.duration.timeline import Setting, TimedScenario
from chainflow.analysis.encoding.formula import Solution
from chainflow.analysis.encoding.order import START, Moment
from chainflow.analysis.encoding.query import SolverQuery
from chainflow.analysis.encoding.run import EncodingOptions
from chainflow.analysis.encoding.smt import FALSE, TRUE, Term, and_, any_of, implies, not_, or_
from chainflow.protocols.states import StepStatus
from chainflow.rules.syntax import OutsideFact, Start


class DurationQuery:
    """`waits` gives how long a step can wait for slots, and `latest` when some steps are known to have completed."""

    def __init__(
        self,
        setting: Setting,
        waits: Callable[[str], Millis],
        latest: Mapping[str, Millis],
        time_left: TimeLeft,
    ) -> None:
        self._setting, self._model, self._waits = setting, setting.model, waits
        steps, alarms = self._model.rule_set.steps, setting.alarms
        options = EncodingOptions(
            outside_stops=False, is_timed=True, starts_of=frozenset(steps), further_polls=len(alarms)
        )
        self._query = SolverQuery(self._model, time_left, options)
        self._states, self._outcomes = self._query.runs.states, self._query.runs.outcomes
        self._require = self._query.runs.formula.require
        # Events of one millisecond still come one by one, so each limit has a tick to spare for every moment.
        # A millisecond has so many ticks that all of those together stay below it.
        self._spare = len(self._states.evaluations) + 2 * len(steps) + 2
        self._ticks = self._spare * (2 * len(steps) + 4 * len(alarms) + 2)
        self._require(self._query.no_nested_stop)
        for step in steps:
            self._limit_step(step)
            self._limit_stop(step)
        for fact, alarm in alarms.items():
            self._require_alarm(fact, alarm)
        # These follow from the rest, but spare the solver a walk along every path.
        for step, time in latest.items():
            self._require(
                implies(self._outcomes[step].ran, not_(self._is_past(self._states.completions[step], time)))
            )

    def run_longer_than(self, time: Millis, succeeds: bool, effort: int) -> TimedScenario | None:
        """Return a script for a run that succeeds, or fails, after that time or never. None proves there is none."""
        query, completions = self._query, self._states.completions
        end = query.termination
        is_late = {step: self._is_past(moment, time) for step, moment in completions.items()}
        stop_slowly = (
            and_(end.started(step), is_late[step], self._is_past(end.last, time - stop))
            for step, limits in self._setting.limits.items()
            if (stop := limits.stop)
        )
        by_rule = and_(end.ends_by_rule, or_(self._is_past(end.last, time), *stop_slowly))
        works_on = and_(
            not_(end.ends_by_rule), any_of(and_(self._outcomes[s].ran, is_late[s]) for s in is_late)
        )
        ends_late = and_(end.succeeds if succeeds else end.fails, or_(by_rule, works_on))
        solution = query.find(or_(ends_late, not_(end.is_over)), effort=effort)
        return None if solution is None else self._script(solution)

    def _is_past(self, moment: Moment, time: Millis) -> Term:
        if time == math.inf or time < 0:
            return TRUE if time < 0 else FALSE
        return f"(>= {moment.time} {int(time + 1) * self._ticks})"

    def _within(self, later: Moment, earlier: Moment, span: Millis, spares: int = 1) -> Term:
        if span == math.inf:
            return TRUE
        ticks = int(span) * self._ticks + spares * self._spare
        gap = later.time if earlier is START else f"(- {later.time} {earlier.time})"
        return f"(<= {gap} {ticks})"

    def _delays(self, step: str) -> dict[Millis, list[Term]]:
        """Return each delay that the step can have, with the conditions of its rules at the step's start."""
        found: dict[Millis, list[Term]] = {}
        for rule in self._model.start_rules[step]:
            assert isinstance(rule.action, Start)
            delay = 0 if self._model.step(step).is_skipped else millis(rule.action.delay)
            holds = self._states.holds(self._model.conditions[rule], self._states.progress[step].started)
            found.setdefault(delay, []).append(holds)
        return found

    def _limit_step(self, step: str) -> None:
        outcome, limits, delays = self._outcomes[step], self._setting.limits[step], self._delays(step)
        started, completion = self._states.progress[step].started, self._states.completions[step]
        success, other = limits.longest(StepStatus.succeeded()), limits.longest(TIMEOUT)
        for delay, conditions in delays.items():
            applies, before = any_of(conditions) if len(delays) > 1 else TRUE, delay + self._waits(step)
            self._require(
                implies(
                    and_(outcome.ran, applies),
                    self._within(completion, started, before + max(success, other)),
                )
            )
            self._require(
                implies(and_(outcome.succeeded, applies), self._within(completion, started, before + success))
            )
            if other < success:
                self._require(
                    implies(and_(outcome.failed, applies), self._within(completion, started, before + other))
                )
        if shortest := min(delays, default=0):
            is_early = self._within(completion, started, shortest, spares=-1)
            self._require(implies(and_(outcome.ran, is_early), outcome.stopped))

    def _limit_stop(self, step: str) -> None:
        """Require that the step ends within its time to stop, after any evaluation at which a STOP rule catches it."""
        states, stop = self._states, self._setting.limits[step].stop
        started, completion = states.progress[step].started, states.completions[step]
        for rule in self._model.stop_rules[step]:
            for moment, happens in states.evaluations.items():
                if moment != completion:
                    holds = states.holds(self._model.conditions[rule], moment)
                    catches = and_(
                        self._outcomes[step].ran, happens, states.order.before(started, moment), holds
                    )
                    self._require(implies(catches, self._within(completion, moment, stop)))

    def _require_alarm(self, fact: OutsideFact, alarm: Alarm) -> None:
        """Require that every evaluation after the alarm's time sees it, and that a poll brings one soon enough."""
        is_set, since, after = TRUE, START, alarm.after
        if alarm.since:
            step = alarm.since.step
            is_set, since = self._outcomes[step].ran, self._states.completions[step]
            if alarm.since.name == "start_date":
                # A step that ends before it has surely begun may have no start date.
                lead = max(self._delays(step), default=0) + self._waits(step)
                completion, since = since, self._states.progress[step].started
                has_worked = FALSE if self._model.step(step).is_skipped else self._outcomes[step].succeeded
                is_set = and_(is_set, or_(has_worked, not_(self._within(completion, since, lead))))
                after += lead
        in_time = []
        for moment, happens in self._states.evaluations.items():
            if moment != since:
                is_due = and_(happens, not_(self._within(moment, since, after)))
                value = self._states.facts.at(fact, moment)
                self._require(implies(and_(is_set, is_due), value if alarm.truth else not_(value)))
                in_time.append(
                    and_(is_due, self._within(moment, since, after + self._setting.interval, spares=2))
                )
        if max(self._setting.interval, after) < math.inf:
            self._require(implies(is_set, any_of(in_time)))

    def _script(self, solution: Solution) -> TimedScenario:
        states = self._states
        ran = {step: outcome for step, outcome in self._outcomes.items() if solution[outcome.ran]}
        completions = set(states.completions.values())
        polls = [
            at for at, happens in states.evaluations.items() if at not in completions and solution[happens]
        ]
        # The ranks break ties between equal times.
        in_order = sorted(ran, key=lambda step: states.completions[step].position(solution))
        times = {
            step: solution[states.completions[step].time] // self._ticks + index / len(ran)
            for index, step in enumerate(in_order)
        }
        return TimedScenario(
            results={step: outcome.status(solution) for step, outcome in ran.items()},
            facts=states.facts.values(solution, START),
            completions=times,
            facts_at_completion={
                step: states.facts.values(solution, states.completions[step]) for step in ran
            },
            facts_at_time=[
                (solution[at.time] // self._ticks, states.facts.values(solution, at)) for at in polls
            ],
        )
