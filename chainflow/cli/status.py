"""Define the commands that only read: `status`, `grid`, `show`, `logs`, `view` and `rejects`."""

from pathlib import Path

import click

from chainflow.cli.options import (
    api_context,
    command_line,
    format_option,
    parse_pairs,
    selection,
    selection_options,
    span_options,
    workspace_options,
)
from chainflow.protocols.errors import counted

MOST_INDENTED = 200


@click.command()
@click.option(
    "--all", "in_full", is_flag=True, help="List all that it would otherwise count, as JSON always does."
)
@selection_options
@format_option()
@workspace_options
def status(in_full: bool, owners: tuple[str, ...], tags: tuple[str, ...], output: str) -> None:
    """What needs attention, what is running, what ran last, and what fires next."""
    from chainflow.api.admin.health import get_health
    from chainflow.api.admin.status import MOST_LIVE_RUNS
    from chainflow.cli.render import text
    from chainflow.cli.render.status import print_status

    found = get_health(
        api_context(), None if in_full or output == "json" else MOST_LIVE_RUNS, selection(owners, tags)
    )
    text.warn(found.status.warning)
    if output == "json":
        # Python indents JSON at a fraction of its speed, and nobody reads so long a list by eye.
        text.print_json(found, indent=len(found.status.live) <= MOST_INDENTED)
    else:
        print_status(found, in_full=in_full)


@click.command()
@click.argument("chains", nargs=-1, metavar="[CHAIN]...")
@span_options
@click.option("--all", "in_full", is_flag=True, help="Among many chains, also show those with nothing amiss.")
@selection_options
@format_option()
@workspace_options
def grid(
    *,
    chains: tuple[str, ...],
    first: str | None,
    last: str | None,
    in_full: bool,
    owners: tuple[str, ...],
    tags: tuple[str, ...],
    output: str,
) -> None:
    """Chains by business dates: what is done, and what is missing.

    By default it shows every chain that has a business date, for the 31 days up to today.
    A CHAIN can be a pattern, like 'sales_*'.
    """
    from chainflow.api.grid.read import get_grid
    from chainflow.cli.render import text
    from chainflow.cli.render.grid import print_grid

    found = get_grid(api_context(), chains, first, last, selection(owners, tags))
    text.warn(found.warning)
    if output == "json":
        text.print_json(found, indent=sum(len(row.cells) for row in found.rows) <= MOST_INDENTED)
    else:
        print_grid(found, in_full=in_full or bool(chains))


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

        click.echo(render_report(api_context(), run))
        return
    from chainflow.api.runs.report import get_run
    from chainflow.cli.render.run import print_run
    from chainflow.cli.render.text import print_json

    context = api_context()
    report = get_run(context, run)
    print_json(report) if output == "json" else print_run(context, report)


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
    from chainflow.cli.render.logs import print_as_json, print_as_text

    chunks = read_logs(api_context(), run, step, tail=tail, follow=follow)
    print_as_json(chunks) if output == "json" else print_as_text(chunks, one_step=bool(step))


@click.command()
@click.argument("name")
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="Keep these rows. Repeatable.",
)
@span_options
@click.option(
    "--limit", type=click.IntRange(0, 10**15), metavar="N", help="0 for all. [histories: the newest 1000]"
)
@click.option("--wide", is_flag=True, help="Print every column, not just the main ones.")
@format_option()
@workspace_options
def view(
    name: str,
    where: dict[str, str],
    first: str | None,
    last: str | None,
    limit: int | None,
    wide: bool,
    output: str,
) -> None:
    """Print one of the views, which are also SQL views named user_scheduler_*.

    \b
    NAME is one of: running-chains, job-run-details, job-log, instances, events, approvals,
    chains, chain-steps, chain-rules, jobs, programs

    \b
    Which runs were late in March?
    chainflow view job-run-details --where late=true --from 2026-03 --to 2026-03
    """
    from chainflow.api.admin.views import read_view
    from chainflow.cli.render import text
    from chainflow.cli.render.status import print_view

    found = read_view(api_context(), name, where, limit, first, last)
    text.warn(found.warning)
    text.print_json(found.rows) if output == "json" else print_view(found, wide=wide)
    if found.is_truncated:
        click.echo(f"Only {len(found.rows):,} rows are shown. For all of them, add --limit 0", err=True)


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

    context = api_context()
    result = api.export_rejects(context, run, step, file) if file else api.list_rejects(context, run, step)
    run_id, found, steps = result
    if output == "json":
        text.print_json(result)
    elif not found:
        text.echo(f"Nothing was skipped{f' by {step}' if step else ''} in run {run_id}.")
    elif file:
        text.echo(
            f"Wrote {counted(len(found), 'reject')} to {file}. Mend them there, and have a chunk step read it."
        )
    else:
        rows = [
            (each.step, each.part, each.reject.origin, each.stage, each.reason, text.one_line(each.content))
            for each in found
        ]
        text.echo(*text.table(("STEP", "PART", "WHERE", "STAGE", "REASON", "CONTENT"), rows))
        for each in steps:
            # What was asked for may be just one part of the step.
            name = step if step and len(steps) == 1 else each.step
            command = command_line("rejects", run_id, name, "--export", each.file_name)
            whose = f" of {each.step}" if len(steps) > 1 else ""
            text.echo(f"{counted(each.rejects, 'reject')}{whose}. To mend them: {command}", err=True)
