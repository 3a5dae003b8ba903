"""Bring a snapshot's outside facts up to date, before its rules are evaluated."""

from chainflow.rules.explain import evaluate_condition
from chainflow.rules.facts import Answers, FactContext, FactError, FactQuery, evaluate_fact, queries_of
from chainflow.rules.snapshot import Snapshot
from chainflow.rules.syntax import Otherwise, OutsideFact, outside_facts


class FactEvaluator:
    """Works out the conditions of rules that look outside the run, such as a query or the time of day."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._rules = [
            (rule, rule.condition, facts)
            for rule in (snapshot.rule_set.rules if snapshot.facts else ())
            if not isinstance(rule.condition, Otherwise) and (facts := list(outside_facts(rule.condition)))
        ]

    def queries(self) -> list[FactQuery]:
        return list(dict.fromkeys(query for fact in self._wanted() for query in queries_of(fact)))

    def evaluate(self, world: FactContext, answers: Answers) -> list[str]:
        """Set the facts, and return what went wrong. A fact that cannot be read is unknown, so it fires no rule."""
        problems = []
        for fact in self._wanted():
            try:
                self._snapshot.set_fact(fact, evaluate_fact(fact, world, answers))
            except FactError as error:
                self._snapshot.set_fact(fact, None)
                problems.append(str(error))
        return problems

    def _wanted(self) -> list[OutsideFact]:
        """Return the facts that can matter now, since a table that a later step makes must not be asked for yet."""
        snapshot = self._snapshot
        open_rules = (
            facts
            for rule, condition, facts in self._rules
            if snapshot.would_act(rule) and evaluate_condition(condition, snapshot.__getitem__) is None
        )
        return list(dict.fromkeys(fact for facts in open_rules for fact in facts))
