"""Define the commands for writing chains: `init`, `validate`, `render` and `schema`."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from chainflow.cli.options import (
    api_context,
    format_option,
    selection,
    selection_options,
    workspace_option,
    workspace_options,
)
from chainflow.protocols.text import shell_word


@click.command()
@click.argument("directory", required=False, type=click.Path(path_type=Path))
@workspace_options
def init(directory: Path | None) -> None:
    """Make a workspace with a working example."""
    from chainflow.api.chains.init import EXAMPLE, init

    root = directory or Path(workspace_option() or os.environ.get("CHAINFLOW_WORKSPACE") or ".")
    click.echo("\n".join(f"made {file}" for file in init(root)) or "The example is already here.")
    move = [] if root.resolve() == Path.cwd() else [f"cd {shell_word(str(root))}"]
    click.echo("\n  ".join(["\nNext:", *move, "chainflow validate", f"chainflow run {EXAMPLE}"]))


@click.command()
@click.argument("paths", nargs=-1)
@click.option("--strict", is_flag=True, help="Also fail if a chain stalls only when a step is stopped.")
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400),
    default=60,
    show_default=True,
    help="How long the proof of one chain may take.",
)
@click.option(
    "--check-budget",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400),
    help="How long its further checks may take. [default: 10; above 300 steps, only the quick ones]",
)
@click.option(
    "--horizon", metavar="SPAN|DATE", help="How far ahead needs are proved, like 90d or 5y. [default: 2y]"
)
@click.option("--fix", is_flag=True, help="Mend stalls, and needs on unplanned dates, in each chain file.")
@click.option("--all-profiles", is_flag=True, help="Check under each profile of chainflow.yaml in turn.")
@selection_options
@format_option("github")
@workspace_options
@click.pass_context
def validate(
    ctx: click.Context,
    paths: tuple[str, ...],
    strict: bool,
    budget: float,
    check_budget: float | None,
    horizon: str | None,
    fix: bool,
    all_profiles: bool,
    owners: tuple[str, ...],
    tags: tuple[str, ...],
    output: str,
) -> None:
    """Prove that every run of a chain ends, or show one that stalls and how to fix it.

    For a chain with needs, also prove that each planned run can start, or show the first date on which one cannot.

    PATHS are chain files, folders or names of chains. With none, the whole workspace is checked. They may also
    be Oracle's own .sql scripts, or CSV exports of its chain views, which are read together.
    """
    from chainflow.api.chains.passed_over import passed_over
    from chainflow.api.chains.validate import validate
    from chainflow.cli.render import validation

    ctx.with_resource(_collecting_garbage_rarely())
    context = api_context()
    pending = validate(
        context,
        paths,
        proof_seconds=budget,
        check_seconds=check_budget,
        fix=fix,
        horizon=horizon,
        all_profiles=all_profiles,
        selection=selection(owners, tags),
    )
    reports = validation.print_reports(pending, output, passed_over(context, paths))
    if fix and any(report.scripts and report.fix for report in reports):
        click.echo("--fix changes no Oracle script. Add the calls of the fix to it yourself.", err=True)
    ctx.exit(validation.exit_code(reports, strict=strict))


@contextmanager
def _collecting_garbage_rarely() -> Iterator[None]:
    """A large chain is a million objects that stay in use, and searching them for garbage finds none."""
    thresholds = gc.get_threshold()
    gc.set_threshold(2_000_000)
    try:
        yield
    finally:
        # This counts them as old, or the next allocation would search them after all.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*thresholds)


@click.command()
@click.argument("chain")
@format_option()
@workspace_options
def render(chain: str, output: str) -> None:
    """Print a chain with its defaults, programs and vars worked in.

    A comment says where each value comes from that the chain does not have in its own place.
    """
    from chainflow.api.chains.render import render_chain
    from chainflow.cli.render.definition import print_definition
    from chainflow.cli.render.text import print_json

    (print_json if output == "json" else print_definition)(render_chain(api_context(), chain))


@click.command()
@click.option("--settings", is_flag=True, help="Describe chainflow.yaml instead.")
@click.option("--format", type=click.Choice(["json"], case_sensitive=False), hidden=True, expose_value=False)
@workspace_options
def schema(settings: bool) -> None:
    """Print the JSON Schema of chain files, for editors."""
    from chainflow.api.chains.schema import schema
    from chainflow.cli.render.text import print_json

    print_json(schema(settings=settings))
