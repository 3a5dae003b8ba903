"""Forecast a chain's duration from its history."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from chainflow.api.context import open_store
from chainflow.calendars.model import ScheduleOrigin
from chainflow.deadlines.forecast import DurationModel, Forecast
from chainflow.deadlines.history import read_history
from chainflow.deadlines.records import WHOLE_RUN, deadlines_of
from chainflow.deadlines.status import parallel_limits
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.drawing.growth_chart import GrowthChart, as_svg
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

# A calendar gives some firings less time than others. The shortest among this many counts.
_FIRINGS_AHEAD = 12
_CURVE_POINTS = 40


def forecast(
    folder: Folder,
    target: str,
    *,
    volume: int | None = None,
    growth: float | None = None,
    within: timedelta | None = None,
) -> Forecast:
    """Forecast a chain or a job. `within` replaces its deadline. Raises Refused if the history is too short."""
    workspace = Workspace(folder)
    file, job = workspace.find(target)
    chain, now = workspace.chain(file), datetime.now(UTC)
    with open_store(folder) as store, store.read() as tx:
        history = read_history(tx, chain)
    sizing = DurationModel(chain, history, parallel_limits(chain, None, workspace.settings.spec.pools))
    allowed: dict[str, float] = {}
    for step, span in _time_allowed(workspace, chain, job, history.instances[-1].planned, now):
        allowed[step] = min(span.total_seconds(), allowed.get(step, float("inf")))
    if within:
        allowed[WHOLE_RUN] = within.total_seconds()
    return Forecast(sizing, allowed, now, volume, growth)


def forecast_chart(found: Forecast, *, embedded: bool = False) -> str:
    """Draw a forecast as SVG. The chart reaches to where the deadline breaks, unless that is far off."""
    sizing = found.model
    widest = max(found.volume, sizing.largest)
    breaking = next((breach.likely.volume for breach in found.breaches if breach.step == WHOLE_RUN), None)
    widest = max(widest, breaking) if breaking and breaking < 4 * widest else widest
    volumes = [widest * 1.1 * max(index, 0.01) / _CURVE_POINTS for index in range(_CURVE_POINTS + 1)]
    drawn = GrowthChart(
        title=f"{sizing.chain.name}: duration by volume",
        volume_label=f"volume, as {sizing.history.lead_step} counts it",
        runs=list(sizing.observed()),
        curve=[(volume, *sizing.at(volume)) for volume in volumes],
        target=(found.volume, found.duration.likely),
        deadline=found.allowed.get(WHOLE_RUN),
    )
    return as_svg(drawn, embedded=embedded)


def _time_allowed(
    workspace: Workspace, chain: Chain, only_job: str | None, last_planned: datetime, now: datetime
) -> Iterator[tuple[str, timedelta]]:
    """Yield the time that each deadline leaves the next firings or, with no schedule, left the last run."""
    jobs: list[str | None] = [only_job] if only_job else [*chain.spec.jobs]
    for name in jobs or [None]:
        times = list(_next_firings(workspace, chain.spec.jobs[name], now)) if name else []
        for step, deadline in deadlines_of(chain, name).items():
            for planned in times or [last_planned]:
                if due := deadline.due(planned):
                    yield step, due - planned


def _next_firings(workspace: Workspace, job: Job, now: datetime) -> Iterator[datetime]:
    origin, moment = ScheduleOrigin.of(workspace.zone(job), job.start, now), now
    for _ in range(_FIRINGS_AHEAD):
        if not (following := job.schedule and job.schedule.next_after(moment, origin)):
            return
        yield (moment := following)
