"""Prove the properties that an author declares, or show a run that breaks one."""

from itertools import combinations

from chainflow.analysis.encoding.run import Detail
from chainflow.analysis.encoding.smt import OutOfBudget, Term, and_, any_of, not_
from chainflow.analysis.encoding.termination import Course
from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.analysis.session import Study
from chainflow.analysis.stalls.explain import circumstances, named, premises
from chainflow.definitions.properties import IfThen, NeverStartUnless, NeverTogether, Property


def check_property(study: Study, claim: Property) -> ChainFinding | None:
    try:
        inquiry = study.inquiry(_detail(claim))
        broken = _is_broken(claim, inquiry.course)
        run = inquiry.witness(and_(broken, inquiry.nothing_stops)) or inquiry.witness(broken)
    except OutOfBudget as reason:
        return ChainFinding(
            "property-undecided", Severity.ERROR, 0, f"{reason}, so this property is not proved."
        )
    if run is None:
        return None
    message = (
        f"this property does not hold: {_breach(claim)}, {circumstances(study.subject, run)}.{premises(run)}"
    )
    return ChainFinding("property", Severity.ERROR, 0, message, run)


def _detail(claim: Property) -> Detail:
    match claim:
        case NeverStartUnless(step, guard):
            return Detail(starts_of=frozenset({step}), conditions=(guard,))
        case NeverTogether(steps):
            return Detail(starts_of=frozenset(steps))
        case IfThen(premise, conclusion):
            return Detail(is_timed=True, conditions=(premise, conclusion))


def _is_broken(claim: Property, course: Course) -> Term:
    history = course.runs.history

    def starts_within(step: str, other: str) -> Term:
        return history.timeline.before(history.progress[step].started, history.completions[other])

    match claim:
        case NeverStartUnless(step, guard):
            return and_(course.started(step), not_(history.holds(guard, history.progress[step].started)))
        case NeverTogether(steps):
            started = {step: course.runs.formula.named(course.started(step)) for step in steps}
            return any_of(
                and_(started[a], started[b], starts_within(a, b), starts_within(b, a))
                for a, b in combinations(steps, 2)
            )
        case IfThen(premise, conclusion):
            return and_(course.is_over, course.holds(premise), not_(course.holds(conclusion)))


def _breach(claim: Property) -> str:
    match claim:
        case NeverStartUnless(step, guard):
            return f"'{step}' can start without {guard}"
        case NeverTogether(steps):
            return f"{'' if len(steps) == 2 else 'two of '}{named(steps)} can be active at once"
        case IfThen(premise, conclusion):
            return f"a run can be over with {premise}, but without {conclusion}"
