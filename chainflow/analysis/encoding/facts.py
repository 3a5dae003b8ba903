"""Encode the truth of outside facts.

A polled fact, which reads a query or the clock, has a variable for each evaluation. Any other fact, of a
parameter or of a step's times, has a single one: it can be either way, but does not change once it is known.
"""

from chainflow.analysis.encoding.formula import Formula, Solution
from chainflow.analysis.encoding.order import START, Moment, OrderEncoding
from chainflow.analysis.encoding.smt import Term, all_of, and_, any_of, equal
from chainflow.analysis.simulation.replay import FactChange
from chainflow.rules.explain import Facts
from chainflow.rules.syntax import OutsideFact


class FactVars:
    """These Boolean variables say whether each outside fact is true, `at_start` and at later evaluations."""

    def __init__(
        self, formula: Formula, order: OrderEncoding, facts: list[OutsideFact], evaluations: list[Moment]
    ) -> None:
        self._formula = formula
        self._order = order
        self.at_start = {fact: formula.new_bool("fact") for fact in facts}
        self._polled: dict[OutsideFact, dict[Moment, Term]] = {}
        for fact in facts:
            if fact.is_polled:
                order.count_comparisons(len(evaluations))
                later = {moment: formula.new_bool("fact") for moment in evaluations}
                self._polled[fact] = {START: self.at_start[fact], **later}
        self._looked_up: dict[tuple[OutsideFact, Moment], Term] = {}

    def at(self, fact: OutsideFact, moment: Moment) -> Term:
        """Encode that the fact is true at an evaluation, or at a free moment that must coincide with one."""
        if (variables := self._polled.get(fact)) is None:
            return self.at_start[fact]
        if moment in variables:
            return variables[moment]
        if (fact, moment) not in self._looked_up:
            matches = (and_(self._order.same(moment, at), variable) for at, variable in variables.items())
            self._looked_up[fact, moment] = self._formula.define(any_of(matches))
        return self._looked_up[fact, moment]

    @property
    def are_constant(self) -> Term:
        return all_of(equal(each[START], later) for each in self._polled.values() for later in each.values())

    def values(self, solution: Solution, evaluation: Moment) -> dict[OutsideFact, bool]:
        return {fact: bool(solution[self.at(fact, evaluation)]) for fact in self.at_start}

    def changes(self, solution: Solution, evaluation: Moment, known: Facts) -> list[FactChange]:
        """Read from a solution which polled facts differ at this evaluation from what is `known`."""
        now = {fact: bool(solution[variables[evaluation]]) for fact, variables in self._polled.items()}
        return [FactChange(fact, truth) for fact, truth in now.items() if truth is not known[fact]]
