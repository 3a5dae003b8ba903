"""Define the `rehearse` command."""

from typing import Any

import click

from chainflow.cli.options import api_context, format_option, params_option, workspace_options


@click.command()
@click.argument("target", metavar="CHAIN|JOB")
@params_option
@click.option("--against", metavar="RUN", help="Compare with this real run, and take its parameters.")
@click.option("--twice", is_flag=True, help="Run each step again, and name those that are not idempotent.")
@click.option("--keep", is_flag=True, help="Keep the copied files, the SQLite clones and the logs.")
@click.option(
    "--max-parallel", type=click.IntRange(1), metavar="N", help="How many steps may work at once. [8]"
)
@format_option()
@workspace_options
def rehearse(target: str, output: str, **options: Any) -> None:
    """Run a chain on a copy of its data.

    It compares outcomes, counters, outputs, tables, files and times with the latest real run that succeeded, checks
    the deadlines, and sends no notification. It is refused while a connection cannot be cloned and has no stand-in,
    or a command or a Python step does not say `rehearse: safe`, `rehearse: skip`, or what to run instead.
    """
    from chainflow.api.chains import rehearse as api
    from chainflow.cli.render import progress, rehearsal

    with progress.progress_listener() as listener:
        request = api.RehearsalOptions(report_progress=rehearsal.print_progress, listener=listener, **options)
        report = api.rehearse(api_context(), target, request)
    click.get_current_context().exit(rehearsal.print_rehearsal(report, output))
