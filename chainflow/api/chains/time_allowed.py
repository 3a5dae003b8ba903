"""Work out how much time a chain's deadlines leave its runs."""

from collections.abc import Iterator
from datetime import datetime

from chainflow.calendars.model import ScheduleOrigin
from chainflow.deadlines.records import deadlines_of
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.workspace.files import Workspace

# A calendar gives some firings less time than others. The shortest among this many counts.
_FIRINGS_AHEAD = 12


def time_allowed(
    workspace: Workspace, chain: Chain, only_job: str | None, usual_planned: datetime, now: datetime
) -> dict[str, float]:
    """Return the least seconds that each deadline, by step, leaves the next firings or a run at `usual_planned`."""
    allowed: dict[str, float] = {}
    jobs: list[str | None] = [only_job] if only_job else [*chain.spec.jobs]
    for name in jobs or [None]:
        times = list(_next_firings(workspace, chain.spec.jobs[name], now)) if name else []
        for step, deadline in deadlines_of(chain, name).items():
            for planned in times or [usual_planned]:
                if due := deadline.due(planned):
                    seconds = (due - planned).total_seconds()
                    allowed[step] = min(seconds, allowed.get(step, seconds))
    return allowed


def _next_firings(workspace: Workspace, job: Job, now: datetime) -> Iterator[datetime]:
    origin, moment = ScheduleOrigin.of(workspace.zone(job), job.start, now), now
    for _ in range(_FIRINGS_AHEAD):
        if not (following := job.schedule and job.schedule.next_after(moment, origin)):
            return
        yield (moment := following)
