"""The distinct causes for which a chain stalls, few enough to read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from chainflow.analysis.encoding.smt import OutOfBudget
from chainflow.analysis.model import Subject
from chainflow.analysis.session import Study
from chainflow.analysis.simulation.replay import Replay
from chainflow.analysis.stalls.search import Mishaps, can_stall_unstopped, find_stall
from chainflow.analysis.stalls.unhandled import Gap
from chainflow.protocols.states import StepState

MOST_CAUSES = 4
# Above this many steps, those whose failure or stop is unhandled are told as one cause.
_MOST_APART = {StepState.FAILED: MOST_CAUSES, StepState.STOPPED: 1}


@dataclass(frozen=True)
class Cause:
    """`alike` are the unhandled results that this stall stands for. With `has_more`, it stands for all the rest."""

    run: Replay
    alike: tuple[Gap, ...] = ()
    has_more: bool = False


def first_stall(study: Study) -> Replay | None:
    """The run that settles the verdict, or None if every run ends."""
    subject = study.subject
    if subject.otherwise:
        return None
    if subject.happy_run.decision.stalled and not subject.facts:
        return subject.happy_run
    if study.time_left() <= 0:
        raise OutOfBudget.of_time()
    lone = next((cause.run for cause in _lone_mishaps(study)), None)
    if lone is None:
        return find_stall(study)
    may_be_worse = subject.needs_outside_stop(lone) and (
        any(subject.stoppers.values()) or can_stall_unstopped(study)
    )
    return find_stall(study) if may_be_worse else lone


def causes_of(study: Study, first: Replay) -> list[Cause]:
    """With the fewest mishaps first, and those that need a stop from outside last."""
    subject = study.subject
    causes = list(_lone_mishaps(study))
    is_fragile = subject.needs_outside_stop(first)
    peers = [cause for cause in causes if subject.needs_outside_stop(cause.run) == is_fragile]
    if not any(set(mishaps) <= _mishaps(subject, first) for mishaps in _covered(subject, peers)):
        causes.append(Cause(first))
    # The verdict is known, so time that runs out here only shortens the list.
    with suppress(OutOfBudget):
        while not causes[-1].has_more and (run := find_stall(study, _covered(subject, causes))):
            if subject.needs_outside_stop(run) and not is_fragile:
                break  # Beside an outright stall, the rarer ways in which a stop can cause one are noise.
            causes.append(Cause(run, has_more=len(causes) >= MOST_CAUSES))
    return sorted(
        causes, key=lambda c: (subject.needs_outside_stop(c.run), c.has_more, len(subject.mishaps(c.run)))
    )


def _lone_mishaps(study: Study) -> Iterator[Cause]:
    """The commonest stalls need no solver: one step fails or is stopped, and no rule has a use for that."""
    subject = study.subject
    if subject.happy_run.decision.stalled:
        return
    gaps, blamed = study.gaps, set[str]()
    order = {step: position for position, step in enumerate(subject.happy_run.started_by)}
    for state, most_apart in _MOST_APART.items():
        alike = [gap for gap in gaps if gap.state is state and gap.is_whole and gap.step not in blamed]
        alike.sort(key=lambda gap: order.get(gap.step, len(order)))
        tried = islice((gap for gap in alike if gap.step in order), MOST_CAUSES)
        for gap in tried:
            if gap.example and (run := subject.run_with({gap.step: gap.example})).decision.stalled:
                if len(alike) > most_apart:
                    blamed.update(gap.step for gap in alike)
                    yield Cause(run, tuple(alike))
                    break
                blamed.add(gap.step)
                yield Cause(run)


def _covered(subject: Subject, causes: list[Cause]) -> list[Mishaps]:
    """The mishaps that are no news after these causes. Nor is a stop, where a failure is known to stall."""
    told: list[Mishaps] = [_mishaps(subject, cause.run) for cause in causes]
    told += [[(gap.step, gap.state)] for cause in causes for gap in cause.alike]
    failing = [mishaps for mishaps in told if any(state is StepState.FAILED for _, state in mishaps)]
    stops = [[(step, StepState.STOPPED) for step, _ in mishaps] for mishaps in failing]
    mixed = [
        [(step, StepState.STOPPED if step == stopped else state) for step, state in mishaps]
        for mishaps in failing
        if 1 < len(mishaps) <= MOST_CAUSES
        for stopped, _ in mishaps
    ]
    return [*told, *stops, *mixed]


def _mishaps(subject: Subject, run: Replay) -> set[tuple[str, StepState]]:
    return {(step, status.state) for step, status in subject.mishaps(run)}
