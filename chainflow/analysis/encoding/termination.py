"""The real run within a solution: the part of it up to the first END that holds."""

from chainflow.analysis.encoding.run import Runs
from chainflow.analysis.encoding.smt import Term, all_of, and_, any_of, implies, not_, or_, truth
from chainflow.rules.syntax import STATE_WORDS, Condition, End, Rule, StateIn


class Course:
    """Needs runs in which every completion is timed. `last` is the run's final evaluation."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        formula, history, subject = runs.formula, runs.history, runs.subject
        self.last = history.timeline.free_moment("last")
        self.true_ends = {rule: formula.named(self.holds(subject.conditions[rule])) for rule in subject.ends}
        self.ends_by_rule = by_rule = formula.named(any_of(self.true_ends.values()))
        is_exhausted = all_of(
            implies(happens, history.timeline.no_later(moment, self.last))
            for moment, happens in history.evaluations.items()
        )
        formula.require(history.is_evaluation(self.last))
        formula.require(not_(any_of(runs.held_before(rule, self.last) for rule in subject.ends)))
        formula.require(or_(by_rule, is_exhausted))

        by_otherwise = and_(truth(bool(subject.otherwise)), not_(by_rule), not_(runs.is_polling))
        failing = [
            and_(holds, not_(self.is_zero(subject.ends[rule]))) for rule, holds in self.true_ends.items()
        ]
        failing += [and_(by_otherwise, not_(self.is_zero(end))) for end in subject.otherwise]
        self.ends = or_(by_rule, by_otherwise)
        self.fails = formula.named(any_of(failing))
        self.succeeds = and_(self.ends, not_(self.fails))
        # It has ended or stalled, and does not poll any more.
        self.is_over = or_(by_rule, not_(runs.is_polling))

    def holds(self, condition: Condition) -> Term:
        """At the final evaluation."""
        return self.runs.history.holds(condition, self.last)

    def is_zero(self, end: End) -> Term:
        if end.code_of is None:
            return truth(end.code == 0)
        return self.holds(StateIn(end.code_of, STATE_WORDS["SUCCEEDED"]))

    def started(self, step: str) -> Term:
        return any_of(self.runs.held_before(rule, self.last) for rule in self.runs.subject.starters[step])

    def fires(self, rule: Rule) -> Term:
        """The rule holds at an evaluation at which no END keeps it from acting."""
        if rule in self.true_ends:
            return self.true_ends[rule]
        at_last = and_(self.holds(self.runs.subject.conditions[rule]), not_(self.ends_by_rule))
        return or_(self.runs.held_before(rule, self.last), at_last)

    def has_result(self, step: str) -> Term:
        return self.runs.history.has_result(step, self.last)
