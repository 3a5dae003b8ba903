"""Prove the properties that an author declares, or show a run that breaks one."""

from chainflow.analysis.budget import OutOfBudget
from chainflow.analysis.encoding.query import SolverQuery
from chainflow.analysis.encoding.run import EncodingOptions
from chainflow.analysis.encoding.smt import Term
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.stalls.explain import assumptions_of, if_clause, quote_steps
from chainflow.definitions.properties import IfThen, NeverStartUnless, NeverTogether, OrderProperty


def check_property(session: AnalysisSession, prop: OrderProperty) -> ChainFinding | None:
    """Return None if the property is proved, or else a finding: a run that breaks it, or that time ran out."""
    try:
        query, violated, violation = _violation(session, prop)
        run = query.witness(violated, query.nothing_stops) or query.witness(violated)
    except OutOfBudget as reason:
        message = f"{reason}, so this property is not proved."
        return ChainFinding("property-undecided", Severity.ERROR, 0, message)
    if run is None:
        return None
    message = f"this property does not hold: {violation}, {if_clause(session.model, run)}."
    return ChainFinding("property", Severity.ERROR, 0, message + assumptions_of(run), run)


def _violation(session: AnalysisSession, prop: OrderProperty) -> tuple[SolverQuery, Term, str]:
    """Return a query that can see the property broken, the term that says so, and the same in words."""
    match prop:
        case NeverStartUnless(step, guard):
            query = session.new_query(EncodingOptions(starts_of=frozenset({step}), conditions=(guard,)))
            return query, query.termination.starts_without(step, guard), f"'{step}' can start without {guard}"
        case NeverTogether(steps):
            query = session.new_query(EncodingOptions(starts_of=frozenset(steps)))
            words = f"{'' if len(steps) == 2 else 'two of '}{quote_steps(steps)} can be active at once"
            return query, query.termination.overlap(steps), words
        case IfThen(premise, conclusion):
            query = session.new_query(EncodingOptions(is_timed=True, conditions=(premise, conclusion)))
            words = f"a run can be over with {premise}, but without {conclusion}"
            return query, query.termination.is_over_without(premise, conclusion), words
