"""Define the `plan` command."""

import click

from chainflow.cli.options import (
    api_context,
    format_option,
    parse_pairs,
    selection,
    selection_options,
    workspace_options,
)


@click.command()
@click.option("--date", "day", metavar="DATE", help="One business date. [default: the next 24 hours]")
@click.option(
    "--delay",
    "delays",
    metavar="CHAIN=SPAN",
    multiple=True,
    callback=parse_pairs,
    help="Suppose that it starts, or goes on, this much later. Repeatable.",
)
@selection_options
@format_option("svg")
@workspace_options
def plan(
    day: str | None, delays: dict[str, str], owners: tuple[str, ...], tags: tuple[str, ...], output: str
) -> None:
    """When each run will start and finish, and how late it can be.

    It changes nothing. With --format svg it prints a Gantt chart.
    """
    from chainflow.api.admin.plan import get_plan
    from chainflow.cli.render.text import print_json, warn

    found = get_plan(api_context(), day, delays, selection(owners, tags))
    for warning in found.warnings:
        warn(warning)
    if output == "json":
        print_json(found)
    elif output == "svg":
        from chainflow.api.admin.plan_chart import plan_chart

        click.echo(plan_chart(found))
    else:
        from chainflow.cli.render.plan import print_workspace_plan

        print_workspace_plan(found)
