"""Define the `db` commands, which maintain the store."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from chainflow.cli.daemons import DB_COMMANDS
from chainflow.cli.options import command_line, folder, format_option, workspace_options
from chainflow.protocols.errors import counted

if TYPE_CHECKING:
    from chainflow.api.admin.db import PurgeResult

_NOUNS = {
    "log": "log row",
    "firings": "firing",
    "events": "taken event",
    "watches": "deadline",
    "outbox": "closed message",
    "definitions": "definition",
    "verdicts": "verdict",
    "drivers": "dead driver",
}


def _parse_age(_: click.Context, __: click.Parameter, text: str) -> timedelta:
    """Read an age. A bare 90 or 3m is refused, since whoever means days or months would lose their history."""
    from chainflow.protocols.formats import read_duration

    try:
        age = read_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if age and (unclear := re.fullmatch(r"\s*([\d.]+)\s*(m?)\s*", text, re.IGNORECASE)):
        number, is_m = unclear.groups()
        raise click.BadParameter(
            f"'{text}' could be minutes or months. Write {number}min, or a number of days, like 90d."
            if is_m
            else f"'{text}' has no unit. For days, write {number}d."
        )
    return age


@click.group(commands=DB_COMMANDS)
@workspace_options
def db() -> None:
    """Purge, back up, upgrade or share the store."""


@db.command()
@click.option(
    "--older-than", "age", metavar="AGE", required=True, callback=_parse_age, help="Like 90d, 12w or 36h."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@format_option()
@workspace_options
def purge(age: timedelta, dry_run: bool, output: str) -> None:
    """Remove old runs and their logs.

    An instance that has completed is still refused a second start. An unfinished one keeps all its runs.
    """
    from chainflow.api.admin.db import purge
    from chainflow.cli.render import text

    now = datetime.now(UTC)
    purged = purge(folder(), now - age, now, dry_run=dry_run)
    if output == "json":
        text.print_json({"dry_run": dry_run, "before": now - age, **vars(purged)})
    else:
        text.echo(*_purge_lines(purged, text.local_time(now - age), dry_run))


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@format_option()
@workspace_options
def backup(file: Path, output: str) -> None:
    """Copy the store to a new FILE. Runs may go on meanwhile."""
    from chainflow.api.admin.db import backup
    from chainflow.cli.render import text

    backup(folder(), file)
    size = file.stat().st_size
    if output == "json":
        text.print_json({"file": str(file.absolute()), "bytes": size})
    else:
        text.echo(f"Backed up the store to {file} ({_size(size)}).")


@db.command()
@format_option()
@workspace_options
def upgrade(output: str) -> None:
    """Bring the store to this release's format.

    Any other command would do so too. A store from a newer release is refused, and is not touched.
    """
    from chainflow.api.admin.db import upgrade
    from chainflow.cli.render import text

    before, after = upgrade(folder())
    if output == "json":
        text.print_json({"from": before, "to": after})
    elif before == after:
        text.echo(f"The store is up to date, at format {after}.")
    else:
        text.echo(
            f"Upgraded the store from format {before} to {after}."
            if before
            else f"Made a store of format {after}."
        )


def _purge_lines(purged: "PurgeResult", before: str, dry_run: bool) -> list[str]:
    gone = [
        *([counted(purged.runs, "run")] if purged.runs else []),
        *([f"{_size(purged.log_bytes)} of logs"] if purged.log_bytes else []),
        *(counted(purged.rows[table], noun) for table, noun in _NOUNS.items() if purged.rows[table]),
    ]
    verb = "Would remove" if dry_run else "Removed"
    lines = [
        f"{verb}, from before {before}:" if gone else f"There is nothing to remove from before {before}."
    ]
    lines += [f"  {what}" for what in gone]
    if purged.unfinished_instances:
        lines += [
            f"The old runs of {counted(purged.unfinished_instances, 'unfinished instance')} stay, for a restart.",
            f"To give one up: {command_line('abandon', 'RUN')}",
        ]
    return lines


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


COMMANDS = (db,)
