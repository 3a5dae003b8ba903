"""Print the plan of a workspace."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from chainflow.api.admin.plan import PlanEntry, WorkspacePlan
from chainflow.cli.options import command_line
from chainflow.cli.render.text import echo, one_line, table
from chainflow.deadlines.messages import format_path
from chainflow.protocols.errors import counted
from chainflow.protocols.formats import write_signed_duration, zoned_time

_HEADER = (
    "",
    "CHAIN",
    "DATE",
    "RUN",
    "STATE",
    "START",
    "FINISH",
    "LATEST START",
    "DEADLINE",
    "SLACK",
    "BASIS",
)
_MOST_PATHS, _MOST_HINTS = 3, 5
# If no run takes longer than this, times have their seconds.
_SHORT = timedelta(minutes=10)
_UNKNOWN = "?"


def print_workspace_plan(plan: WorkspacePlan) -> None:
    if not plan.runs:
        what = f"for {plan.date}" if plan.date else "within 24 hours, and no run is live"
        echo(f"Nothing is planned {what}. To see when the jobs fire: {command_line('view', 'jobs')}")
        return
    write = _time_writer(plan)
    echo(
        f"The plan for {plan.date or 'the next 24 hours'}, as of {zoned_time(plan.at)}. Times are in {plan.at.tzinfo}.",
        "",
        *table(_HEADER, (_row(run, write) for run in plan.runs)),
        "",
        *_summary(plan),
    )


def _time_writer(plan: WorkspacePlan) -> Callable[[datetime], str]:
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


def _row(run: PlanEntry, write: Callable[[datetime], str]) -> tuple[object, ...]:
    has_limit = run.deadline or run.latest_start
    no_slack = "late" if run.is_late else _UNKNOWN if has_limit else None
    return (
        "*" if run.critical else None,
        f"{run.chain} ({run.params})" if run.params else run.chain,
        *(run.date, run.run, run.state),
        *(write(moment) if moment else _UNKNOWN for moment in (run.start, run.finish)),
        *(moment and write(moment) for moment in (run.latest_start, run.deadline)),
        no_slack if run.slack is None else write_signed_duration(run.slack),
        run.basis,
    )


def _summary(plan: WorkspacePlan) -> Iterator[str]:
    if deadlines := Counter(_standing(run) for run in plan.runs if run.deadline):
        counts = ", ".join(
            f"{deadlines[each]:,} {each}" for each in ("late", "unknown", "on time") if deadlines[each]
        )
        yield f"{counted(deadlines.total(), 'deadline')}: {counts}."
    for path in plan.critical_paths[:_MOST_PATHS]:
        yield f"Critical path (*): {one_line(format_path(path), 2000)}"
    if more := plan.critical_paths[_MOST_PATHS:]:
        yield f"  and {len(more):,} more"
    for run in [run for run in plan.runs if run.remedy][:_MOST_HINTS]:
        yield f"To move {one_line(run.chain)} on: {command_line(*run.remedy)}"
    if any("no duration is known" in run.basis for run in plan.runs):
        yield "Until a step has a history, say how long it needs, like takes: 20m"


def _standing(run: PlanEntry) -> str:
    return "late" if run.misses_deadline else "unknown" if run.finish is None else "on time"
