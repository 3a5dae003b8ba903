"""Bound a chain's runs by their longest path, with the waits for slots along it."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from chainflow.analysis.budget import OutOfBudget, TimeLeft
from chainflow.analysis.duration.latest import LatestStepTimes
from chainflow.analysis.duration.limits import Millis, StepLimits
from chainflow.analysis.duration.slots import SlotWaits
from chainflow.analysis.encoding.smt import TRUE, all_of, any_of
from chainflow.analysis.model import ChainModel
from chainflow.analysis.session import AnalysisSession

# The branches of a chain are worth no more questions than would take a few seconds in all.
_MOST_QUESTIONS = 600
_MOST_STEPS_TO_BRANCH = 300


class LongestPath(NamedTuple):
    """This has the latest times of the steps, and the bounds of the runs that succeed (True) and that fail."""

    latest: LatestStepTimes
    upper: dict[bool, Millis]


def longest_path(
    model: ChainModel, limits: Mapping[str, StepLimits], waits: SlotWaits, time_left: TimeLeft
) -> LongestPath:
    """Bound the runs in which only those steps start that `waits` knows of."""
    stop_times = {step: each.stop for step, each in limits.items()}

    def latest_times(shared: str | None) -> LatestStepTimes:
        extra = {}
        for step in waits.order.begins:
            extra[step] = waits.of(step, except_for=shared)
            extra[step] -= 0 if shared is None else waits.share_of_step(shared, step)
            if time_left() <= 0:
                raise OutOfBudget
        return LatestStepTimes(
            model, lambda step, result: limits[step].longest(result) + extra[step], extra, stop_times
        )

    def upper(times: LatestStepTimes, added: Millis) -> dict[bool, Millis]:
        return {succeeds: _whole(end.at + added) if end else 0 for succeeds, end in times.ends.items()}

    latest = latest_times(None)
    bounds = [upper(latest, 0)]
    # All the steps of a path together wait no longer than the work beside it can keep the slots full (Graham's bound).
    for name in () if latest.unordered else waits.sizes:
        if (share := waits.share_of_work(name)) < math.inf:
            bounds.append(upper(latest_times(name), share))
    return LongestPath(
        latest, {succeeds: min(each[succeeds] for each in bounds) for succeeds in (True, False)}
    )


def branches(session: AnalysisSession) -> list[Collection[str]]:
    """Return sets of steps, so that those which start in any one run are all in one set. Raises OutOfBudget."""
    if len(session.model.rule_set.steps) > _MOST_STEPS_TO_BRANCH:
        raise OutOfBudget
    query, found = session.coarse, list[Collection[str]]()
    ran = {step: outcome.ran for step, outcome in query.runs.outcomes.items()}
    is_new = query.stops_only({step: TRUE for step, rules in session.model.stop_rules.items() if rules})
    # The steps of the latest run that was found, to which the next must add one.
    steps: list[str] | None = None
    for _ in range(_MOST_QUESTIONS):
        has_more = any_of(ran[step] for step in ran if step not in (steps or ()))
        is_larger = TRUE if steps is None else all_of([has_more, *(ran[step] for step in steps)])
        if (solution := query.find(is_new, is_larger)) is not None:
            steps = [step for step in ran if solution[ran[step]]]
        elif steps is None:
            return found
        else:
            found.append(set(steps))
            is_new, steps = query.define(all_of([is_new, has_more])), None
    raise OutOfBudget


def _whole(time: Millis) -> Millis:
    return time if time == math.inf else math.ceil(round(time, 3))
