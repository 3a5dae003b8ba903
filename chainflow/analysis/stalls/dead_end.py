"""Spell out the condition "the run has come to a dead end" for Oracle, which has no OTHERWISE."""

from chainflow.analysis.model import ChainModel
from chainflow.protocols.states import COMPLETED, StepState, Verdict
from chainflow.rules.syntax import And, Condition, Constant, Not, Or, OutsideFact, StateIn, negated

_TRUE, _FALSE = Constant(True), Constant(False)


def dead_end(model: ChainModel, *, reads_states: bool) -> Condition:
    """Return the condition that each step has completed or cannot start, and no END holds or can be waited for.

    The chain form cannot tell a running step from one that has not started, which matters only where a rule
    that has started a step can cease to hold. `reads_states` tells them apart, and needs the SQL form.
    """
    polls = model.rule_set.polls
    is_unmet = {rule: _lacks_value(condition, True, polls) for rule, condition in model.conditions.items()}
    clauses = []
    for step in dict.fromkeys([*model.happy_run.started_by, *model.rule_set.steps]):
        stall = set() if model.step(step).nested is Verdict.PROVED else {StepState.STALLED}
        not_startable = [is_unmet[rule] for rule in model.start_rules[step]]
        if reads_states and not_startable:
            not_startable.insert(0, StateIn(step, frozenset({StepState.NOT_STARTED})))
        clauses.append(_joined(Or, [StateIn(step, COMPLETED | stall), _joined(And, not_startable)]))
    return _simplified(_joined(And, [*clauses, *(is_unmet[rule] for rule in model.end_rules)]))


def _lacks_value(condition: Condition, wanted: bool, polls: bool) -> Condition:
    """Return a condition that is true if this one has the opposite of the wanted value, or is unknown."""
    match condition:
        case Constant(value):
            return Constant(value is not wanted)
        case Not(operand):
            return _lacks_value(operand, not wanted, polls)
        case And(operands) | Or(operands):
            join = Or if isinstance(condition, And) is wanted else And
            return _joined(join, [_lacks_value(operand, wanted, polls) for operand in operands])
        case OutsideFact() if polls and condition.is_polled:
            return _FALSE
    opposite = Not(condition) if wanted else condition
    if isinstance(condition, OutsideFact | StateIn):
        return opposite
    return Or((Not(StateIn(condition.step, COMPLETED)), opposite))


def _joined(join: type[And | Or], operands: list[Condition]) -> Condition:
    neutral, absorbing = (_TRUE, _FALSE) if join is And else (_FALSE, _TRUE)
    flat = (part for each in operands for part in (each.operands if isinstance(each, join) else [each]))
    kept = tuple(dict.fromkeys(part for part in flat if part != neutral))
    if absorbing in kept:
        return absorbing
    return join(kept) if len(kept) > 1 else kept[0] if kept else neutral


def _simplified(condition: Condition) -> Condition:
    """Drop the options that earlier clauses settle: `a AND (b OR NOT a)` becomes `a AND b`."""
    if not isinstance(condition, And):
        return condition
    required: dict[Condition, None] = {}
    for clause in condition.operands:
        options = clause.operands if isinstance(clause, Or) else (clause,)
        if not any(option in required for option in options):
            required[_joined(Or, [option for option in options if negated(option) not in required])] = None
    return _joined(And, list(required))
