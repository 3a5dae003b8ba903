"""Encode where a run ends: at the first evaluation at which an END rule holds."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from chainflow.analysis.encoding.run import RunEncoding
from chainflow.analysis.encoding.smt import Term, all_of, and_, any_of, constant, equal, implies, not_, or_
from chainflow.rules.syntax import STATE_WORDS, Condition, End, Rule, StateIn


class TerminationEncoding:
    """These terms describe the real run, up to its end. Every completion in `runs` must be timed.

    `last`: the moment of the final evaluation, at which an END first holds or after which nothing happens.
    `true_ends`: for each END rule, that it holds then. `ends_by_rule`: one of them does.
    `succeeds`, `fails`: the run ends with code 0, or with another, by an END rule or by OTHERWISE.
    `is_over`: it has ended or stalled, and does not poll any more.
    """

    def __init__(self, runs: RunEncoding) -> None:
        self.runs = runs
        formula, states, model = runs.formula, runs.states, runs.model
        self.last = states.order.free_moment("last")
        self.true_ends = {r: formula.define(self.holds(model.conditions[r])) for r in model.end_rules}
        self.ends_by_rule = by_rule = formula.define(any_of(self.true_ends.values()))
        is_exhausted = all_of(
            implies(happens, states.order.no_later(moment, self.last))
            for moment, happens in states.evaluations.items()
        )
        formula.require(states.is_evaluation(self.last))
        formula.require(not_(any_of(runs.held_before(rule, self.last) for rule in model.end_rules)))
        formula.require(or_(by_rule, is_exhausted))

        by_otherwise = and_(constant(bool(model.otherwise)), not_(by_rule), not_(runs.is_polling))
        failing = [and_(self.true_ends[r], not_(self.is_zero(end))) for r, end in model.end_rules.items()]
        failing += [and_(by_otherwise, not_(self.is_zero(end))) for end in model.otherwise]
        self.fails = formula.define(any_of(failing))
        self.succeeds = and_(or_(by_rule, by_otherwise), not_(self.fails))
        self.is_over = or_(by_rule, not_(runs.is_polling))

    def holds(self, condition: Condition) -> Term:
        """Encode that the condition is true at the final evaluation."""
        return self.runs.states.holds(condition, self.last)

    def is_zero(self, end: End) -> Term:
        """Encode that this END would give code 0 at the final evaluation."""
        if end.code_of is None:
            return constant(end.code == 0)
        return self.holds(StateIn(end.code_of, STATE_WORDS["SUCCEEDED"]))

    def started(self, step: str) -> Term:
        """Encode that the step starts before the run ends."""
        return any_of(self.runs.held_before(rule, self.last) for rule in self.runs.model.start_rules[step])

    def fires(self, rule: Rule) -> Term:
        """Encode that the rule holds at an evaluation at which no END keeps it from acting."""
        if rule in self.true_ends:
            return self.true_ends[rule]
        at_last = and_(self.holds(self.runs.model.conditions[rule]), not_(self.ends_by_rule))
        return or_(self.runs.held_before(rule, self.last), at_last)

    def has_result(self, step: str) -> Term:
        return self.runs.states.has_result(step, self.last)

    def cuts_off(self, on_success: Iterable[str], on_any_end: Iterable[str]) -> Term:
        """Encode that one of these steps is still active when the run succeeds, or when it ends in any way."""
        return or_(and_(self.succeeds, self._is_any_active(on_success)), self._is_any_active(on_any_end))

    def hides_failure(self, handlers: Mapping[str, Iterable[str]]) -> Term:
        """Encode that the run succeeds, although a step has failed and none of its handlers has completed."""
        unhandled = (
            and_(outcome.failed, self.has_result(step), not_(any_of(map(self.has_result, handlers[step]))))
            for step, outcome in self.runs.outcomes.items()
        )
        return and_(self.succeeds, any_of(unhandled))

    def ends_disagree(self, rules_by_end: Mapping[End, Iterable[Rule]]) -> Term:
        """Encode that two END rules hold with different codes. A step's code counts only as 0 or not."""

        def differ(a: End, b: End) -> Term:
            return not_(equal(self.is_zero(a), self.is_zero(b))) if a.code_of or b.code_of else constant(True)

        holds = {end: any_of(self.true_ends[rule] for rule in rules) for end, rules in rules_by_end.items()}
        return any_of(and_(holds[a], holds[b], differ(a, b)) for a, b in combinations(holds, 2))

    def starts_without(self, step: str, guard: Condition) -> Term:
        states = self.runs.states
        return and_(self.started(step), not_(states.holds(guard, states.progress[step].started)))

    def overlap(self, steps: Sequence[str]) -> Term:
        """Encode that two of these steps are active at once: each starts before the other completes."""
        states = self.runs.states

        def starts_before_end(step: str, other: str) -> Term:
            return states.order.before(states.progress[step].started, states.completions[other])

        started = {step: self.runs.formula.define(self.started(step)) for step in steps}
        return any_of(
            and_(started[a], started[b], starts_before_end(a, b), starts_before_end(b, a))
            for a, b in combinations(steps, 2)
        )

    def is_over_without(self, premise: Condition, conclusion: Condition) -> Term:
        return and_(self.is_over, self.holds(premise), not_(self.holds(conclusion)))

    def _is_any_active(self, steps: Iterable[str]) -> Term:
        return any_of(and_(self.started(step), not_(self.has_result(step))) for step in steps)
