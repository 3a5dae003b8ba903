"""The condition "the run has come to a dead end", spelled out as Oracle needs it, which has no OTHERWISE."""

from chainflow.analysis.model import Subject
from chainflow.protocols.states import COMPLETED, StepState, Verdict
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, StateIn, negated

_TRUE, _FALSE = Constant(True), Constant(False)


def dead_end(subject: Subject, *, reads_states: bool) -> Condition:
    """Every step is done with or has no rule to start it, and no END holds or can be waited for.

    The chain form cannot tell a running step from one that has not started, which matters only where a rule
    that has started a step can cease to hold. `reads_states` tells them apart, and needs the SQL form.
    """
    polls = subject.rule_set.polls
    fails = {rule: _fails(condition, True, polls) for rule, condition in subject.conditions.items()}
    clauses = []
    for step in dict.fromkeys([*subject.happy_run.started_by, *subject.rule_set.steps]):
        stall = set() if subject.nature(step).nested is Verdict.PROVED else {StepState.STALLED}
        unwanted = [fails[rule] for rule in subject.starters[step]]
        if reads_states and unwanted:
            unwanted.insert(0, StateIn(step, frozenset({StepState.NOT_STARTED})))
        clauses.append(_joined(Or, [StateIn(step, COMPLETED | stall), _joined(And, unwanted)]))
    return _without_settled_options(_joined(And, [*clauses, *(fails[rule] for rule in subject.ends)]))


def _fails(condition: Condition, wanted: bool, polls: bool) -> Condition:
    """True if the condition lacks the wanted value, be it by having the other or by being unknown."""
    match condition:
        case Constant(value):
            return Constant(value is not wanted)
        case Not(operand):
            return _fails(operand, not wanted, polls)
        case And(operands) | Or(operands):
            join = Or if isinstance(condition, And) is wanted else And
            return _joined(join, [_fails(operand, wanted, polls) for operand in operands])
        case OutsideFact() if polls and condition.is_polled:
            return _FALSE
    opposite = Not(condition) if wanted else condition
    if isinstance(condition, OutsideFact | StateIn):
        return opposite
    return Or((Not(StateIn(condition.step, COMPLETED)), opposite))


def _joined(join: type[And | Or], operands: list[Condition]) -> Condition:
    neutral, deciding = (_TRUE, _FALSE) if join is And else (_FALSE, _TRUE)
    flat = (part for each in operands for part in (each.operands if isinstance(each, join) else [each]))
    kept = tuple(dict.fromkeys(part for part in flat if part != neutral))
    if deciding in kept:
        return deciding
    return join(kept) if len(kept) > 1 else kept[0] if kept else neutral


def _without_settled_options(condition: Condition) -> Condition:
    """`a AND (b OR NOT a)` reads better as `a AND b`."""
    if not isinstance(condition, And):
        return condition
    required: dict[Condition, None] = {}
    for clause in condition.operands:
        options = clause.operands if isinstance(clause, Or) else (clause,)
        if not any(option in required for option in options):
            required[_joined(Or, [option for option in options if negated(option) not in required])] = None
    return _joined(And, list(required))
