"""Search for a run that stalls: one in which no END rule ever holds. If there is none, that is the proof."""

from collections.abc import Collection, Iterable, Mapping

from chainflow.analysis.encoding.run import Detail, Runs
from chainflow.analysis.encoding.smt import FALSE, Term, all_of, and_, any_of, implies, not_
from chainflow.analysis.session import Inquiry, Study
from chainflow.analysis.simulation.replay import Replay
from chainflow.protocols.states import StepState, Verdict

# Steps, each with the state that it ends in, which is not that of a plain success.
Mishaps = Collection[tuple[str, StepState]]


def find_stall(study: Study, known: Collection[Mishaps] = ()) -> Replay | None:
    """A stalled run, which has a stop from outside only if every stalled run has one.

    Runs that have all the mishaps of a `known` cause are passed over.
    """
    if study.subject.otherwise:
        return None
    # The widest question is also the cheapest, and the only one that a sound chain needs.
    search = study.outline
    stalled = search.runs.formula.named(stalls(search.runs, known))
    if not search.is_possible(stalled):
        return None
    return (
        _confirmed(search, and_(stalled, _stops_only(search.runs, {})))
        or _stall_by_stop_rules(study, stalled, known)
        or _confirmed(search, stalled)
    )


def can_stall_unstopped(study: Study) -> bool:
    runs = study.outline.runs
    return study.outline.is_possible(and_(stalls(runs), _stops_only(runs, {})))


def stalls(runs: Runs, known: Iterable[Mishaps] = ()) -> Term:
    old_news = (all_of(runs.outcomes[step].mishap(state) for step, state in cause) for cause in known)
    return and_(runs.never_ends, not_(runs.is_polling), not_(any_of(old_news)))


def _stall_by_stop_rules(study: Study, stalled: Term, known: Collection[Mishaps]) -> Replay | None:
    # Whether a rule catches a step in time turns on every completion in the run, which is costly to encode.
    # So first suppose that any STOP rule that holds is in time. That mostly settles it, one way or the other.
    runs = study.outline.runs
    told = {
        step: any_of(map(runs.ever_held, rules)) for step, rules in study.subject.stoppers.items() if rules
    }
    run = _confirmed(study.outline, and_(stalled, _stops_only(runs, told))) if told else None
    if run is None or not run.stopped_from_outside:
        return run
    exact = study.inquiry(Detail(outside_stops=False))
    run = _confirmed(exact, and_(stalls(exact.runs, known), _no_stop_within(exact.runs)))
    if run and run.stopped_from_outside:
        raise AssertionError(f"no rule stops {run.stopped_from_outside} in {run.events}")
    return run


def _stops_only(runs: Runs, allowed: Mapping[str, Term]) -> Term:
    """No step is stopped but these, and each of them only on its own terms."""
    stops = (implies(outcome.stopped, allowed.get(step, FALSE)) for step, outcome in runs.outcomes.items())
    return and_(*stops, _no_stop_within(runs))


def _no_stop_within(runs: Runs) -> Term:
    """No nested chain stalls that needs a stop to do so."""
    natures = runs.subject.natures
    fragile = (step for step, nature in natures.items() if nature.nested is Verdict.STALLS_IF_STOPPED)
    return not_(any_of(runs.outcomes[step].stalled for step in fragile))


def _confirmed(search: Inquiry, wanted: Term) -> Replay | None:
    run = search.witness(wanted)
    if run and not run.decision.stalled:
        raise AssertionError(f"the solver's run does not stall: {run.events}")
    return run
