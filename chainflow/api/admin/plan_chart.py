"""Draw a plan."""

from chainflow.api.admin.plan import PlanEntry, WorkspacePlan
from chainflow.drawing.gantt_chart import as_svg
from chainflow.drawing.time_scale import GanttRow
from chainflow.protocols.formats import zoned_time
from chainflow.protocols.states import RunState


def plan_chart(plan: WorkspacePlan) -> str:
    """Return the plan's Gantt chart as SVG."""
    title = f"The plan for {plan.date or 'the next 24 hours'}, as of {zoned_time(plan.at)}"
    return as_svg(title, [gantt_row(plan, run) for run in plan.runs], plan.at)


def gantt_row(plan: WorkspacePlan, run: PlanEntry) -> GanttRow:
    return GanttRow(
        label=" ".join(
            str(part) for part in (run.chain, None if plan.date else run.date, run.params) if part
        ),
        start=run.start,
        finish=run.finish,
        latest_start=run.latest_start,
        deadline=run.deadline,
        slack=run.slack,
        note=run.basis,
        is_critical=run.critical,
        is_late=run.is_late,
        is_done=run.state == RunState.SUCCEEDED,
    )
