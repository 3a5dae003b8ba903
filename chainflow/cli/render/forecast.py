"""Print a forecast."""

from chainflow.cli.render.text import echo, heading, one_line, table
from chainflow.deadlines import messages
from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.forecast import Forecast, StepForecast
from chainflow.deadlines.forecast_summary import forecast_summary

MOST_STEPS = 40


def print_forecast(forecast: Forecast) -> None:
    steps = list(forecast.steps())
    longest = sorted(steps, key=lambda step: step.seconds.likely, reverse=True)[:MOST_STEPS]
    target = f"AT {forecast.volume:,}" if forecast.volume else f"ON {forecast.target.moment.date()}"
    no_law = "by date" if forecast.model.has_dates else "too few volumes"
    header = ("STEP", "RUNS", "GROWTH", "TODAY", "VOLUME", target, "RANGE")
    echo(*table(header, (_row(step, no_law) for step in (longest if len(steps) > MOST_STEPS else steps))))
    if len(steps) > MOST_STEPS:
        echo(f"and {len(steps) - MOST_STEPS:,} quicker steps, which --format json has")
    if forecast.years:
        rows = [(day, volume and f"{volume:,}", *_cells(took)) for day, volume, took in forecast.years]
        echo(heading("By the year"), *table(("DAY", "VOLUME", "TAKES", "RANGE"), rows, indent="  "))
    echo("", *(one_line(sentence, 1000) for sentence in forecast_summary(forecast)))
    echo(f"Critical path: {one_line(messages.format_path(forecast.critical_path), 2000)}")


def _row(step: StepForecast, no_law: str) -> tuple[object, ...]:
    alternatives = f" (or {', '.join(step.could_be)})" if step.could_be else ""
    return (
        *(step.step, step.runs, (step.law or no_law) + alternatives),
        *(messages.format_seconds(step.seconds_now.likely), step.volume and f"{step.volume:,}"),
        *_cells(step.seconds),
    )


def _cells(estimate: Estimate) -> tuple[str, str]:
    low, likely, high = map(messages.format_seconds, estimate)
    return likely, f"{low} to {high}"
