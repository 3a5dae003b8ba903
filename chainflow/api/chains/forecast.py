"""Forecast a chain's duration from its history."""

from datetime import date, timedelta
from typing import Annotated, NamedTuple

from chainflow.api.chains.time_allowed import planned_times, time_allowed
from chainflow.api.context import Context
from chainflow.api.serialize import Key, copy_as
from chainflow.deadlines.duration_model import DurationModel
from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.forecast import BreachPoint, Forecast, StepForecast, Target
from chainflow.deadlines.history import sample_history
from chainflow.deadlines.status import parallel_limits
from chainflow.drawing.growth_chart import DateAxis, GrowthChart, VolumeAxis, as_svg
from chainflow.planning.network import WHOLE_RUN
from chainflow.protocols.environment import utc_now

# A huge chain's curve gets fewer points, since each is a projection of all its steps.
_MIN_POINTS, _MAX_POINTS, _MAX_STEPS_TIMES_POINTS = 6, 30, 3000


class YearForecast(NamedTuple):
    """Gives the volume and the duration that are expected on one day."""

    day: date
    volume: int | None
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
    volume_now: int | None
    growth: float | None
    volume: int | None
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
        history = sample_history(tx, chain)
    model = DurationModel(chain, history, parallel_limits(chain, None, workspace.settings.spec.pools))
    allowed = time_allowed(chain, planned_times(workspace, chain, job, model.last, now))
    if within:
        allowed[WHOLE_RUN] = within.total_seconds()
    return Forecast(model, allowed, now, volume, growth)


def report_forecast(forecast: Forecast) -> ForecastReport:
    """Work out every figure of a forecast, which itself computes only those that it is asked for."""
    return copy_as(
        ForecastReport,
        forecast,
        chain=forecast.model.chain.name,
        runs=len(forecast.model.runs),
        volume_of=forecast.model.history.lead_step if forecast.model.volumes else None,
        seconds=forecast.duration.rounded(),
        steps=list(forecast.steps()),
        years=[YearForecast(day, volume, duration.rounded()) for day, volume, duration in forecast.years],
        deadlines=[
            copy_as(DeadlineForecast, breach, step=breach.step or None) for breach in forecast.breaches
        ],
    )


def forecast_chart(forecast: Forecast) -> str:
    """Draw a forecast as SVG."""
    return as_svg(growth_chart_of(forecast))


def growth_chart_of(forecast: Forecast) -> GrowthChart:
    """Chart a forecast by volume or, if that has no known effect, by date."""
    return _chart_by_date(forecast) if forecast.model.why_not_by_volume else _chart_by_volume(forecast)


def _chart_by_volume(forecast: Forecast) -> GrowthChart:
    """Make a chart that reaches to where the deadline breaks, unless that is far off."""
    model, target = forecast.model, forecast.volume or 1
    widest = max(target, *model.volumes)
    breaking = _likely_breach(forecast).volume
    widest = max(widest, breaking) if breaking and breaking < 4 * widest else widest
    volumes = [max(1, place) for place in _curve_places(forecast, widest)]
    return GrowthChart(
        title=f"{model.chain.name}: duration by volume",
        axis=VolumeAxis(f"volume, as {model.history.lead_step} counts it"),
        runs=[(volume, seconds) for _, volume, seconds in model.observed() if volume],
        curve=[(volume, *forecast.duration_at(forecast.reaching(volume))) for volume in volumes],
        target=(target, forecast.duration.likely),
        deadline=forecast.allowed.get(WHOLE_RUN),
    )


def _chart_by_date(forecast: Forecast) -> GrowthChart:
    """Make a chart that reaches at least half as far ahead as back, and to a breach that is not far off."""
    model, first, day = forecast.model, forecast.model.first, timedelta(days=1)
    target = (forecast.target.moment - first) / day
    widest = max(target, 1.5 * (model.last - first) / day)
    if (breaking := _likely_breach(forecast).day) and (days := (breaking - first.date()).days) < 4 * widest:
        widest = max(widest, days)
    offsets = _curve_places(forecast, widest)
    return GrowthChart(
        title=f"{model.chain.name}: duration by date",
        axis=DateAxis(first),
        runs=[((planned - first) / day, seconds) for planned, _, seconds in model.observed()],
        curve=[(days, *forecast.duration_at(Target(first + days * day))) for days in offsets],
        target=(target, forecast.duration.likely),
        deadline=forecast.allowed.get(WHOLE_RUN),
    )


def _curve_places(forecast: Forecast, widest: float) -> list[float]:
    count = max(_MIN_POINTS, min(_MAX_POINTS, _MAX_STEPS_TIMES_POINTS // len(forecast.model.chain.steps)))
    return [widest * 1.1 * index / count for index in range(count + 1)]


def _likely_breach(forecast: Forecast) -> BreachPoint:
    of_run = (breach.likely for breach in forecast.breaches if breach.step == WHOLE_RUN)
    return next(of_run, BreachPoint(None, None))
