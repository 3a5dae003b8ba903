"""Encode every run of a chain as one formula: each solution is a run, and each run is a solution.

No step starts twice, so a few variables for each step describe a run: how it turns out (`outcomes`) and, where
that can matter, when it completes (`order`). `states` says what the rules see of these, and of the `facts`.
The constraints here tie them together: a step runs if and only if one of its START rules ever holds, and it
completes only after one has held.

The formula follows a run to its finish, where nothing is active, as if there were no END rules. A run stalls
if no END rule ever holds on the way. Otherwise the real run is the part up to the first END: see `termination`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from chainflow.analysis.budget import TimeLeft
from chainflow.analysis.encoding.facts import FactVars
from chainflow.analysis.encoding.formula import Formula, Solution
from chainflow.analysis.encoding.order import FINISH, START, Moment, OrderEncoding, untimed_steps
from chainflow.analysis.encoding.outcomes import OutcomeVars
from chainflow.analysis.encoding.smt import FALSE, TRUE, Term, all_of, and_, any_of, equal, implies, not_
from chainflow.analysis.encoding.states import ProgressVars, StateEncoding
from chainflow.analysis.model import ChainModel
from chainflow.analysis.monotonicity import monotonicity_of
from chainflow.analysis.simulation.replay import Completion, DelayOver, Event, Poll, Replay
from chainflow.rules.syntax import Condition, Rule, Start, Stop, step_tests


@dataclass(frozen=True)
class EncodingOptions:
    """The options say how much of a run the formula describes, beyond what the rules themselves need.

    With `outside_stops` any step may be stopped; without, only one that a STOP rule catches. A step that is
    told to stop may still end in any way, so where any step may be stopped, STOP rules constrain nothing.
    """

    outside_stops: bool = True
    is_timed: bool = False  # Every completion has its moment.
    starts_of: frozenset[str] = frozenset()  # So have the starts of these steps.
    conditions: tuple[Condition, ...] = ()  # They will be asked about, though no rule has them.
    further_polls: int = 0  # Polls that must happen, whether or not a rule fires at them.


class RunEncoding:
    """This adds the variables and constraints of one run to a formula, and reads the run from a solution."""

    def __init__(
        self, model: ChainModel, formula: Formula, time_left: TimeLeft, options: EncodingOptions
    ) -> None:
        self.model = model
        self.formula = formula
        self._order = OrderEncoding(formula, time_left)
        self._conditions = model.conditions
        self._ever_held: dict[Rule, Term] = {}
        self._firings: dict[Rule, tuple[Moment, Term]] = {}

        # A step is tracked if its start needs a moment too: its progress is watched, or a STOP may catch it.
        conditions = [*model.monotonicity.values(), *map(monotonicity_of, options.conditions)]
        watched = {step for condition in conditions for step in condition.progress_of}
        compared = {step for condition in conditions if not condition.is_monotone for step in condition.steps}
        caught = {step for step, rules in model.stop_rules.items() if rules and not options.outside_stops}
        tracked = [s for s in model.rule_set.steps if s in watched or s in caught or s in options.starts_of]
        # The evaluation after any completion at all can see a tracked step under way, or a fact change.
        is_timed = options.is_timed or tracked or any(condition.is_polled for condition in conditions)
        self._untimed = [] if is_timed else untimed_steps(model, compared)
        self.outcomes = self._declare_outcomes(options.conditions)
        self._polls = self._declare_polls(len(caught) + options.further_polls)
        self.states = self._declare_states(tracked, watched)

        for step in model.rule_set.steps:
            self._require_start(step)
            self._require_no_stop_rule_if_stalled(step)
            if not options.outside_stops:
                self._require_stop_by_rule(step)
        if is_timed:
            for term in self._completions_follow_starts():
                formula.require(term)
        else:
            formula.postponed = self._completions_follow_starts

    def ever_held(self, rule: Rule) -> Term:
        """Encode that the rule's condition is true at some evaluation."""
        if rule not in self._ever_held:
            term = self.held_before(rule, FINISH)
            is_shared = _has_many_targets(rule) or rule in self.model.end_rules
            self._ever_held[rule] = self.formula.define(term) if is_shared else term
        return self._ever_held[rule]

    def held_before(self, rule: Rule, limit: Moment) -> Term:
        return self.states.held_before(self._conditions[rule], self.model.monotonicity[rule], limit)

    @cached_property
    def never_ends(self) -> Term:
        """Encode that no END rule holds at any evaluation."""
        return self.formula.define(not_(any_of(map(self.ever_held, self.model.end_rules))))

    @cached_property
    def is_polling(self) -> Term:
        """Encode that, at the finish, a polled fact could still start a step or end the run."""
        rules = self.model.polled_rules if self.model.rule_set.polls else []
        can_act = (and_(self._has_work_left(r), self.states.could_hold(self._conditions[r])) for r in rules)
        return self.formula.define(any_of(can_act))

    @cached_property
    def has_constant_facts(self) -> Term:
        """Encode that no outside fact changes, and that no evaluation is due to the interval."""
        return and_(self.states.facts.are_constant, not_(any_of(self._polls.values())))

    def has_same_inputs(self, other: "RunEncoding") -> Term:
        """Encode that a step of both runs has one result, no fact differs, and nothing stops in the other."""
        results = (
            implies(and_(mine.ran, theirs.ran), all_of(map(equal, mine.variables, theirs.variables)))
            for mine, theirs in zip(self.outcomes.values(), other.outcomes.values(), strict=True)
        )
        facts = map(equal, self.states.facts.at_start.values(), other.states.facts.at_start.values())
        no_stops = (not_(outcome.stopped) for outcome in other.outcomes.values())
        return and_(*results, *facts, *no_stops, self.has_constant_facts, other.has_constant_facts)

    def replay(self, solution: Solution) -> Replay:
        """Play the run that a solution describes through the real deciding function, up to its first END."""
        facts = self.states.facts
        run = Replay(self.model.rule_set, facts=facts.values(solution, START))
        for moment, event in self._events(solution):
            if moment in self.states.evaluations:
                run.play_while_running(facts.changes(solution, moment, run.snapshot.facts))
            run.play_while_running([event])
        return run

    def _events(self, solution: Solution) -> list[tuple[Moment, Event]]:
        completions = self.states.completions
        ran = {s: Completion(s, o.status(solution)) for s, o in self.outcomes.items() if solution[o.ran]}
        timed: list[tuple[Moment, Event]] = [(at, ran[s]) for s, at in completions.items() if s in ran]
        timed += [(moment, Poll()) for moment, happens in self._polls.items() if solution[happens]]
        for step, progress in self.states.progress.items():
            is_delayed = step in ran and solution[progress.delayed]
            if is_delayed and progress.delay_over.position(solution) < completions[step].position(solution):
                timed.append((progress.delay_over, DelayOver(step)))
        timed.sort(key=lambda entry: entry[0].position(solution))
        return timed + [(FINISH, ran[step]) for step in self._untimed if step in ran]

    def _declare_outcomes(self, extra_conditions: tuple[Condition, ...]) -> dict[str, OutcomeVars]:
        tests = {step: list(known) for step, known in self.model.tests.items()}
        for condition in extra_conditions:
            for test in step_tests(condition):
                tests[test.step].append(test)
        return {step: OutcomeVars(self.formula, tests[step], self.model.step(step)) for step in tests}

    def _declare_polls(self, besides_rules: int) -> dict[Moment, Term]:
        """Declare each poll's moment, and whether it happens.

        A poll matters only if a volatile rule fires at it or a STOP catches a step, and each does so once.
        """
        useful = besides_rules + sum(each.is_volatile for each in self.model.monotonicity.values())
        return {
            self._order.distinct_moment("poll"): self.formula.new_bool("polled")
            for _ in range(useful if self.model.rule_set.polls else 0)
        }

    def _declare_states(self, tracked: list[str], watched: set[str]) -> StateEncoding:
        untimed = set(self._untimed)
        completions = {s: self._order.distinct_moment("completed") for s in self.outcomes if s not in untimed}
        progress = {}
        for step in tracked:
            started = self._order.free_moment("started")
            can_wait = any(map(_has_delay, self.model.start_rules[step]))
            if step in watched and can_wait and not self.model.step(step).is_skipped:
                delayed = self.formula.new_bool("delayed")
                progress[step] = ProgressVars(started, delayed, self._order.distinct_moment("delay_over"))
            else:
                progress[step] = ProgressVars(started, FALSE, FINISH)
        evaluations = {moment: self.outcomes[step].ran for step, moment in completions.items()} | self._polls
        facts = FactVars(self.formula, self._order, self.model.facts, list(evaluations))
        return StateEncoding(self._order, self.outcomes, completions, progress, evaluations, facts)

    def _has_work_left(self, rule: Rule) -> Term:
        if isinstance(rule.action, Start):
            return not_(all_of(self.outcomes[step].ran for step in rule.action.steps))
        return FALSE if isinstance(rule.action, Stop) else TRUE

    def _require_no_stop_rule_if_stalled(self, step: str) -> None:
        """Require that no STOP rule holds for a stalled nested chain, which would then count as stopped."""
        if (stalled := self.outcomes[step].stalled) != FALSE:
            for rule in self.model.stop_rules[step]:
                if self.model.monotonicity[rule].is_polled:
                    self.formula.require(implies(stalled, not_(self.ever_held(rule))))
                else:
                    self.formula.require(implies(stalled, not_(self.states.holds(self._conditions[rule]))))

    def _require_start(self, step: str) -> None:
        """Require that the step runs if and only if a rule starts it."""
        ran, rules = self.outcomes[step].ran, self.model.start_rules[step]
        self.formula.require(equal(ran, any_of(map(self.ever_held, rules))))
        if step in self.states.progress:
            self.formula.require(implies(ran, self._starts_when_rule_first_holds(step)))

    def _completions_follow_starts(self) -> Iterator[Term]:
        for step, completion in self.states.completions.items():
            if step not in self.states.progress:
                fired = any_of(self._fired_before(rule, completion) for rule in self.model.start_rules[step])
                yield implies(self.outcomes[step].ran, fired)

    def _starts_when_rule_first_holds(self, step: str) -> Term:
        rules, progress = self.model.start_rules[step], self.states.progress[step]
        firing = {rule: self.states.holds(self._conditions[rule], progress.started) for rule in rules}
        terms = [
            any_of(firing.values()),
            not_(any_of(self.held_before(rule, progress.started) for rule in rules)),
            self._order.before(progress.started, self.states.completions[step]),
            self._order.before(progress.started, progress.delay_over),
        ]
        # Other conditions change only at completions, so their first true moment is an evaluation anyway.
        if any(self.model.monotonicity[rule].is_volatile for rule in rules):
            terms.append(self.states.is_evaluation(progress.started))
        if progress.delayed != FALSE:
            at_once = any_of(term for rule, term in firing.items() if not _has_delay(rule))
            terms.append(equal(progress.delayed, not_(at_once)))
        return and_(*terms)

    def _fired_before(self, rule: Rule, completion: Moment) -> Term:
        if not _has_many_targets(rule):
            return self.held_before(rule, completion)
        # One moment between the firing and all of its steps saves spelling out the condition for each.
        if rule not in self._firings:
            fired_at = self._order.distinct_moment("fired")
            self._firings[rule] = fired_at, self.formula.define(self.held_before(rule, fired_at))
        fired_at, fired = self._firings[rule]
        return and_(fired, self._order.before(fired_at, completion))

    def _require_stop_by_rule(self, step: str) -> None:
        """Require that the step is stopped only if an evaluation finds it active while a STOP rule holds."""
        caught = FALSE
        if rules := self.model.stop_rules[step]:
            started, completion = self.states.progress[step].started, self.states.completions[step]
            moment = self._order.free_moment("caught")
            caught = and_(
                self.states.is_evaluation(moment),
                self._order.before(started, moment),
                self._order.before(moment, completion),
                any_of(self.states.holds(self._conditions[rule], moment) for rule in rules),
            )
        self.formula.require(implies(self.outcomes[step].stopped, caught))


def _has_delay(rule: Rule) -> bool:
    return isinstance(rule.action, Start) and bool(rule.action.delay)


def _has_many_targets(rule: Rule) -> bool:
    return isinstance(rule.action, Start | Stop) and len(rule.action.steps) > 1
