"""Put a forecast's findings into sentences."""

from collections.abc import Iterator

from chainflow.deadlines.fitting.trend import MIN_RUNS, MIN_SPAN
from chainflow.deadlines.forecast import MAX_VOLUME_FACTOR, Breach, Forecast, Target
from chainflow.deadlines.messages import format_estimate, format_seconds
from chainflow.protocols.errors import counted, listing

_EXTRAPOLATION_FACTOR = 3
# Smaller differences, between two steps' growths or two seasons' durations, are not worth a sentence.
_GROWS_APART, _SEASONS_DIFFER = 1.2, 1.05


def forecast_summary(forecast: Forecast) -> list[str]:
    """Return the forecast's findings, one sentence for each."""
    return [
        *_volumes(forecast),
        _duration(forecast),
        *_rhythm(forecast),
        *(_breach(forecast, breach) for breach in forecast.breaches),
        *_caveats(forecast),
    ]


def _volumes(forecast: Forecast) -> Iterator[str]:
    history, growth = forecast.model.history, forecast.growth
    if forecast.volume_now is None:
        yield "No step reports a volume, so the forecast goes by date alone."
        return
    change = ""
    if forecast.asked_growth is not None:
        change = f", and is taken to change by {growth:+.0%} a year"
    elif growth is not None:
        change = (
            f", and has been changing by {growth:+.0%} a year" if round(growth, 2) else ", and shows no trend"
        )
    yield f"The volume, as {history.lead_step} counts it, is {forecast.volume_now:,}{change}."
    if growth is not None and forecast.asked_growth is None:
        owns = {step: own for step in history.steps if (own := forecast.growth_of(step))}
        if faster := [
            f"{s} by {own:+,.0%}" for s, own in owns.items() if 1 + own > _GROWS_APART * (1 + growth)
        ]:
            yield f"The volumes of other steps grow faster: {listing(faster)} a year."


def _duration(forecast: Forecast) -> str:
    takes = f"{forecast.model.chain.name} takes {format_estimate(forecast.duration)}."
    moment = forecast.target.moment
    if forecast.asked_volume:
        is_reached = forecast.horizon and forecast.now.date() < moment.date() < forecast.horizon.date()
        return (
            f"At {forecast.volume:,}{f', which is due around {moment.date()}' if is_reached else ''}, {takes}"
        )
    if forecast.shows_years:
        return (
            f"At {forecast.volume:,}, a year from now, {takes}"
            if forecast.volume
            else f"A year from now, {takes}"
        )
    return f"Today, {takes}" if forecast.model.has_dates else f"At {forecast.volume:,}, {takes}"


def _rhythm(forecast: Forecast) -> Iterator[str]:
    rhythm, today = forecast.model.rhythm, Target(forecast.now)
    light, heaviest = (forecast.duration_at(today, seasons) for seasons in (rhythm.light, rhythm.heaviest))
    if heaviest.likely > _SEASONS_DIFFER * light.likely:
        own, others = sorted(rhythm.heaviest - rhythm.light), sorted(rhythm.light - rhythm.heaviest)
        which = " and ".join(own) if own else f"other than those {' and '.join(others)}"
        first = " They are the first to miss a deadline." if forecast.breaches else ""
        yield f"The runs {which} take the longest: {format_estimate(heaviest)} today.{first}"


def _breach(forecast: Forecast, breach: Breach) -> str:
    _, allowed, earliest, likely, latest = breach
    of_step = f" of {breach.step}" if breach.step else ""
    subject, today = (
        f"The deadline{of_step}, {format_seconds(allowed)} after the planned time,",
        forecast.now.date(),
    )
    if likely.day == today:
        limit = f": from a volume of {likely.volume:,} on" if likely.volume else ""
        return f"{subject} is broken already{': at any volume' if likely.volume == 1 else limit}."
    volumes = ""
    if likely.volume:
        most = f"to {latest.volume:,}" if latest.volume else "or more"
        volumes = f" at a volume of {likely.volume:,} ({earliest.volume or 1:,} {most})"
    first = "any day now" if earliest.day == today else earliest.day
    if likely.day:
        days = f"around {likely.day} ({first} {f'to {latest.day}' if latest.day else 'or later'})"
        return f"{subject} breaks{volumes}{',' if volumes else ''} {days}."
    risk = f", but may break {first if earliest.day == today else f'from {first} on'}" if first else ""
    if forecast.horizon:
        holds = f"is likely to hold until {forecast.horizon.date()}, which is as far as the forecast reaches{risk}."
        return f"{subject} {holds}{f' It breaks{volumes}.' if volumes else ''}"
    if volumes:
        return f"{subject} breaks{volumes}."
    if forecast.model.why_not_by_volume:
        return f"{subject} is likely to hold today{risk}."
    risk = f", but may break from {earliest.volume:,} on" if earliest.volume else ""
    return f"{subject} is likely to hold at {MAX_VOLUME_FACTOR:,} times the largest volume so far{risk}."


def _caveats(forecast: Forecast) -> Iterator[str]:
    model = forecast.model
    if not forecast.horizon and model.has_dates:
        yield f"The last run was planned for {model.last.date()}, too long ago for its trend to say anything of today."
    elif not forecast.horizon and forecast.breaches:
        yield f"A date needs {MIN_RUNS} runs over {MIN_SPAN.days} days or more, or a growth to be given."
    elif forecast.horizon and not forecast.shows_years:
        days = counted((model.last - model.first).days, "day")
        yield f"The trend rests on {days} of runs, which cannot tell where it will be in a year."
    if trials := model.history.trials:
        days = listing([str(past.planned.date()) for past in trials])
        yield f"Left out, as far smaller than the others: {counted(len(trials), 'run')} ({days})."
    if steep := [
        name for name, stats in model.history.steps.items() if stats.fit and stats.fit.is_worse_than_linear
    ]:
        yield f"Worse than linear: {listing(steep)}."
    if unknown := forecast.unknown_steps:
        yield f"Not counted, for want of a history: {listing(unknown)}."
    if forecast.volume and forecast.volume > _EXTRAPOLATION_FACTOR * (largest := max(model.volumes)):
        yield (
            f"That volume is {forecast.volume / largest:,.0f} times the largest so far."
            " The range cannot allow for a limit that no run has met yet, like memory."
        )
