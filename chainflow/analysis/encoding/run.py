"""Every run of a chain as one formula: each solution is a run, and each run is a solution.

No step starts twice, so a few variables for each step describe a run: how it turned out and, where that can
matter, when. The formula follows a run to where nothing is active, as if there were no END rules. A real run
is the part of one that comes before its first true END, so what END means is left to the question asked.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from chainflow.analysis.encoding.facts import Readings
from chainflow.analysis.encoding.order import FINISH, START, Moment, Timeline
from chainflow.analysis.encoding.order_reduction import untimed_steps
from chainflow.analysis.encoding.outcomes import Outcome
from chainflow.analysis.encoding.smt import (
    FALSE,
    TRUE,
    Formula,
    Model,
    Term,
    all_of,
    and_,
    any_of,
    equal,
    implies,
    not_,
)
from chainflow.analysis.encoding.states import History, Progress
from chainflow.analysis.model import Subject
from chainflow.analysis.monotonicity import trend_of
from chainflow.analysis.simulation.replay import Completion, DelayOver, Event, Poll, Replay
from chainflow.rules.syntax import Condition, Rule, Start, Stop, step_tests


@dataclass(frozen=True)
class Detail:
    """How much of a run the formula tells, beyond what the rules themselves need.

    With `outside_stops` any step may be stopped; without, only one that a STOP rule catches. A step that is
    told to stop may still end in any way, so where any step may be stopped, STOP rules constrain nothing.
    """

    outside_stops: bool = True
    is_timed: bool = False  # Every completion has its moment.
    starts_of: frozenset[str] = frozenset()  # So have the starts of these steps.
    conditions: tuple[Condition, ...] = ()  # They will be asked about, though no rule has them.


class Runs:
    def __init__(
        self, subject: Subject, formula: Formula, time_left: Callable[[], float], detail: Detail
    ) -> None:
        self.subject = subject
        self.formula = formula
        self._timeline = Timeline(formula, time_left)
        self._conditions, self._trends, self._starters = subject.conditions, subject.trends, subject.starters
        self._ever_held: dict[Rule, Term] = {}
        self._deadlines: dict[Rule, tuple[Moment, Term]] = {}

        trends = [*self._trends.values(), *map(trend_of, detail.conditions)]
        watched = {step for trend in trends for step in trend.watches}
        caught = (
            set() if detail.outside_stops else {step for step, rules in subject.stoppers.items() if rules}
        )
        followed = [s for s in subject.rule_set.steps if s in watched or s in caught or s in detail.starts_of]
        compared = {step for trend in trends if not trend.is_monotone for step in trend.steps}
        # Any completion at all can be the one whose evaluation sees a followed step under way, or a fact change.
        is_timed = detail.is_timed or followed or any(trend.drifts for trend in trends)
        self._untimed = [] if is_timed else untimed_steps(self._starters, self._trends, compared)
        self.outcomes = self._declare_outcomes(detail.conditions)
        self._polls = self._declare_polls(len(caught))
        self.history = self._declare_history(followed, watched)

        for step in subject.rule_set.steps:
            self._require_start(step)
            self._require_stall_to_last(step)
            if not detail.outside_stops:
                self._require_stop_by_rule(step)
        if is_timed:
            for term in self._completions_follow_starts():
                formula.require(term)
        else:
            formula.postponed = self._completions_follow_starts

    def ever_held(self, rule: Rule) -> Term:
        if rule not in self._ever_held:
            term = self.held_before(rule, FINISH)
            is_shared = _has_many_targets(rule) or rule in self.subject.ends
            self._ever_held[rule] = self.formula.named(term) if is_shared else term
        return self._ever_held[rule]

    def held_before(self, rule: Rule, limit: Moment) -> Term:
        return self.history.held_before(self._conditions[rule], self._trends[rule], limit)

    @cached_property
    def never_ends(self) -> Term:
        """No END rule holds at any evaluation."""
        return self.formula.named(not_(any_of(map(self.ever_held, self.subject.ends))))

    @cached_property
    def is_polling(self) -> Term:
        """At the finish, a polled fact could still start a step or end the run."""
        rules = [rule for rule, trend in self._trends.items() if trend.drifts and self.subject.rule_set.polls]
        hopes = (and_(self._has_work_left(r), self.history.could_hold(self._conditions[r])) for r in rules)
        return self.formula.named(any_of(hopes))

    @cached_property
    def is_steady(self) -> Term:
        """No outside fact changes, and no evaluation is due to the interval."""
        return and_(self.history.readings.are_steady, not_(any_of(self._polls.values())))

    def replay(self, model: Model) -> Replay:
        """The real run that a solution describes: as far as its first END, by the function that decides runs."""
        readings = self.history.readings
        run = Replay(self.subject.rule_set, facts=readings.values(model, START))
        for moment, event in self._events(model):
            if moment in self.history.evaluations:
                run.follow(readings.changes(model, moment, run.snapshot.facts))
            run.follow([event])
        return run

    def _events(self, model: Model) -> list[tuple[Moment, Event]]:
        completions = self.history.completions
        ran = {step: Completion(step, o.status(model)) for step, o in self.outcomes.items() if model[o.ran]}
        timed: list[tuple[Moment, Event]] = [
            (at, ran[step]) for step, at in completions.items() if step in ran
        ]
        timed += [(moment, Poll()) for moment, happens in self._polls.items() if model[happens]]
        timed += [
            (progress.delay_over, DelayOver(step))
            for step, progress in self.history.progress.items()
            if step in ran
            and model[progress.delayed]
            and progress.delay_over.position(model) < completions[step].position(model)
        ]
        timed.sort(key=lambda entry: entry[0].position(model))
        return timed + [(FINISH, ran[step]) for step in self._untimed if step in ran]

    def _declare_outcomes(self, further: tuple[Condition, ...]) -> dict[str, Outcome]:
        tests = {step: list(known) for step, known in self.subject.tests.items()}
        for condition in further:
            for test in step_tests(condition):
                tests[test.step].append(test)
        rule_set, nature = self.subject.rule_set, self.subject.nature
        return {
            step: Outcome(self.formula, tests[step], nature(step), has_own_way=step not in rule_set.skipped)
            for step in rule_set.steps
        }

    def _declare_polls(self, steps_to_catch: int) -> dict[Moment, Term]:
        """A poll matters only if a volatile rule fires at it or a STOP catches a step, and each does so once."""
        useful = steps_to_catch + sum(trend.is_volatile for trend in self._trends.values())
        return {
            self._timeline.distinct_moment("poll"): self.formula.boolean("polled")
            for _ in range(useful if self.subject.rule_set.polls else 0)
        }

    def _declare_history(self, followed: list[str], watched: set[str]) -> History:
        untimed = set(self._untimed)
        completions = {
            s: self._timeline.distinct_moment("completed") for s in self.outcomes if s not in untimed
        }
        progress = {}
        for step in followed:
            started = self._timeline.free_moment("started")
            can_wait = step not in self.subject.rule_set.skipped and any(map(_delays, self._starters[step]))
            if step in watched and can_wait:
                delayed = self.formula.boolean("delayed")
                progress[step] = Progress(started, delayed, self._timeline.distinct_moment("delay_over"))
            else:
                progress[step] = Progress(started, FALSE, FINISH)
        evaluations = {moment: self.outcomes[step].ran for step, moment in completions.items()} | self._polls
        readings = Readings(self.formula, self._timeline, self.subject.facts, list(evaluations))
        return History(self._timeline, self.outcomes, completions, progress, evaluations, readings)

    def _has_work_left(self, rule: Rule) -> Term:
        if isinstance(rule.action, Start):
            return not_(all_of(self.outcomes[step].ran for step in rule.action.steps))
        return FALSE if isinstance(rule.action, Stop) else TRUE

    def _require_stall_to_last(self, step: str) -> None:
        """A nested chain that stalls is stopped by a STOP rule that holds, and so counts as stopped."""
        if (stalled := self.outcomes[step].stalled) != FALSE:
            for rule in self.subject.stoppers[step]:
                drifts = self._trends[rule].drifts
                holds = self.ever_held(rule) if drifts else self.history.holds(self._conditions[rule], FINISH)
                self.formula.require(implies(stalled, not_(holds)))

    def _require_start(self, step: str) -> None:
        """A step runs if and only if a rule starts it."""
        ran, rules = self.outcomes[step].ran, self._starters[step]
        self.formula.require(equal(ran, any_of(map(self.ever_held, rules))))
        if step in self.history.progress:
            self.formula.require(implies(ran, self._starts_at_first_chance(step)))

    def _completions_follow_starts(self) -> Iterator[Term]:
        for step, completion in self.history.completions.items():
            if step not in self.history.progress:
                fired = any_of(self._fired_before(rule, completion) for rule in self._starters[step])
                yield implies(self.outcomes[step].ran, fired)

    def _starts_at_first_chance(self, step: str) -> Term:
        rules, progress = self._starters[step], self.history.progress[step]
        firing = {rule: self.history.holds(self._conditions[rule], progress.started) for rule in rules}
        terms = [
            any_of(firing.values()),
            not_(any_of(self.held_before(rule, progress.started) for rule in rules)),
            self._timeline.before(progress.started, self.history.completions[step]),
            self._timeline.before(progress.started, progress.delay_over),
        ]
        # Other conditions change only at completions, so their first true moment is an evaluation anyway.
        if any(self._trends[rule].is_volatile for rule in rules):
            terms.append(self.history.is_evaluation(progress.started))
        if progress.delayed != FALSE:
            at_once = any_of(term for rule, term in firing.items() if not _delays(rule))
            terms.append(equal(progress.delayed, not_(at_once)))
        return and_(*terms)

    def _fired_before(self, rule: Rule, completion: Moment) -> Term:
        if not _has_many_targets(rule):
            return self.held_before(rule, completion)
        # One moment between the firing and all of its steps saves spelling out the condition for each.
        if rule not in self._deadlines:
            deadline = self._timeline.distinct_moment("fired")
            self._deadlines[rule] = deadline, self.formula.named(self.held_before(rule, deadline))
        deadline, fired = self._deadlines[rule]
        return and_(fired, self._timeline.before(deadline, completion))

    def _require_stop_by_rule(self, step: str) -> None:
        """A step is stopped only if an evaluation finds it under way while a STOP rule for it holds."""
        caught = FALSE
        if rules := self.subject.stoppers[step]:
            started, completion = self.history.progress[step].started, self.history.completions[step]
            moment = self._timeline.free_moment("caught")
            caught = and_(
                self.history.is_evaluation(moment),
                self._timeline.before(started, moment),
                self._timeline.before(moment, completion),
                any_of(self.history.holds(self._conditions[rule], moment) for rule in rules),
            )
        self.formula.require(implies(self.outcomes[step].stopped, caught))


def _delays(rule: Rule) -> bool:
    return isinstance(rule.action, Start) and bool(rule.action.delay)


def _has_many_targets(rule: Rule) -> bool:
    return isinstance(rule.action, Start | Stop) and len(rule.action.steps) > 1
