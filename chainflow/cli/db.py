"""Define the `db` commands, which maintain the store."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from chainflow.cli.options import api_context, command_line, format_option, workspace_options
from chainflow.protocols.errors import counted, listing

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


@click.group()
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
    """Remove old runs, with their logs, checkpoints and rejects.

    An instance that has completed is still refused a second start. An unfinished one keeps all its runs.
    """
    from chainflow.api.admin.db import purge
    from chainflow.cli.render import text

    now = datetime.now(UTC)
    purged = purge(api_context(), now - age, now, dry_run=dry_run)
    text.print_output(output, purged, *_purge_lines(purged, text.local_time(purged.before)))


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@format_option()
@workspace_options
def backup(file: Path, output: str) -> None:
    """Copy the store to a new FILE.

    The workspace's own checkpoints and rejects go to FILE.chunks. Runs may go on meanwhile.
    """
    from chainflow.api.admin.db import backup
    from chainflow.cli.render.text import print_output

    result = backup(api_context(), file)
    lines = [f"Backed up the store to {file} ({_size(result.bytes)})."]
    if result.checkpoints_file:
        lines += [f"Backed up checkpoints and rejects to {file.with_name(result.checkpoints_file.name)}."]
    if result.connections:
        lines += [
            f"Unfinished loads have checkpoints in {listing(result.connections)}, beside their rows."
            " Back those up with the rows, as one database."
        ]
    print_output(output, result, *lines)


@db.command()
@format_option()
@workspace_options
def upgrade(output: str) -> None:
    """Bring the store to this release's format.

    Any other command would do so too. A store from a newer release is refused, and is not touched.
    """
    from chainflow.api.admin.db import upgrade
    from chainflow.cli.render.text import print_output

    before, after = result = upgrade(api_context())
    if before == after:
        print_output(output, result, f"The store is up to date, at format {after}.")
    elif before:
        print_output(output, result, f"Upgraded the store from format {before} to {after}.")
    else:
        print_output(output, result, f"Made a store of format {after}.")


def _purge_lines(purged: "PurgeResult", before: str) -> list[str]:
    gone = [
        *([counted(purged.runs, "run")] if purged.runs else []),
        *([f"{_size(purged.log_bytes)} of logs"] if purged.log_bytes else []),
        *(counted(purged.rows[table], noun) for table, noun in _NOUNS.items() if purged.rows[table]),
        *([counted(purged.checkpoints, "checkpoint")] if purged.checkpoints else []),
        *([counted(purged.rejects, "reject")] if purged.rejects else []),
    ]
    verb = "Would remove" if purged.dry_run else "Removed"
    lines = [
        f"{verb}, from before {before}:" if gone else f"There is nothing to remove from before {before}."
    ]
    lines += [f"  {what}" for what in gone]
    for connection, profile, steps, reason, will_retry in purged.unreached:
        place = f"the connection '{connection}'" if connection else "chunks.db"
        place += f" of the profile {profile}" if profile else ""
        lines += [
            f"The checkpoints and rejects of {counted(steps, 'step')} stay in {place}: {reason}",
            "The next purge will try again." if will_retry else "No later purge will look for them.",
        ]
    if purged.unfinished_instances:
        lines += [
            f"The old runs of {counted(purged.unfinished_instances, 'unfinished instance')} stay, for a restart.",
            f"To give one up: {command_line('abandon', 'RUN')}",
        ]
    return lines


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


@db.command()
@click.option("--prefix", default="chainflow", show_default=True, help="What the roles' names begin with.")
@click.option("--schema", default="public", show_default=True, help="The schema that holds the store.")
@format_option()
@workspace_options
def grants(prefix: str, schema: str, output: str) -> None:
    """Print the SQL for PostgreSQL's author, runner and viewer roles.

    It changes nothing. To apply it, pipe it into psql as the owner of the store.
    """
    from chainflow.api.admin.db import grants_script
    from chainflow.cli.render.text import print_output

    sql = grants_script(prefix, schema)
    print_output(output, {"sql": sql}, sql)


@db.command()
@format_option()
@workspace_options
def publish(output: str) -> None:
    """Make this workspace's chains the ones that the runner role may run."""
    from chainflow.api.admin.db import publish
    from chainflow.cli.render.text import print_output

    publication = publish(api_context())
    print_output(output, publication, f"Published. Chains {publication}")
