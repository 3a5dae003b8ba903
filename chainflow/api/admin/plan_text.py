"""Word a plan, alike for the terminal and the web pages."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta

from chainflow.api.admin.plan import PlanEntry, WorkspacePlan
from chainflow.protocols.errors import counted
from chainflow.protocols.formats import write_signed_duration

UNKNOWN = "?"
# If no run takes longer than this, times have their seconds.
_SHORT = timedelta(minutes=10)


def plan_time_writer(plan: WorkspacePlan) -> Callable[[datetime], str]:
    """Return what writes the times as briefly as leaves no doubt."""
    moments = [
        each for run in plan.runs for each in (run.start, run.finish, run.latest_start, run.deadline) if each
    ]
    spans = [run.finish - run.start for run in plan.runs if run.start and run.finish]
    days = {moment.date() for moment in moments}
    if days <= {plan.date or plan.at.date()}:
        day = ""
    else:
        day = "%a " if all(abs((each - plan.at.date()).days) <= 3 for each in days) else "%Y-%m-%d "
    spans = spans or [abs(moment - plan.at) for moment in moments]
    seconds = ":%S" if max(spans, default=timedelta()) < _SHORT else ""
    # Around a change of the clocks, one time of day can mean two moments.
    zone = " %Z" if len({moment.utcoffset() for moment in moments}) > 1 else ""
    return lambda moment: f"{moment:{day}%H:%M{seconds}{zone}}"


def slack_text(run: PlanEntry) -> str | None:
    if run.slack is not None:
        return write_signed_duration(run.slack)
    return "late" if run.is_late else UNKNOWN if run.deadline or run.latest_start else None


def deadline_tally(plan: WorkspacePlan) -> str | None:
    """Say how many deadlines are going to be missed and met, if the plan has any."""
    deadlines = Counter(_standing(run) for run in plan.runs if run.deadline)
    counts = (f"{deadlines[each]:,} {each}" for each in ("late", "unknown", "on time") if deadlines[each])
    return f"{counted(deadlines.total(), 'deadline')}: {', '.join(counts)}." if deadlines else None


def duration_advice(plan: WorkspacePlan) -> str | None:
    if any("no duration is known" in run.basis for run in plan.runs):
        return "Until a step has a history, say how long it needs, like takes: 20m"
    return None


def _standing(run: PlanEntry) -> str:
    return "late" if run.misses_deadline else "unknown" if run.finish is None else "on time"
