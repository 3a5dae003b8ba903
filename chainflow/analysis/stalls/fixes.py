"""Rules that rid a chain of its stalls.

They only add to the chain, and are in Oracle's grammar. A run that ends with code 0 does so with them too,
and in the same way. None that fails, or in which a step has failed, comes to succeed.
"""

from collections.abc import Iterator, Sequence

from chainflow.analysis.encoding.run import Detail
from chainflow.analysis.encoding.smt import and_, any_of, is_true, not_
from chainflow.analysis.monotonicity import trend_of
from chainflow.analysis.session import Study
from chainflow.analysis.stalls.dead_end import dead_end
from chainflow.analysis.stalls.search import stalls
from chainflow.analysis.stalls.unhandled import Gap
from chainflow.rules.syntax import (
    STATE_WORDS,
    And,
    CodeCompare,
    CodeIn,
    Condition,
    Constant,
    End,
    Not,
    Or,
    OutsideFact,
    Rule,
    Start,
    StateIn,
    outside_facts,
    quoted,
    step_tests,
)

_GIVE_UP = End(1)
# Oracle holds a condition in 4,000 bytes.
_LONGEST_CONDITION = 3_000
_MOST_SIFTINGS = 20


def fix_for(study: Study) -> list[Rule]:
    """With these rules added, the chain is proved. None are given if none prove. Raises OutOfBudget."""
    added: list[Rule] = []
    for missing in (_missing_start, _missing_success):
        if rules := missing(study):
            added += rules
            study = Study(study.subject.with_rules(rules), study.time_left)
    if added and not _can_stall(study):
        return added
    rules = _closing_the_gaps(study) or _ending_at_dead_ends(study)
    return added + rules if rules else []


def _missing_start(study: Study) -> list[Rule]:
    """If nothing starts, start the steps that rules wait for and no rule starts."""
    subject = study.subject
    if subject.happy_run.started_by or subject.facts:
        return []
    read = {step for trend in subject.trends.values() for step in trend.steps}
    orphans = [step for step, rules in subject.starters.items() if not rules]
    first = [step for step in orphans if step in read] or orphans or subject.rule_set.steps[:1]
    return [Rule(Constant(True), Start(tuple(first)))]


def _missing_success(study: Study) -> list[Rule]:
    """If no rule can end the run well, end it once all has succeeded, provided that nothing else can happen then."""
    subject, done = study.subject, study.subject.happy_run.started_by
    if (
        not done
        or not subject.happy_run.decision.stalled
        or any(not end.code for end in subject.ends.values())
    ):
        return []
    outline = study.outline
    anything_else = any_of(
        not_(outcome.succeeded) if step in done else outcome.ran
        for step, outcome in outline.runs.outcomes.items()
    )
    leads_on = {step for rule in done.values() for step in subject.trends[rule].awaits}
    for steps in ([step for step in done if step not in leads_on], list(done)):
        condition = _all([StateIn(step, STATE_WORDS["SUCCEEDED"]) for step in steps])
        premature = any_of([anything_else, not_(outline.runs.never_ends), outline.runs.is_polling])
        if not outline.is_possible(and_(outline.holds_at_finish(condition), premature)):
            return [Rule(condition, End())]
    return []


def _closing_the_gaps(study: Study) -> list[Rule]:
    """The fix that a person would write: give up on a result that no rule has a use for."""
    outline, formula = study.outline, study.outline.runs.formula
    gaps = {gap: formula.named(outline.holds_at_finish(gap.condition)) for gap in study.gaps}
    for _ in range(_MOST_SIFTINGS):
        if (model := outline.find(and_(outline.may_succeed, any_of(gaps.values())))) is None:
            still_stalls = outline.is_possible(and_(stalls(outline.runs), not_(any_of(gaps.values()))))
            return [] if still_stalls else list(_giving_up(list(gaps)))
        gaps = {gap: term for gap, term in gaps.items() if not is_true(term, model)}
    return []


def _giving_up(gaps: Sequence[Gap]) -> Iterator[Rule]:
    """One rule for each state, unless it grows too long."""
    for state in dict.fromkeys(gap.state for gap in gaps):
        batch: list[Condition] = []
        length = 0
        for condition in (gap.condition for gap in gaps if gap.state is state):
            size = len(f"({condition}) OR ".encode())
            if batch and length + size > _LONGEST_CONDITION:
                yield _rule(_any(batch))
                batch, length = [], 0
            batch.append(condition)
            length += size
        yield _rule(_any(batch))


def _ending_at_dead_ends(study: Study) -> list[Rule]:
    subject = study.subject
    for reads_states in (False, True):
        condition = dead_end(subject, reads_states=reads_states)
        if reads_states or not _can_be_premature(study, condition):
            rules = [_rule(condition)]
            return [] if _can_stall(Study(subject.with_rules(rules), study.time_left)) else rules
    return []


def _can_be_premature(study: Study, condition: Condition) -> bool:
    """Whether it can hold in a run that has more to do."""
    subject = study.subject
    if all(subject.trends[rule].is_monotone for rules in subject.starters.values() for rule in rules):
        return False
    inquiry = study.inquiry(Detail(is_timed=True, conditions=(condition,)))
    history = inquiry.runs.history
    return inquiry.is_possible(history.held_before(condition, trend_of(condition), inquiry.course.last))


def _can_stall(study: Study) -> bool:
    return study.outline.is_possible(stalls(study.outline.runs))


def _all(conditions: list[Condition]) -> Condition:
    return And(tuple(conditions)) if len(conditions) > 1 else conditions[0]


def _any(conditions: list[Condition]) -> Condition:
    return Or(tuple(conditions)) if len(conditions) > 1 else conditions[0]


def _rule(condition: Condition) -> Rule:
    """Oracle does not mix its two forms in one condition."""
    wordless = (test for test in step_tests(condition) if isinstance(test, StateIn) and not test.word)
    needs_sql = any(wordless) or any(outside_facts(condition))
    return Rule(condition, _GIVE_UP, written=(_as_sql(condition), str(_GIVE_UP)) if needs_sql else None)


def _as_sql(condition: Condition) -> str:
    match condition:
        case And(operands) | Or(operands):
            parts = (
                f"({_as_sql(part)})" if isinstance(part, And | Or) else _as_sql(part) for part in operands
            )
            return f" {type(condition).__name__.upper()} ".join(parts)
        case Not(operand) if not isinstance(operand, OutsideFact):
            return f"NOT ({_as_sql(operand)})"
        case StateIn(step, states) if condition.word:
            is_any_end = len(states) > 1
            return f":{quoted(step)}." + (
                "completed = 'TRUE'" if is_any_end else f"state = '{condition.word}'"
            )
        case CodeCompare(step, comparison, code):
            return f":{quoted(step)}.error_code {comparison} {code}"
        case CodeIn(step, codes):
            return f":{quoted(step)}.error_code IN ({', '.join(map(str, codes))})"
    return str(condition)
