"""Read a plan a page of runs at a time."""

from collections.abc import Callable, Hashable, Mapping
from datetime import timedelta
from typing import NamedTuple

from chainflow.api.admin.plan import PlanEntry, WorkspacePlan, get_plan
from chainflow.api.admin.plan_text import deadline_tally, duration_advice
from chainflow.api.context import Context
from chainflow.api.numbered_pages import PagePosition, take_page
from chainflow.api.selection import Selection
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, suggest

RUNS_PER_PAGE = 50
# A plan of more runs than this takes a while to make, so a server shows it again for a short time.
LARGE_PLAN, KEPT_FOR = 200, timedelta(seconds=20)

_KINDS: dict[str, Callable[[PlanEntry], bool]] = {
    "critical": lambda run: run.critical,
    "late": lambda run: run.is_late or run.misses_deadline,
    "unknown": lambda run: run.finish is None,
}


class PlanSummary(NamedTuple):
    """Holds a whole plan, with what can be said only after a look at all of its runs."""

    plan: WorkspacePlan
    tally: str | None
    advice: str | None
    # The runs that a command would move on.
    held: list[PlanEntry]


class PlanPage(NamedTuple):
    """Holds some runs of a plan."""

    whole: PlanSummary
    runs: list[PlanEntry]
    position: PagePosition


def get_plan_page(
    context: Context,
    day: str | None,
    delays: Mapping[str, str],
    selection: Selection,
    *,
    chain: str | None = None,
    only: str | None = None,
    page: int = 1,
) -> PlanPage:
    """List the runs of `get_plan`, or those with `chain` in their name, or `only` one kind. Raises BadInput."""
    if only and only not in _KINDS:
        raise BadInput(f"only: there is no choice '{only[:60]}'. {suggest(only, _KINDS, 'choices')}")
    whole = _recent_plan(context, day, delays, selection)
    runs = list(filter(_KINDS[only], whole.plan.runs)) if only else whole.plan.runs
    if chain:
        runs = [run for run in runs if chain.casefold() in run.chain.casefold()]
    return PlanPage(whole, *take_page(runs, page, RUNS_PER_PAGE))


def _recent_plan(
    context: Context, day: str | None, delays: Mapping[str, str], selection: Selection
) -> PlanSummary:
    kept: dict[Hashable, PlanSummary] = context.folder.cached("large plans", dict)
    asked = day, tuple(delays.items()), tuple(selection.owners), tuple(selection.tags)
    key, now = (asked, context.permissions.chains), utc_now()
    for old, summary in kept.copy().items():
        if abs(now - summary.plan.at) > KEPT_FOR:
            kept.pop(old, None)
    if found := kept.get(key):
        return found
    plan = get_plan(context, day, delays, selection)
    held = [run for run in plan.runs if run.remedy]
    summary = PlanSummary(plan, deadline_tally(plan), duration_advice(plan), held)
    if len(plan.runs) > LARGE_PLAN:
        kept[key] = summary
    return summary
