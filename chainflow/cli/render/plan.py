"""Print the plan of a workspace."""

from collections.abc import Callable, Iterator
from datetime import datetime

from chainflow.api.admin.plan import PlanEntry, WorkspacePlan
from chainflow.api.admin.plan_text import (
    UNKNOWN,
    deadline_tally,
    duration_advice,
    plan_time_writer,
    slack_text,
)
from chainflow.cli.options import command_line
from chainflow.cli.render.text import echo, one_line, table
from chainflow.deadlines.messages import format_path
from chainflow.protocols.formats import zoned_time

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


def print_workspace_plan(plan: WorkspacePlan) -> None:
    if not plan.runs:
        what = f"for {plan.date}" if plan.date else "within 24 hours, and no run is live"
        echo(f"Nothing is planned {what}. To see when the jobs fire: {command_line('view', 'jobs')}")
        return
    write = plan_time_writer(plan)
    echo(
        f"The plan for {plan.date or 'the next 24 hours'}, as of {zoned_time(plan.at)}. Times are in {plan.at.tzinfo}.",
        "",
        *table(_HEADER, (_row(run, write) for run in plan.runs)),
        "",
        *_summary(plan),
    )


def _row(run: PlanEntry, write: Callable[[datetime], str]) -> tuple[object, ...]:
    return (
        "*" if run.critical else None,
        f"{run.chain} ({run.params})" if run.params else run.chain,
        *(run.date, run.run, run.state),
        *(write(moment) if moment else UNKNOWN for moment in (run.start, run.finish)),
        *(moment and write(moment) for moment in (run.latest_start, run.deadline)),
        slack_text(run),
        run.basis,
    )


def _summary(plan: WorkspacePlan) -> Iterator[str]:
    if tally := deadline_tally(plan):
        yield tally
    for path in plan.critical_paths[:_MOST_PATHS]:
        yield f"Critical path (*): {one_line(format_path(path), 2000)}"
    if more := plan.critical_paths[_MOST_PATHS:]:
        yield f"  and {len(more):,} more"
    for run in [run for run in plan.runs if run.remedy][:_MOST_HINTS]:
        yield f"To move {one_line(run.chain)} on: {command_line(*run.remedy)}"
    if advice := duration_advice(plan):
        yield advice
