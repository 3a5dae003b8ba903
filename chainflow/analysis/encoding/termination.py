"""The real run within a solution: the part of it up to the first END that holds."""

from chainflow.analysis.encoding.run import RunEncoding
from chainflow.analysis.encoding.smt import Term, all_of, and_, any_of, constant, implies, not_, or_
from chainflow.rules.syntax import STATE_WORDS, Condition, End, Rule, StateIn


class TerminationEncoding:
    """Needs runs in which every completion is timed. `last` is the run's final evaluation."""

    def __init__(self, runs: RunEncoding) -> None:
        self.runs = runs
        formula, states, model = runs.formula, runs.states, runs.model
        self.last = states.order.free_moment("last")
        self.true_ends = {
            rule: formula.define(self.holds(model.conditions[rule])) for rule in model.end_rules
        }
        self.ends_by_rule = by_rule = formula.define(any_of(self.true_ends.values()))
        is_exhausted = all_of(
            implies(happens, states.order.no_later(moment, self.last))
            for moment, happens in states.evaluations.items()
        )
        formula.require(states.is_evaluation(self.last))
        formula.require(not_(any_of(runs.held_before(rule, self.last) for rule in model.end_rules)))
        formula.require(or_(by_rule, is_exhausted))

        by_otherwise = and_(constant(bool(model.otherwise)), not_(by_rule), not_(runs.is_polling))
        failing = [
            and_(holds, not_(self.is_zero(model.end_rules[rule]))) for rule, holds in self.true_ends.items()
        ]
        failing += [and_(by_otherwise, not_(self.is_zero(end))) for end in model.otherwise]
        self.ends = or_(by_rule, by_otherwise)
        self.fails = formula.define(any_of(failing))
        self.succeeds = and_(self.ends, not_(self.fails))
        # It has ended or stalled, and does not poll any more.
        self.is_over = or_(by_rule, not_(runs.is_polling))

    def holds(self, condition: Condition) -> Term:
        """At the final evaluation."""
        return self.runs.states.holds(condition, self.last)

    def is_zero(self, end: End) -> Term:
        if end.code_of is None:
            return constant(end.code == 0)
        return self.holds(StateIn(end.code_of, STATE_WORDS["SUCCEEDED"]))

    def started(self, step: str) -> Term:
        return any_of(self.runs.held_before(rule, self.last) for rule in self.runs.model.start_rules[step])

    def fires(self, rule: Rule) -> Term:
        """The rule holds at an evaluation at which no END keeps it from acting."""
        if rule in self.true_ends:
            return self.true_ends[rule]
        at_last = and_(self.holds(self.runs.model.conditions[rule]), not_(self.ends_by_rule))
        return or_(self.runs.held_before(rule, self.last), at_last)

    def has_result(self, step: str) -> Term:
        return self.runs.states.has_result(step, self.last)
