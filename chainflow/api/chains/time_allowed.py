"""Work out how much time a chain's deadlines leave its runs."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from chainflow.calendars.model import ScheduleOrigin
from chainflow.deadlines.records import deadlines_of
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.workspace.files import Workspace

# A calendar gives some firings less time than others. The shortest among this many counts.
_FIRINGS_AHEAD = 12


def planned_times(
    workspace: Workspace, chain: Chain, only_job: str | None, usual: datetime, now: datetime
) -> list[tuple[str | None, datetime]]:
    """Return the job and the planned time of each of the next firings. What has no schedule gets the `usual` time."""
    found: list[tuple[str | None, datetime]] = []
    for name in [only_job] if only_job else chain.spec.jobs:
        times = list(_next_firings(workspace, chain.spec.jobs[name], now))
        found += [(name, planned) for planned in times or [usual]]
    return found or [(None, usual)]


def time_allowed(chain: Chain, runs: Iterable[tuple[str | None, datetime]]) -> dict[str, float]:
    """Return, by step, the least seconds that its deadline leaves any of the runs from `planned_times`."""
    allowed: dict[str, float] = {}
    for job, planned in runs:
        for step, deadline in deadlines_of(chain, job).items():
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
