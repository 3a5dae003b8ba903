"""A schedule in words, and its coming firings."""

import click

from chainflow.api.jobs.next_firings import NextFirings
from chainflow.cli.render.text import echo, strip_control_codes


def print_upcoming(found: NextFirings) -> None:
    job = f"{found.job}: " if found.job else ""
    echo(
        click.style(strip_control_codes(f"{job}{found.words} ({found.zone})"), bold=True),
        *(strip_control_codes(f"  {name}: {words}") for name, words in found.calendars.items()),
    )
    if found.firings:
        echo("", *(f"{firing:%a} {firing.isoformat(' ')}" for firing in found.firings))
