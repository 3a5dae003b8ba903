"""Define the `forecast` command."""

import re
from datetime import timedelta

import click

from chainflow.cli.options import api_context, format_option, workspace_options
from chainflow.protocols.formats import read_duration

MOST_VOLUME = 10**15
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _parse_volume(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    ungrouped = re.sub(r"(?<=\d)[,_ ](?=\d{3}(?!\d))", "", text.strip().lower())
    number = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmg]?)", ungrouped)
    volume = float(number[1]) * _SCALES[number[2]] if number else 0
    # 50.000 is fifty thousand to half the world.
    if not 1 <= volume <= MOST_VOLUME or re.fullmatch(r"\d+\.\d+", ungrouped):
        raise click.BadParameter(f"'{text}' is not a volume from 1 to 1e15. Write it like 250000 or 1.5M.")
    return round(volume)


def _parse_growth(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    number = re.fullmatch(r"([+-]?\d{1,4}(?:\.\d+)?) ?(%?)", text.strip())
    if not number or float(number[1]) <= -100:
        raise click.BadParameter(f"'{text}' is not a yearly growth above -100%. Write it like 40%.")
    if not number[2] and 0 < abs(float(number[1])) < 5:
        raise click.BadParameter(f"'{text}' could be a factor or a percentage. Write it like 40%.")
    return float(number[1]) / 100


def _parse_duration(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    try:
        if text is None or read_duration(text):
            return read_duration(text) if text else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    raise click.BadParameter("this span must be longer than zero.")


@click.command()
@click.argument("chain")
@click.option("--volume", metavar="N", callback=_parse_volume, help="Give the duration at this volume.")
@click.option(
    "--growth", metavar="PERCENT", callback=_parse_growth, help="By the year, like 40%. [default: as so far]"
)
@click.option(
    "--within", metavar="SPAN", callback=_parse_duration, help="Try this deadline instead, like 4d."
)
@format_option("svg")
@workspace_options
def forecast(
    chain: str, volume: int | None, growth: float | None, within: timedelta | None, output: str
) -> None:
    """How a chain's duration grows, and when its deadline breaks."""
    from chainflow.api.chains import forecast as api
    from chainflow.cli.render.forecast import print_forecast
    from chainflow.cli.render.text import print_json

    found = api.forecast_chain(api_context(), chain, volume=volume, growth=growth, within=within)
    if output == "json":
        print_json(api.report_forecast(found))
    elif output == "svg":
        click.echo(api.forecast_chart(found))
    else:
        print_forecast(found)
