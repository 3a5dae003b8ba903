"""Draw a plan."""

from chainflow.api.admin.plan import WorkspacePlan
from chainflow.drawing.gantt_chart import GanttRow, as_svg
from chainflow.protocols.formats import zoned_time
from chainflow.protocols.states import RunState


def plan_chart(plan: WorkspacePlan) -> str:
    """Return the plan's Gantt chart as SVG."""
    rows = [
        GanttRow(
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
        for run in plan.runs
    ]
    return as_svg(
        f"The plan for {plan.date or 'the next 24 hours'}, as of {zoned_time(plan.at)}", rows, plan.at
    )
