"""Propose rules that remove a chain's stalls.

They only add to the chain. A run that ends with code 0 does so with them too, and in the same way.
None that fails, or in which a step has failed, comes to succeed.
"""

import math
from collections.abc import Iterator, Sequence

from chainflow.analysis.encoding.formula import is_true
from chainflow.analysis.encoding.run import EncodingOptions
from chainflow.analysis.encoding.smt import any_of, not_
from chainflow.analysis.monotonicity import monotonicity_of
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.stalls.dead_end import dead_end
from chainflow.analysis.stalls.unhandled import UnhandledResult
from chainflow.rules import syntax
from chainflow.rules.syntax import (
    STATE_WORDS,
    And,
    Condition,
    Constant,
    End,
    Or,
    Otherwise,
    Rule,
    Start,
    StateIn,
)

_FAILING_END = End(1)
# Oracle holds a condition in 4,000 bytes.
_MAX_CONDITION_BYTES = 3_000
_MAX_ROUNDS = 20
# A fix that is longer than this gives way to OTHERWISE, which Oracle lacks.
_MOST_LINES, _LINE_WIDTH = 2, 80


def propose_fix(session: AnalysisSession, *, for_oracle: bool) -> list[Rule]:
    """Return rules with which the chain is proved, or none if none are found. Raises OutOfBudget."""
    added: list[Rule] = []
    for missing in (_missing_start, _missing_success):
        if rules := missing(session):
            added += rules
            session = AnalysisSession(session.model.with_rules(rules), session.time_left)
    if added and not _can_stall(session):
        return added
    rules = _end_on_unhandled_results(session) or _end_on_dead_end(session)
    lines = sum(math.ceil(len(str(rule)) / _LINE_WIDTH) for rule in rules)
    if not for_oracle and not 0 < lines <= _MOST_LINES:
        rules = [Rule(Otherwise(), _FAILING_END)]  # A chain with this rule cannot stall.
    return added + rules if rules else []


def _missing_start(session: AnalysisSession) -> list[Rule]:
    """If nothing starts, start the steps that rules wait for and no rule starts."""
    model = session.model
    if model.happy_run.started_by or model.facts:
        return []
    read = {step for monotonicity in model.monotonicity.values() for step in monotonicity.steps}
    without_rule = [step for step, rules in model.start_rules.items() if not rules]
    first = [step for step in without_rule if step in read] or without_rule or model.rule_set.steps[:1]
    return [Rule(Constant(True), Start(tuple(first)))]


def _missing_success(session: AnalysisSession) -> list[Rule]:
    """If no rule can end the run with 0, end it once all has succeeded, provided that nothing else can happen."""
    model, done = session.model, session.model.happy_run.started_by
    may_end_well = any(not end.code for end in model.end_rules.values())
    if not done or not model.happy_run.decision.stalled or may_end_well:
        return []
    coarse = session.coarse
    anything_else = any_of(not_(o.succeeded) if s in done else o.ran for s, o in coarse.runs.outcomes.items())
    awaited = {step for rule in done.values() for step in model.awaited_by(rule)}
    for steps in ([step for step in done if step not in awaited], list(done)):
        condition = syntax.combined(And, [StateIn(step, STATE_WORDS["SUCCEEDED"]) for step in steps])
        premature = any_of([anything_else, not_(coarse.runs.never_ends), coarse.runs.is_polling])
        if not coarse.is_possible(coarse.runs.states.holds(condition), premature):
            return [Rule(condition, End())]
    return []


def _end_on_unhandled_results(session: AnalysisSession) -> list[Rule]:
    """Return the fix that a person would write: fail the run on a result that no rule handles."""
    coarse = session.coarse
    unhandled = {each: coarse.define(coarse.runs.states.holds(each.condition)) for each in session.unhandled}
    for _ in range(_MAX_ROUNDS):
        if (solution := coarse.find(coarse.may_succeed, any_of(unhandled.values()))) is None:
            still_stalls = coarse.is_possible(coarse.stalls(), not_(any_of(unhandled.values())))
            return [] if still_stalls else list(_failing_end_rules(list(unhandled)))
        unhandled = {result: term for result, term in unhandled.items() if not is_true(term, solution)}
    return []


def _failing_end_rules(unhandled: Sequence[UnhandledResult]) -> Iterator[Rule]:
    """Yield one END rule for each state, or several if its condition grows too long."""
    for state in dict.fromkeys(result.state for result in unhandled):
        batch: list[Condition] = []
        length = 0
        for condition in (result.condition for result in unhandled if result.state is state):
            size = len(f"({condition}) OR ".encode())
            if batch and length + size > _MAX_CONDITION_BYTES:
                yield _failing_end_rule(syntax.combined(Or, batch))
                batch, length = [], 0
            batch.append(condition)
            length += size
        yield _failing_end_rule(syntax.combined(Or, batch))


def _end_on_dead_end(session: AnalysisSession) -> list[Rule]:
    model = session.model
    for reads_states in (False, True):
        condition = dead_end(model, reads_states=reads_states)
        if reads_states or not _can_be_premature(session, condition):
            rules = [_failing_end_rule(condition)]
            return [] if _can_stall(AnalysisSession(model.with_rules(rules), session.time_left)) else rules
    return []


def _can_be_premature(session: AnalysisSession, condition: Condition) -> bool:
    """Return whether the condition can hold in a run that has more to do."""
    if session.model.has_monotone_starts:
        return False
    query = session.new_query(EncodingOptions(is_timed=True, conditions=(condition,)))
    last = query.termination.last
    return query.is_possible(query.runs.states.held_before(condition, monotonicity_of(condition), last))


def _can_stall(session: AnalysisSession) -> bool:
    return session.coarse.is_possible(session.coarse.stalls())


def _failing_end_rule(condition: Condition) -> Rule:
    sql_only = (test for test in syntax.step_tests(condition) if isinstance(test, StateIn) and not test.word)
    if any(sql_only) or any(syntax.outside_facts(condition)):
        return Rule(condition, _FAILING_END, written=(syntax.in_sql_form(condition), str(_FAILING_END)))
    return Rule(condition, _FAILING_END)
