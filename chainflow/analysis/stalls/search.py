"""Search for a run in which no END rule ever holds. If there is none, that proves that every run ends."""

from collections.abc import Collection

from chainflow.analysis.encoding.query import Deviations, SolverQuery
from chainflow.analysis.encoding.run import EncodingOptions
from chainflow.analysis.encoding.smt import Term
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Replay


def find_stall(session: AnalysisSession, known: Collection[Deviations] = ()) -> Replay | None:
    """Return a stalled run, which has a stop from outside only if every stalled run has one.

    Runs that have all the deviations of a `known` cause are left out.
    """
    if session.model.otherwise:
        return None
    # The widest question is also the cheapest, and the only one that a sound chain needs.
    coarse = session.coarse
    stalled = coarse.define(coarse.stalls(known))
    if not coarse.is_possible(stalled):
        return None
    return (
        _stalled_run(coarse, stalled, coarse.stops_only({}))
        or _stall_by_stops(session, stalled, known)
        or _stalled_run(coarse, stalled)
    )


def _stall_by_stops(session: AnalysisSession, stalled: Term, known: Collection[Deviations]) -> Replay | None:
    # Whether a rule catches a step in time depends on every completion in the run, which is costly to encode.
    # So first suppose that any STOP rule that holds is in time. That mostly settles it, one way or the other.
    coarse = session.coarse
    told = {step: coarse.any_held(rules) for step, rules in session.model.stop_rules.items() if rules}
    run = _stalled_run(coarse, stalled, coarse.stops_only(told)) if told else None
    if run is None or not run.stopped_from_outside:
        return run
    exact = session.new_query(EncodingOptions(outside_stops=False))
    run = _stalled_run(exact, exact.stalls(known), exact.no_nested_stop)
    if run and run.stopped_from_outside:
        raise AssertionError(f"no rule stops {run.stopped_from_outside} in {run.events}")
    return run


def _stalled_run(query: SolverQuery, *wanted: Term) -> Replay | None:
    run = query.witness(*wanted)
    if run and not run.decision.stalled:
        raise AssertionError(f"the solver's run does not stall: {run.events}")
    return run
