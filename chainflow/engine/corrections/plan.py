"""Decide what a correction does with each instance. `--plan` prints the very decisions that a correction follows."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from chainflow.needs.instances import InstanceRef
from chainflow.protocols.errors import Refused


class Standing(Enum):
    """How an instance stands before the correction."""

    NEVER_RUN = auto()
    QUEUED = auto()
    STARTED = auto()
    # Its last run has failed, was stopped, or has lost its process.
    FAILED = auto()
    SUCCEEDED = auto()
    ABANDONED = auto()


class CorrectionGoal(Enum):
    """What was asked for an instance."""

    # A new run, however the instance stands: from nothing, or as a restart.
    REDO = auto()
    RESTART = auto()
    # Whatever it takes to have succeeded.
    SUCCEED = auto()
    # A redo if it is stale.
    REFRESH = auto()
    # Nothing. It is here because it used one of the others.
    FOLLOW = auto()


class Action(StrEnum):
    """What a correction does with an instance."""

    RUN = "run"
    RESTART = "restart"
    REDO = "redo"
    # It has a live run, which the correction sees through.
    FINISH = "finish"
    SKIP = "skip"
    # It has executed a `once` step, or is below one that has.
    LEAVE_STALE = "leave stale"
    REFUSED = "refused"

    @property
    def opens_run(self) -> bool:
        return self in (Action.RUN, Action.RESTART, Action.REDO)

    @property
    def has_run(self) -> bool:
        return self.opens_run or self is Action.FINISH


@dataclass(eq=False, kw_only=True)
class Candidate:
    """This is an instance that a correction may have to run, with its links to the other candidates."""

    ref: InstanceRef
    standing: Standing
    goal: CorrectionGoal
    # Why it is a candidate, for people.
    cause: str | None = None
    # It is stale, or was so when its unfinished redo began.
    is_stale: bool = False
    # The candidates that its results were made from, each with whether it has been redone since.
    used: dict["Candidate", bool] = field(default_factory=dict)
    # The candidates that a run of it would wait for today.
    needs: list["Candidate"] = field(default_factory=list)
    # Of its other needs: why one will not be met, and one that is stale.
    unmet_need: str | None = None
    stale_need: InstanceRef | None = None
    # Its queued run is of a definition that has since been edited.
    is_edited: bool = False

    @property
    def is_wanted(self) -> bool:
        """Tell whether its goal is still to be reached, whatever becomes of the others."""
        if self.goal is CorrectionGoal.SUCCEED:
            return self.standing not in (Standing.SUCCEEDED, Standing.ABANDONED)
        return self.goal in (CorrectionGoal.REDO, CorrectionGoal.RESTART) or (
            self.goal is CorrectionGoal.REFRESH and self.is_stale
        )


class Objection(NamedTuple):
    """Says why a run cannot be opened."""

    reason: str
    repeats_once_step: bool = False


class CorrectionDecision(NamedTuple):
    """Says what is done with a candidate, and why."""

    action: Action
    reason: str | None = None
    # A stale instance that it needs and that is not mended, so that it will be stale again.
    stale_need: InstanceRef | None = None


# Asked at most once for each candidate, before a run of it is planned.
Check = Callable[[Candidate, Action], Objection | None]


def decide_all(
    candidates: Sequence[Candidate], check: Check, *, only_if_mended: bool = False
) -> Iterator[tuple[Candidate, CorrectionDecision]]:
    """Yield a decision for each candidate, after those for all above it and otherwise by date. Raises Refused.

    With `only_if_mended`, an instance that would be stale again after its redo is skipped.
    """
    decided: dict[Candidate, CorrectionDecision] = {}
    for candidate in _in_order(candidates):
        decision = _wish(candidate, decided)
        if decision.action.opens_run:
            decision = _if_possible(candidate, decision, decided, check, only_if_mended)
        decided[candidate] = decision
        yield candidate, decision


def _wish(candidate: Candidate, decided: Mapping[Candidate, CorrectionDecision]) -> CorrectionDecision:
    """Decide as if any run could be opened."""
    standing, cause = candidate.standing, candidate.cause
    if candidate.goal in (CorrectionGoal.REDO, CorrectionGoal.RESTART):
        again = Action.REDO if candidate.goal is CorrectionGoal.REDO else Action.RESTART
        return CorrectionDecision(Action.RUN if standing is Standing.NEVER_RUN else again, cause)
    outdated = next(
        (
            f"it used {each.ref}"
            for each, old in candidate.used.items()
            if old or decided[each].action.has_run
        ),
        None,
    )
    match standing:
        case Standing.NEVER_RUN:
            return CorrectionDecision(Action.RUN, cause)
        case Standing.QUEUED if candidate.is_edited:
            return CorrectionDecision(Action.RESTART, "it was queued before its chain was edited")
        case Standing.STARTED if outdated:
            return CorrectionDecision(
                Action.REFUSED, f"{outdated}, and its run has not ended, so it will be stale"
            )
        case Standing.QUEUED | Standing.STARTED:
            return CorrectionDecision(Action.FINISH, f"it has been {standing.name.lower()} already")
        case Standing.FAILED if outdated:  # A restart would keep results that were made from the old input.
            return CorrectionDecision(Action.REDO, outdated)
        case Standing.FAILED:
            return CorrectionDecision(Action.RESTART, cause or "its last run did not succeed")
        case Standing.ABANDONED:
            return CorrectionDecision(Action.SKIP, "it was abandoned")
    if outdated or candidate.is_wanted:
        return CorrectionDecision(Action.REDO, outdated or cause)
    if held := _held_back(candidate, decided):
        return held
    return CorrectionDecision(
        Action.SKIP,
        "it is not stale" if candidate.goal is CorrectionGoal.REFRESH else "it has already succeeded",
    )


def _if_possible(
    candidate: Candidate,
    wish: CorrectionDecision,
    decided: Mapping[Candidate, CorrectionDecision],
    check: Check,
    only_if_mended: bool,
) -> CorrectionDecision:
    if candidate.standing is Standing.QUEUED and candidate.goal not in (
        CorrectionGoal.REDO,
        CorrectionGoal.RESTART,
    ):
        return (
            CorrectionDecision(Action.FINISH, "it has been queued already")
            if check(candidate, wish.action)
            else wish
        )
    mends = wish.action is Action.REDO and candidate.goal is not CorrectionGoal.REDO
    if mends and (held := _held_back(candidate, decided)):
        return held
    stale_need = _stale_need(candidate, decided)
    if stale_need and only_if_mended:
        return CorrectionDecision(Action.SKIP, f"it needs {stale_need}, which is stale")
    if objection := check(candidate, wish.action):
        is_protected = mends and objection.repeats_once_step and candidate.standing is Standing.SUCCEEDED
        return CorrectionDecision(Action.LEAVE_STALE if is_protected else Action.REFUSED, objection.reason)
    if unmet := _unmet_need(candidate, decided):
        return CorrectionDecision(Action.REFUSED, unmet)
    return wish._replace(stale_need=stale_need)


def _held_back(
    candidate: Candidate, decided: Mapping[Candidate, CorrectionDecision]
) -> CorrectionDecision | None:
    """Decide for an instance below one that ought to be redone and is not. Its own redo would be stale at once."""
    if candidate.standing is not Standing.SUCCEEDED:
        return None
    above = [*candidate.used, *(candidate.needs if candidate.is_wanted else ())]
    if left := next((each for each in above if decided[each].action is Action.LEAVE_STALE), None):
        return CorrectionDecision(Action.LEAVE_STALE, f"it used {left.ref}, which is left stale")
    refused = (
        each
        for each in above
        if decided[each].action is Action.REFUSED and each.goal is not CorrectionGoal.REDO
    )
    if first := next(refused, None):
        return CorrectionDecision(Action.REFUSED, f"it used {first.ref}, which is refused")
    return None


def _unmet_need(candidate: Candidate, decided: Mapping[Candidate, CorrectionDecision]) -> str | None:
    for each in candidate.needs:
        if not decided[each].action.has_run and each.standing is not Standing.SUCCEEDED:
            fate = "was abandoned" if each.standing is Standing.ABANDONED else "is refused"
            return f"it needs {each.ref}, which {fate}"
    return candidate.unmet_need


def _stale_need(candidate: Candidate, decided: Mapping[Candidate, CorrectionDecision]) -> InstanceRef | None:
    for each in candidate.needs:
        decision = decided[each]
        if decision.stale_need or (each.is_stale and not decision.action.has_run):
            return decision.stale_need or each.ref
    return candidate.stale_need


def _in_order(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    places = {candidate: place for place, candidate in enumerate(candidates)}
    sorter = TopologicalSorter({each: [*each.needs, *each.used] for each in candidates})
    try:
        sorter.prepare()
    except CycleError as error:
        circle = " -> ".join(str(each.ref) for each in error.args[1][:10])
        raise Refused(f"these instances wait for one another: {circle}. See: chainflow validate") from None
    ready: list[tuple[object, int]] = []
    while sorter.is_active():
        for each in sorter.get_ready():
            heapq.heappush(ready, (each.ref.date, places[each]))
        yield (candidate := candidates[heapq.heappop(ready)[1]])
        sorter.done(candidate)
