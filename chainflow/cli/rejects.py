"""Commands about the items that chunk steps skipped."""

from pathlib import Path

import click

from chainflow.cli.options import command_line, folder, format_option, workspace_options
from chainflow.protocols.errors import counted


@click.command()
@click.argument("run")
@click.argument("step", required=False)
@click.option(
    "--export",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write them to a new .csv or .jsonl file, to mend and load again.",
)
@format_option()
@workspace_options
def rejects(run: str, step: str | None, file: Path | None, output: str) -> None:
    """The items that chunk steps skipped, and why."""
    from chainflow.api.runs import rejects as api
    from chainflow.cli.render import text

    run_id, found = api.list_rejects(folder(), run, step)
    if file:
        api.export_rejects(found, file)
    if output == "json":
        text.print_json({"run": run_id, "rejects": [skipped.as_json() for skipped in found]})
    elif not found:
        text.echo(f"Nothing was skipped{f' by {step}' if step else ''} in run {run_id}.")
    elif file:
        text.echo(
            f"Wrote {counted(len(found), 'reject')} to {file}. Mend them there, and have a chunk step read it."
        )
    else:
        rows = [
            (each.step, each.part, origin, stage, why, text.one_line(origin.content))
            for each in found
            for origin, stage, why in [each.reject]
        ]
        text.echo(*text.table(("STEP", "PART", "WHERE", "STAGE", "REASON", "CONTENT"), rows))
        command = command_line("rejects", run_id, found[0].step, "--export", "rejects.csv")
        text.echo(f"{counted(len(found), 'reject')}. To mend them: {command}", err=True)


COMMANDS = (rejects,)
