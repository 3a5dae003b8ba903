"""Define the commands that only read: `status`, `show`, `logs`, `view` and `rejects`."""

import click

from chainflow.cli.options import folder, format_option, parse_pairs, workspace_options


@click.command()
@format_option()
@workspace_options
def status(output: str) -> None:
    """What is running, what ran last, and what fires next."""
    from chainflow.api.admin.status import get_status
    from chainflow.cli.render import status as overview
    from chainflow.cli.render import text

    found = get_status(folder())
    text.warn(found.warning)
    text.print_json(found.as_json()) if output == "json" else overview.print_status(found)


@click.command()
@click.argument("run")
@format_option("html")
@workspace_options
def show(run: str, output: str) -> None:
    """One run: its steps, its errors, and the rules that it waits for.

    RUN is a run's number, the name of a chain or job for its latest run, or `last`.
    With --format html it prints one page that needs no other file, to keep or to mail.
    """
    if output == "html":
        from chainflow.web.report import render_report

        click.echo(render_report(folder(), run))
        return
    from chainflow.api.runs.report import get_run
    from chainflow.cli.render import run as outcome
    from chainflow.cli.render import text

    place = folder()
    report = get_run(place, run)
    text.print_json(report.as_json()) if output == "json" else outcome.print_run(report, place)


@click.command()
@click.argument("run")
@click.argument("step", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the step or the run is over.")
@click.option("-n", "--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines of each log.")
@format_option()
@workspace_options
def logs(run: str, step: str | None, follow: bool, tail: int | None, output: str) -> None:
    """What the steps of a run printed."""
    from chainflow.api.runs.logs import read_logs
    from chainflow.cli.render import logs as log_text

    pieces = read_logs(folder(), run, step, tail=tail, follow=follow)
    log_text.print_as_json(pieces) if output == "json" else log_text.print_as_text(
        pieces, one_step=bool(step)
    )


@click.command()
@click.argument("name")
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="Keep these rows. Repeatable.",
)
@click.option(
    "--limit", type=click.IntRange(0, 10**15), metavar="N", help="0 for all. [histories: the newest 1000]"
)
@click.option("--wide", is_flag=True, help="Print every column, not just the main ones.")
@format_option()
@workspace_options
def view(name: str, where: dict[str, str], limit: int | None, wide: bool, output: str) -> None:
    """Print one of the views, which are also SQL views named user_scheduler_*.

    \b
    NAME is one of: running-chains, job-run-details, job-log,
    chains, chain-steps, chain-rules, jobs, programs
    """
    from chainflow.api.admin.views import read_view
    from chainflow.cli.render import status as overview
    from chainflow.cli.render import text

    found = read_view(folder(), name, where, limit)
    text.warn(found.warning)
    text.print_json(found.rows) if output == "json" else overview.print_view(found, wide=wide)
    if found.cut:
        click.echo(f"Only {len(found.rows):,} rows are shown. For all of them, add --limit 0", err=True)


COMMANDS = (status, show, logs, view)
