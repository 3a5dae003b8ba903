"""Prove the properties that an author declares, or show a run that breaks one."""

from itertools import combinations

from chainflow.analysis.encoding.run import EncodingOptions
from chainflow.analysis.encoding.smt import OutOfBudget, Term, and_, any_of, not_
from chainflow.analysis.encoding.termination import TerminationEncoding
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.stalls.explain import describe_assumptions, describe_deviations, quote_steps
from chainflow.definitions.properties import Consequence, Guarded, KeptApart, Property


def check_property(session: AnalysisSession, prop: Property) -> ChainFinding | None:
    try:
        query = session.new_query(_options_for(prop))
        violated = _is_broken(prop, query.termination)
        run = query.witness(and_(violated, query.nothing_stops)) or query.witness(violated)
    except OutOfBudget as reason:
        return ChainFinding(
            "property-undecided", Severity.ERROR, 0, f"{reason}, so this property is not proved."
        )
    if run is None:
        return None
    message = f"this property does not hold: {_describe_violation(prop)}, {describe_deviations(session.model, run)}.{describe_assumptions(run)}"
    return ChainFinding("property", Severity.ERROR, 0, message, run)


def _options_for(prop: Property) -> EncodingOptions:
    match prop:
        case Guarded(step, guard):
            return EncodingOptions(starts_of=frozenset({step}), conditions=(guard,))
        case KeptApart(steps):
            return EncodingOptions(starts_of=frozenset(steps))
        case Consequence(premise, conclusion):
            return EncodingOptions(is_timed=True, conditions=(premise, conclusion))


def _is_broken(prop: Property, termination: TerminationEncoding) -> Term:
    states = termination.runs.states

    def starts_within(step: str, other: str) -> Term:
        return states.order.before(states.progress[step].started, states.completions[other])

    match prop:
        case Guarded(step, guard):
            return and_(termination.started(step), not_(states.holds(guard, states.progress[step].started)))
        case KeptApart(steps):
            started = {step: termination.runs.formula.define(termination.started(step)) for step in steps}
            return any_of(
                and_(started[a], started[b], starts_within(a, b), starts_within(b, a))
                for a, b in combinations(steps, 2)
            )
        case Consequence(premise, conclusion):
            return and_(termination.is_over, termination.holds(premise), not_(termination.holds(conclusion)))


def _describe_violation(prop: Property) -> str:
    match prop:
        case Guarded(step, guard):
            return f"'{step}' can start without {guard}"
        case KeptApart(steps):
            return f"{'' if len(steps) == 2 else 'two of '}{quote_steps(steps)} can be active at once"
        case Consequence(premise, conclusion):
            return f"a run can be over with {premise}, but without {conclusion}"
