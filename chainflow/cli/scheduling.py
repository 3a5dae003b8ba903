"""Commands about schedules."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from chainflow.cli.options import folder, format_option, parse_pairs, workspace_options

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

MOST_FIRINGS = 100_000


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    from chainflow.calendars.model import YEARS
    from chainflow.protocols.formats import read_datetime

    try:
        moment = None if text is None else read_datetime(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if moment and moment.year not in YEARS:
        raise click.BadParameter(f"'{text}' is not in the years {YEARS[0]} to {YEARS[-1]}.")
    return moment


def _parse_zone(_: click.Context, __: click.Parameter, name: str | None) -> "ZoneInfo | None":
    from chainflow.definitions.fields import read_zone

    try:
        return None if name is None else read_zone(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("next")
@click.argument("wanted", metavar="JOB|EXPRESSION")
@click.option(
    "--start", metavar="LOCAL", callback=_parse_time, help="The schedule's start, like '2026-01-31 18:30'."
)
@click.option(
    "--after", metavar="LOCAL", callback=_parse_time, help="List firings later than this. [default: now]"
)
@click.option(
    "--tz",
    "--timezone",
    "zone",
    metavar="ZONE",
    callback=_parse_zone,
    help="[default: the job's, the workspace's or this machine's]",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1, MOST_FIRINGS),
    default=5,
    metavar="COUNT",
    help="How many. [default: 5]",
)
@click.option(
    "--calendar",
    "calendars",
    metavar="NAME=EXPRESSION",
    multiple=True,
    callback=parse_pairs,
    help="Add or replace a named calendar. Repeatable.",
)
@format_option()
@workspace_options
def next_firings(
    *,
    wanted: str,
    start: datetime | None,
    after: datetime | None,
    zone: "ZoneInfo | None",
    count: int,
    calendars: dict[str, str],
    output: str,
) -> None:
    """When a job or a schedule fires next, and the schedule in plain words.

    \b
    chainflow next nightly
    chainflow next '30 2 * * mon-fri' --tz Europe/Berlin
    chainflow next 'FREQ=DAILY;BYHOUR=18;EXCLUDE=holidays:DE-BY' -n 10
    """
    from chainflow.api.jobs.next_firings import next_firings
    from chainflow.cli.render import firings, text

    found = next_firings(
        folder(), wanted, count=count, start=start, after=after, zone=zone, calendars=calendars
    )
    text.print_json(found.firings) if output == "json" else firings.print_upcoming(found)
    for warning in found.warnings:
        text.warn(warning)


COMMANDS = (next_firings,)
