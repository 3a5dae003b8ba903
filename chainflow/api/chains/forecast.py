"""Forecast a chain's duration from its history."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Annotated, NamedTuple

from chainflow.api.context import Context
from chainflow.api.serialize import Key, copy_as
from chainflow.calendars.model import ScheduleOrigin
from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.forecast import BreachPoint, DurationModel, Forecast, StepForecast
from chainflow.deadlines.history import read_history
from chainflow.deadlines.records import WHOLE_RUN, deadlines_of
from chainflow.deadlines.status import parallel_limits
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.drawing.growth_chart import GrowthChart, as_svg
from chainflow.protocols.environment import utc_now
from chainflow.workspace.files import Workspace

# A calendar gives some firings less time than others. The shortest among this many counts.
_FIRINGS_AHEAD = 12
_CURVE_POINTS = 40


class YearForecast(NamedTuple):
    """Gives the volume and the duration that are expected on one day."""

    day: date
    volume: int
    seconds: Estimate


class DeadlineForecast(NamedTuple):
    """Says at which volume and on which day a deadline breaks."""

    step: str | None
    allowed: Annotated[float, Key("allowed_seconds")]
    earliest: BreachPoint
    likely: BreachPoint
    latest: BreachPoint


class ForecastReport(NamedTuple):
    """Says how long a chain will take at a volume, and when its deadlines break."""

    chain: str
    runs: int
    volume_of: str | None
    volume_now: int
    growth: float | None
    volume: int
    seconds: Estimate
    critical_path: list[str]
    steps: list[StepForecast]
    unknown_steps: list[str]
    years: list[YearForecast]
    deadlines: list[DeadlineForecast]


def forecast_chain(
    context: Context,
    target: str,
    *,
    volume: int | None = None,
    growth: float | None = None,
    within: timedelta | None = None,
) -> Forecast:
    """Forecast a chain or a job. `within` replaces its deadline. Raises Refused if the history is too short."""
    workspace = context.workspace
    file, job = workspace.find(target)
    chain, now = workspace.chain(file), utc_now()
    with context.read() as tx:
        history = read_history(tx, chain)
    model = DurationModel(chain, history, parallel_limits(chain, None, workspace.settings.spec.pools))
    allowed: dict[str, float] = {}
    for step, span in _time_allowed(workspace, chain, job, history.instances[-1].planned, now):
        allowed[step] = min(span.total_seconds(), allowed.get(step, float("inf")))
    if within:
        allowed[WHOLE_RUN] = within.total_seconds()
    return Forecast(model, allowed, now, volume, growth)


def report_forecast(forecast: Forecast) -> ForecastReport:
    """Work out every figure of a forecast, which itself computes only those that it is asked for."""
    return copy_as(
        ForecastReport,
        forecast,
        chain=forecast.model.chain.name,
        runs=len(forecast.model.measured),
        volume_of=forecast.model.history.lead_step,
        volume_now=forecast.baseline[1],
        seconds=forecast.duration.rounded(),
        steps=list(forecast.steps()),
        years=[YearForecast(day, volume, duration.rounded()) for day, volume, duration in forecast.years],
        deadlines=[
            copy_as(DeadlineForecast, breach, step=breach.step or None) for breach in forecast.breaches
        ],
    )


def forecast_chart(forecast: Forecast, *, embedded: bool = False) -> str:
    """Draw a forecast as SVG. The chart reaches to where the deadline breaks, unless that is far off."""
    model = forecast.model
    widest = max(forecast.volume, model.largest)
    breaking = next((breach.likely.volume for breach in forecast.breaches if breach.step == WHOLE_RUN), None)
    widest = max(widest, breaking) if breaking and breaking < 4 * widest else widest
    volumes = [widest * 1.1 * max(index, 0.01) / _CURVE_POINTS for index in range(_CURVE_POINTS + 1)]
    chart = GrowthChart(
        title=f"{model.chain.name}: duration by volume",
        volume_label=f"volume, as {model.history.lead_step} counts it",
        runs=list(model.observed()),
        curve=[(volume, *model.at(volume)) for volume in volumes],
        target=(forecast.volume, forecast.duration.likely),
        deadline=forecast.allowed.get(WHOLE_RUN),
    )
    return as_svg(chart, embedded=embedded)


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
