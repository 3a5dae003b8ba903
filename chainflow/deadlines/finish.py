"""Say what a plan predicts for one run, in the terms that `show`, `status` and the alerts share."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple

from chainflow.planning.expected import ExpectedRun
from chainflow.planning.network import WHOLE_RUN, HoldKind
from chainflow.planning.plan import LatestMoment, PlanModel
from chainflow.planning.root_causes import RootCause
from chainflow.protocols.errors import listing
from chainflow.protocols.formats import MAX_DURATION


class FinishRange(NamedTuple):
    """The range of times at which a run or a step is predicted to finish."""

    earliest: datetime
    likely: datetime
    latest: datetime


class Holdup(NamedTuple):
    """This is a wait on the outside, or a fault, that leaves a run with no finish."""

    # When the run would finish if that ended now. None if it would not even then.
    finish_at_best: datetime | None
    # When that must end for the deadline to be met. Unless `is_exact`, the true moment is earlier.
    go_on_by: datetime | None
    is_exact: bool
    needs_a_person: bool
    # It is in another run.
    is_upstream: bool
    remedy: tuple[str, ...]


class LateUpstream(NamedTuple):
    """This is the first run on the critical path to a deadline that is going to be missed."""

    name: str
    run_id: int | None
    finish: datetime
    finish_by: datetime | None


@dataclass(frozen=True)
class Prediction:
    """The predicted finish of a run, or of one of its steps."""

    finish: FinishRange | None
    # From what is under way now to the end.
    critical_path: list[str] = field(default_factory=list)
    # Why there is no finish, or why it is only the earliest.
    caveat: str | None = None
    # How many successful runs it rests on.
    runs: int = 0
    holdup: Holdup | None = None
    # The other runs that decide the finish, in order.
    waits_for: list[str] = field(default_factory=list)
    late_upstream: LateUpstream | None = None


def predict_finish(plan: PlanModel, run: ExpectedRun, goal: str = WHOLE_RUN) -> Prediction:
    """Predict the finish of a run or, with a step as the goal, of that step."""
    cause, moments = plan.root_cause(run, goal), plan.finish_range(run, goal)
    finish = FinishRange(*(as_moment(each, plan.now) for each in moments)) if moments else None
    others, due = [other for other in plan.runs_to(run, goal) if other is not run], run.deadlines.get(goal)
    known = Prediction(
        finish,
        plan.steps_to(run, goal) if finish else [],
        None,
        run.network.runs,
        None,
        list(map(str, others)),
    )
    if cause and cause.hold.kind is not HoldKind.UNKNOWN_DURATION:
        by = plan.go_on_by(run, goal, due, cause) if due else None
        return replace(
            known, finish=None, caveat=cause.describe(run), holdup=_holdup(plan, run, cause, finish, by)
        )
    if others and moments and due and moments[1] > due:
        known = replace(
            known, late_upstream=_late_upstream(plan, others[0], plan.finish_by(others[0], run, goal, due))
        )
    if cause is None:
        return known
    if cause.run is not run:
        return replace(known, caveat=f"at the earliest, since {cause.describe()}")
    if not (run.network.sources or run.network.runs or known.late_upstream):
        return Prediction(None, caveat=f"{run.chain} has no successful run to go by")
    unknown = listing(unknown_steps(run, goal), 3)
    return replace(known, caveat=f"at the earliest, since it is unknown how long {unknown} will take")


def unknown_steps(run: ExpectedRun, goal: str = WHOLE_RUN) -> list[str]:
    """Return the steps on the way to a goal that have neither a history nor `takes`."""
    on_the_way = (run.network.activities[place] for place in run.network.leading_to(goal))
    unknown = (each for each in on_the_way if each.hold and each.hold.kind is HoldKind.UNKNOWN_DURATION)
    return list(dict.fromkeys(each.step for each in unknown))


def as_moment(seconds: float, now: float) -> datetime:
    """Convert a moment of a plan, which an absurd estimate may have put past the ends of the calendar."""
    reach = 10 * MAX_DURATION.total_seconds()
    return datetime.fromtimestamp(min(max(seconds, now - reach), now + reach), UTC)


def _late_upstream(plan: PlanModel, run: ExpectedRun, by: LatestMoment | None) -> LateUpstream | None:
    if (finish := plan.finish_at_best(run)) is None:
        return None
    return LateUpstream(
        str(run), run.run_id, as_moment(finish, plan.now), as_moment(by.at, plan.now) if by else None
    )


def _holdup(
    plan: PlanModel, run: ExpectedRun, cause: RootCause, at_best: FinishRange | None, by: LatestMoment | None
) -> Holdup:
    hold = cause.hold
    return Holdup(
        finish_at_best=at_best.likely if at_best else None,
        go_on_by=as_moment(by.at, plan.now) if by else None,
        is_exact=bool(by and not by.unknown),
        needs_a_person=hold.kind is HoldKind.FAULT and hold.since <= plan.now,
        is_upstream=cause.run is not run,
        remedy=hold.remedy,
    )
