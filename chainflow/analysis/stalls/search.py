"""Search for a run that stalls: one in which no END rule ever holds. If there is none, that is the proof."""

from collections.abc import Collection, Iterable, Mapping

from chainflow.analysis.encoding.run import EncodingOptions, RunEncoding
from chainflow.analysis.encoding.smt import FALSE, Term, all_of, and_, any_of, implies, not_
from chainflow.analysis.session import AnalysisSession, SolverQuery
from chainflow.analysis.simulation.replay import Replay
from chainflow.protocols.states import StepState, Verdict

# Steps, each with the state that it ends in, which is not that of a plain success.
Deviations = Collection[tuple[str, StepState]]


def find_stall(session: AnalysisSession, known: Collection[Deviations] = ()) -> Replay | None:
    """A stalled run, which has a stop from outside only if every stalled run has one.

    Runs that have all the mishaps of a `known` cause are passed over.
    """
    if session.model.otherwise:
        return None
    # The widest question is also the cheapest, and the only one that a sound chain needs.
    query = session.coarse
    stalled = query.runs.formula.define(stalls(query.runs, known))
    if not query.is_possible(stalled):
        return None
    return (
        _find_and_replay(query, and_(stalled, _stops_only(query.runs, {})))
        or _stall_by_stop_rules(session, stalled, known)
        or _find_and_replay(query, stalled)
    )


def can_stall_unstopped(session: AnalysisSession) -> bool:
    runs = session.coarse.runs
    return session.coarse.is_possible(and_(stalls(runs), _stops_only(runs, {})))


def stalls(runs: RunEncoding, known: Iterable[Deviations] = ()) -> Term:
    repeats = (all_of(runs.outcomes[step].deviates(state) for step, state in cause) for cause in known)
    return and_(runs.never_ends, not_(runs.is_polling), not_(any_of(repeats)))


def _stall_by_stop_rules(
    session: AnalysisSession, stalled: Term, known: Collection[Deviations]
) -> Replay | None:
    # Whether a rule catches a step in time turns on every completion in the run, which is costly to encode.
    # So first suppose that any STOP rule that holds is in time. That mostly settles it, one way or the other.
    runs = session.coarse.runs
    told = {
        step: any_of(map(runs.ever_held, rules)) for step, rules in session.model.stop_rules.items() if rules
    }
    run = _find_and_replay(session.coarse, and_(stalled, _stops_only(runs, told))) if told else None
    if run is None or not run.stopped_from_outside:
        return run
    exact = session.new_query(EncodingOptions(outside_stops=False))
    run = _find_and_replay(exact, and_(stalls(exact.runs, known), _no_stop_within(exact.runs)))
    if run and run.stopped_from_outside:
        raise AssertionError(f"no rule stops {run.stopped_from_outside} in {run.events}")
    return run


def _stops_only(runs: RunEncoding, allowed: Mapping[str, Term]) -> Term:
    """No step is stopped but these, and each of them only on its own terms."""
    stops = (implies(outcome.stopped, allowed.get(step, FALSE)) for step, outcome in runs.outcomes.items())
    return and_(*stops, _no_stop_within(runs))


def _no_stop_within(runs: RunEncoding) -> Term:
    """No nested chain stalls that needs a stop to do so."""
    step_models = runs.model.step_models
    steps = (
        step for step, step_model in step_models.items() if step_model.nested is Verdict.STALLS_IF_STOPPED
    )
    return not_(any_of(runs.outcomes[step].stalled for step in steps))


def _find_and_replay(query: SolverQuery, wanted: Term) -> Replay | None:
    run = query.witness(wanted)
    if run and not run.decision.stalled:
        raise AssertionError(f"the solver's run does not stall: {run.events}")
    return run
