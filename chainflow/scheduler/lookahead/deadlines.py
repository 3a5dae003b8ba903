"""Say how each deadline in a plan stands, whether or not its run exists yet."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from chainflow.deadlines.finish import Prediction, predict_finish
from chainflow.deadlines.status import DeadlineStatus
from chainflow.engine.deadlines.registration import firing_occasion
from chainflow.planning.expected import ExpectedRun
from chainflow.planning.network import WHOLE_RUN, HoldKind
from chainflow.scheduler.lookahead.planner import Lookahead
from chainflow.store.queries.deadlines import DeadlineRecord

_NO_SCHEDULER = "if a scheduler is started now"


def prediction_of(lookahead: Lookahead, run: ExpectedRun, goal: str = WHOLE_RUN) -> Prediction:
    prediction = predict_finish(lookahead.plan, run, goal)
    is_left = not (lookahead.has_scheduler or run.driver or prediction.caveat)
    return replace(prediction, caveat=_NO_SCHEDULER) if is_left else prediction


def status_of(lookahead: Lookahead, run: ExpectedRun, goal: str) -> DeadlineStatus:
    now = datetime.fromtimestamp(lookahead.plan.now, UTC)
    return DeadlineStatus(record_of(lookahead, run, goal), None, prediction_of(lookahead, run, goal), now)


def record_of(lookahead: Lookahead, run: ExpectedRun, goal: str) -> DeadlineRecord:
    """Return a deadline as the store has it or, without its alerts and channels, as it is going to."""
    if stored := lookahead.deadlines.get((run, goal)):
        return stored
    planned = datetime.fromtimestamp(run.planned or 0, ZoneInfo(run.zone))
    return DeadlineRecord(
        occasion=firing_occasion(str(run.job), planned, run.date if run.trigger == "needs" else None),
        step_name=goal,
        chain_name=run.chain,
        job_name=run.job,
        params=dict(run.params),
        planned_at=planned,
        timezone=run.zone,
        due_at=datetime.fromtimestamp(run.deadlines[goal], UTC),
        alerts=[],
        warn=[],
    )


def in_danger(lookahead: Lookahead) -> Iterator[tuple[ExpectedRun, str]]:
    """Yield the deadlines that are held up by a fault, or that work which has begun is going to miss.

    Of the firings of one job, only the earliest is yielded, since one cause often does for them all.
    """
    plan, seen = lookahead.plan, set()
    coming = ((due, run, goal) for run in plan.runs for goal, due in run.deadlines.items() if due > plan.now)
    for due, run, goal in sorted(coming, key=lambda each: each[0]):
        if (key := (run.run_id or run.job, goal)) in seen:
            continue
        cause, finish = plan.root_cause(run, goal), plan.finish_at_best(run, goal)
        is_faulty = cause and cause.hold.kind is HoldKind.FAULT and cause.hold.since <= plan.now
        if is_faulty or (finish and finish > due and _has_begun(lookahead, run, goal)):
            seen.update([key, (run.job, goal)] if run.job else [key])
            yield run, goal


def _has_begun(lookahead: Lookahead, run: ExpectedRun, goal: str) -> bool:
    plan = lookahead.plan
    return any(each.run_id or (each.planned or 0) <= plan.now for each in plan.runs_to(run, goal))
