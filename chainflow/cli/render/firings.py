"""A schedule in words, and its coming firings."""

import click

from chainflow.api.jobs.next_firings import Upcoming
from chainflow.cli.render.text import inert, say


def print_upcoming(found: Upcoming) -> None:
    job = f"{found.job}: " if found.job else ""
    say(
        click.style(inert(f"{job}{found.words} ({found.zone})"), bold=True),
        *(inert(f"  {name}: {words}") for name, words in found.calendars.items()),
    )
    if found.firings:
        say("", *(f"{firing:%a} {firing.isoformat(' ')}" for firing in found.firings))
