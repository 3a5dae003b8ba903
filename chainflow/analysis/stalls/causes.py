"""Find the distinct causes for which a chain stalls, few enough to read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from chainflow.analysis.budget import OutOfBudget
from chainflow.analysis.encoding.query import Deviations
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.search import find_stall
from chainflow.analysis.stalls.unhandled import UnhandledResult
from chainflow.protocols.states import StepState

MAX_CAUSES = 4
# Above this many steps, those whose failure or stop is unhandled are reported as one cause.
_MAX_LISTED = {StepState.FAILED: MAX_CAUSES, StepState.STOPPED: 1}


@dataclass(frozen=True)
class Cause:
    """A cause is a stalled run that also stands for the `similar` results or, with `has_more`, for all others."""

    run: Replay
    similar: tuple[UnhandledResult, ...] = ()
    has_more: bool = False


def first_stall(session: AnalysisSession) -> Replay | None:
    """Return the stalled run that settles the verdict, or None if every run ends."""
    model = session.model
    if model.otherwise:
        return None
    if model.happy_run.decision.stalled and not model.facts:
        return model.happy_run
    if session.time_left() <= 0:
        raise OutOfBudget
    simple = next((cause.run for cause in _single_step_causes(session)), None)
    if simple is None:
        return find_stall(session)
    if not model.needs_outside_stop(simple):
        return simple
    # A stall that needs no stop from outside would give a worse verdict.
    if any(model.stop_rules.values()):
        return find_stall(session)
    coarse = session.coarse
    return find_stall(session) if coarse.is_possible(coarse.stalls(), coarse.stops_only({})) else simple


def find_causes(session: AnalysisSession, first: Replay) -> list[Cause]:
    """Return the causes, with the fewest deviations first and those that need a stop from outside last."""
    model = session.model
    causes = list(_single_step_causes(session))
    needs_stop = model.needs_outside_stop(first)
    peers = [cause for cause in causes if model.needs_outside_stop(cause.run) == needs_stop]
    if not any(set(deviations) <= _deviations(model, first) for deviations in _covered(model, peers)):
        causes.append(Cause(first))
    # The verdict is known, so time that runs out here only shortens the list.
    with suppress(OutOfBudget):
        while not causes[-1].has_more and (run := find_stall(session, _covered(model, causes))):
            if model.needs_outside_stop(run) and not needs_stop:
                break  # Beside an outright stall, the rarer ways in which a stop can cause one are noise.
            causes.append(Cause(run, has_more=len(causes) >= MAX_CAUSES))
    return sorted(
        causes, key=lambda c: (model.needs_outside_stop(c.run), c.has_more, len(model.deviations(c.run)))
    )


def _single_step_causes(session: AnalysisSession) -> Iterator[Cause]:
    """Yield the stalls that need no solver: one step fails or is stopped, and no rule handles that."""
    model = session.model
    if model.happy_run.decision.stalled:
        return
    unhandled, blamed = session.unhandled, set[str]()
    order = {step: position for position, step in enumerate(model.happy_run.started_by)}
    for state, max_listed in _MAX_LISTED.items():
        similar = [r for r in unhandled if r.state is state and r.is_whole_state and r.step not in blamed]
        similar.sort(key=lambda result: order.get(result.step, len(order)))
        tried = islice((result for result in similar if result.step in order), MAX_CAUSES)
        for result in tried:
            if result.example and (run := model.run_with({result.step: result.example})).decision.stalled:
                if len(similar) > max_listed:
                    blamed.update(result.step for result in similar)
                    yield Cause(run, tuple(similar))
                    break
                blamed.add(result.step)
                yield Cause(run)


def _covered(model: ChainModel, causes: list[Cause]) -> list[Deviations]:
    """Return the deviations that these causes explain. A failure that stalls explains the same step's stop too."""
    reported: list[Deviations] = [_deviations(model, cause.run) for cause in causes]
    reported += [[(result.step, result.state)] for cause in causes for result in cause.similar]
    failing = [each for each in reported if any(state is StepState.FAILED for _, state in each)]
    stops = [[(step, StepState.STOPPED) for step, _ in deviations] for deviations in failing]
    mixed = [
        [(step, StepState.STOPPED if step == stopped else state) for step, state in deviations]
        for deviations in failing
        if 1 < len(deviations) <= MAX_CAUSES
        for stopped, _ in deviations
    ]
    return [*reported, *stops, *mixed]


def _deviations(model: ChainModel, run: Replay) -> set[tuple[str, StepState]]:
    return {(step, status.state) for step, status in model.deviations(run)}
