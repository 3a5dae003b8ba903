"""Answer by visiting every state. This shares the syntax tree and the step models with the proof, and no logic."""

import operator
from itertools import combinations, product
from typing import NamedTuple

from chainflow.rules import syntax

NOT_STARTED, SCHEDULED, RUNNING, STALLED = (
    (state, None, None) for state in ("NOT_STARTED", "SCHEDULED", "RUNNING", "STALLED")
)
STOPPED = ("STOPPED", 1013, "STOPPED")
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Kleene's logic as arithmetic: AND is the minimum, OR the maximum.
FALSE, UNKNOWN, TRUE = 0, 0.5, 1


def value(condition, statuses, facts=None):
    match condition:
        case syntax.Constant(constant):
            return int(constant)
        case syntax.OutsideFact():
            return int(facts[condition]) if facts else UNKNOWN
        case syntax.Not(operand):
            return 1 - value(operand, statuses, facts)
        case syntax.And(operands):
            return min(value(operand, statuses, facts) for operand in operands)
        case syntax.Or(operands):
            return max(value(operand, statuses, facts) for operand in operands)
    state, code, text = statuses[condition.step]
    match condition:
        case syntax.StateIn(_, states):
            return int(state in states)
        case _ if code is None:
            return UNKNOWN
        case syntax.CodeCompare(_, comparison, number):
            return int(OPERATORS[comparison](code, number))
        case syntax.CodeIn(_, codes):
            return int(code in codes)
        case syntax.ExitStatusIn(_, texts):
            return int(text.upper() in texts)


class State(NamedTuple):
    """A state is a run just after an evaluation. `seen` are the statuses that the evaluation saw."""

    seen: tuple
    statuses: tuple
    told: frozenset
    fixed_facts: tuple
    true_rules: tuple
    # The code of each END that holds, in file order.
    codes: tuple
    is_polling: bool

    @property
    def active(self):
        return [step for step, status in self.statuses if status in (SCHEDULED, RUNNING)]

    @property
    def started(self):
        return {step for step, status in self.statuses if status != NOT_STARTED}

    @property
    def stalls(self):
        return not (self.codes or self.active or self.is_polling)

    @property
    def succeeds(self):
        return bool(self.codes) and not any(self.codes)


class StateSpace:
    """This explores every state of a chain. `stops` is "any", "by rule" or "none"."""

    def __init__(self, model, stops="any", conditions=()):
        self.model, self.rule_set, self.stops = model, model.rule_set, stops
        self.rules = [
            rule for rule in self.rule_set.rules if not isinstance(rule.condition, syntax.Otherwise)
        ]
        self.otherwise = [rule.action for rule in self.rule_set.rules if rule not in self.rules]
        conditions = [*(rule.condition for rule in self.rules), *conditions]
        self.facts = list(dict.fromkeys(fact for each in conditions for fact in syntax.outside_facts(each)))
        self.polled = [fact for fact in self.facts if fact.is_polled]
        self._known = {}
        self.follows_polls = self.rule_set.polls
        tests = [test for condition in conditions for test in syntax.step_tests(condition)]
        # To any other step's tests, SCHEDULED and RUNNING are the same.
        states = [test for test in tests if isinstance(test, syntax.StateIn)]
        self.watched = {t.step for t in states if ("SCHEDULED" in t.states) != ("RUNNING" in t.states)}
        self.results = {
            s: self._own_results(s, [t for t in tests if t.step == s]) for s in self.rule_set.steps
        }

    def states(self):
        fixed = [fact for fact in self.facts if not fact.is_polled]
        firsts = [state for facts in assignments(fixed) for state in self.first_states(facts)]
        return self.reachable(firsts, self.possible_results)

    def reachable(self, firsts, results_of):
        seen, pending = set(firsts), list(firsts)
        expanded = set()
        for state in pending:
            key = state.statuses, state.told, state.fixed_facts
            if state.codes or state.stalls or key in expanded:
                continue
            expanded.add(key)
            moves = [(step, result) for step in state.active for result in results_of(state, step)]
            for move in moves + [(None, None)] * self.follows_polls:
                fresh = set(self.next_states(state, *move)) - seen
                seen |= fresh
                pending += fresh
        return seen

    def possible_results(self, state, step):
        if step in self.rule_set.skipped:
            return self.results[step]
        nested = self.model.step(step).nested
        can_stop = self.stops == "any" or (self.stops == "by rule" and step in state.told)
        can_stall = nested == "stalls" or (nested == "stalls_if_stopped" and self.stops != "by rule")
        return self.results[step] + [STOPPED] * can_stop + [STALLED] * can_stall

    def first_states(self, fixed_facts):
        return self._evaluations(dict.fromkeys(self.rule_set.steps, NOT_STARTED), frozenset(), fixed_facts)

    def next_states(self, state, step, result):
        """Yield where a completion leads or, with no step, a poll, whichever delays have run out."""
        statuses = dict(state.statuses) | ({step: result} if step else {})
        waiting = [
            other for other, status in statuses.items() if status == SCHEDULED and other in self.watched
        ]
        for count in range(len(waiting) + 1):
            for woken in combinations(waiting, count):
                yield from self._evaluations(
                    statuses | dict.fromkeys(woken, RUNNING), state.told - {step}, dict(state.fixed_facts)
                )

    def _evaluations(self, statuses, told, fixed):
        """Return a state for each value of the facts that are not fixed."""
        key = tuple(statuses.values()), told, tuple(fixed.items())
        if key not in self._known:
            readings = [fixed | polled for polled in assignments([f for f in self.facts if f not in fixed])]
            self._known[key] = [self._evaluate(statuses, told, fixed, facts) for facts in readings]
        return self._known[key]

    def _evaluate(self, statuses, told, fixed, facts):
        true_rules = tuple(rule for rule in self.rules if value(rule.condition, statuses, facts) == TRUE)
        ends = [rule.action for rule in true_rules if isinstance(rule.action, syntax.End)]
        after, told, is_polling = dict(statuses), set(told), False
        for action in [] if ends else [rule.action for rule in true_rules]:
            for step in action.steps:
                if isinstance(action, syntax.Stop):
                    told.update([step] if statuses[step] in (SCHEDULED, RUNNING) else [])
                elif statuses[step] == NOT_STARTED:
                    is_delayed = action.delay and after[step] != RUNNING and step not in self.rule_set.skipped
                    after[step] = SCHEDULED if is_delayed else RUNNING
        if not ends and not {SCHEDULED, RUNNING} & set(after.values()):
            is_polling = self.rule_set.polls and self._could_move_on(statuses, facts)
            ends = [] if is_polling else self.otherwise
        codes = tuple(code_of(end, statuses) for end in ends)
        seen, after, fixed = (tuple(each.items()) for each in (statuses, after, fixed))
        return State(seen, after, frozenset(told), fixed, true_rules, codes, is_polling)

    def _could_move_on(self, statuses, facts):
        return any(
            value(rule.condition, statuses, facts | polled) == TRUE
            for rule in self.rules
            if isinstance(rule.action, syntax.End)
            or (
                isinstance(rule.action, syntax.Start)
                and any(statuses[s] == NOT_STARTED for s in rule.action.steps)
            )
            for polled in assignments(self.polled)
        )

    def _own_results(self, step, tests):
        """Return one success or failure for each way in which the rules can see the step."""
        step_model = self.model.step(step)
        if step in self.rule_set.skipped:
            return [("SUCCEEDED", 0, "COMPLETED")]
        numbers = {1, *step_model.success_codes}
        numbers |= {n for test in tests for n in getattr(test, "codes", [getattr(test, "code", 1)])}
        codes = sorted(
            {n + d for n in numbers for d in (-1, 0, 1) if n + d > 0} - set(step_model.success_codes)
        )
        codes = codes if step_model.failure_codes is None else step_model.failure_codes
        texts = sorted(
            {text for test in tests for text in getattr(test, "texts", ()) if text} | {"ANYTHING ELSE"}
        )
        results = [("SUCCEEDED", 0, t) for t in texts] + [
            ("FAILED", code, t) for code in codes for t in texts
        ]
        views = {(result[0], *(value(test, {step: result}) for test in tests)): result for result in results}
        return list(views.values())


def assignments(facts):
    return [dict(zip(facts, truths, strict=True)) for truths in product((True, False), repeat=len(facts))]


def code_of(end, statuses):
    code = statuses[end.code_of][1] if end.code_of else end.code
    return 27435 if code is None else code


def verdict(model):
    if not any(state.stalls for state in StateSpace(model).states()):
        return "proved"
    stalls = any(state.stalls for state in StateSpace(model, "by rule").states())
    return "stalls" if stalls else "stalls_if_stopped"


def after_trace(space, trace):
    """Return the states in which these completions can leave a run, whatever the facts and polls between them."""

    def with_polls(states):
        return space.reachable(states, lambda *_: [])

    fixed = [fact for fact in space.facts if not fact.is_polled]
    states = with_polls([state for facts in assignments(fixed) for state in space.first_states(facts)])
    for step, result in trace:
        possible = [
            state
            for state in states
            if not state.codes
            and step in state.active
            and (result[0] not in ("STOPPED", "STALLED") or result in space.possible_results(state, step))
        ]
        states = with_polls([after for state in possible for after in space.next_states(state, step, result)])
    return states
