"""Define the commands about jobs: `next`, `backfill`, `enable` and `disable`."""

from collections.abc import Callable

import click

from chainflow.cli.options import (
    ExitCode,
    folder,
    format_option,
    params_option,
    reason_option,
    workspace_options,
)


@click.command()
@click.option(
    "--max-parallel",
    type=click.IntRange(1),
    metavar="N",
    default=32,
    show_default=True,
    help="How many steps may work at once, over all runs.",
)
@workspace_options
def scheduler(max_parallel: int) -> None:
    """Fire the enabled jobs at their times, until stopped.

    Ctrl-C or SIGTERM lets runs at work finish, and leaves those that only wait to the next scheduler.
    A second one stops them.
    """
    import logging

    from chainflow.api.admin.daemons import run_scheduler

    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("chainflow").setLevel(logging.INFO)
    run_scheduler(folder(), max_parallel)


@click.command()
@click.argument("job")
@click.option(
    "--from", "first", metavar="LOCAL", required=True, help="The first day or time, in the job's zone."
)
@click.option("--to", "last", metavar="LOCAL", required=True, help="The last one. A day counts to its end.")
@click.option(
    "--plan",
    "--preview",
    "--dry-run",
    "plan",
    is_flag=True,
    help="Print what would be run and skipped, and do nothing.",
)
@click.option(
    "--parallel",
    type=click.IntRange(1),
    metavar="N",
    default=1,
    help="How many runs may be live at once. [1]",
)
@click.option("--again", is_flag=True, help="Also redo, from nothing, the instances that are complete.")
@params_option
@reason_option
@format_option()
@workspace_options
def backfill(
    job: str,
    first: str,
    last: str,
    plan: bool,
    parallel: int,
    again: bool,
    params: dict[str, str],
    reason: str | None,
    output: str,
) -> None:
    """Run a job for each of its past times in a span, oldest first.

    Instances that are complete are skipped and those that failed are restarted, so it is safe to repeat.
    """
    from chainflow.api.jobs import backfill as api
    from chainflow.api.runs.start import Order
    from chainflow.cli.render import backfill as backfilling
    from chainflow.cli.render import text
    from chainflow.workspace.files import Workspace

    workspace = Workspace(folder())
    work = api.plan(workspace, job, first, last, Order(params=params, again=again, reason=reason))
    for warning in work.warnings:
        text.warn(warning)
    if plan:
        backfilling.print_plan(work, output)
        return
    with backfilling.progress(work) as on_end:
        api.carry_out(workspace, work, parallel, on_end, text.warn)
    backfilling.print_outcome(work, output)
    outcomes = {slot.outcome for slot in work.slots} - {"SUCCEEDED", api.SKIP}
    code = {"CHAIN_STALLED": ExitCode.STALLED, api.REFUSED: ExitCode.REFUSED}
    click.get_current_context().exit(
        min((code.get(str(o), ExitCode.FAILED) for o in outcomes), default=ExitCode.OK)
    )


def _enable_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        workspace_options,
        format_option(),
        reason_option,
        click.argument("words", nargs=-1, required=True, metavar="[chain|job|program] NAME"),
    ):
        command = option(command)
    return command


@click.command()
@_enable_options
@click.option("--reset", is_flag=True, help="Forget `enable` and `disable`, so that the file decides again.")
def enable(words: tuple[str, ...], reason: str | None, output: str, reset: bool) -> None:
    """Enable a chain, a job or a program, whatever its file says.

    It also revives a job that is BROKEN or COMPLETED. The times that passed meanwhile are not caught up.
    """
    _set_enabled(words, None if reset else True, reason, output)


@click.command()
@_enable_options
def disable(words: tuple[str, ...], reason: str | None, output: str) -> None:
    """Disable a chain, a job or a program, whatever its file says.

    Runs that are live go on.
    """
    _set_enabled(words, False, reason, output)


def _set_enabled(words: tuple[str, ...], enabled: bool | None, reason: str | None, output: str) -> None:
    from chainflow.api.jobs.enable import KINDS, set_enabled
    from chainflow.cli.render import text
    from chainflow.protocols.environment import user_name

    kind = next((kind for kind in KINDS if len(words) == 2 and kind == words[0].lower()), None)
    if len(words) > 1 and kind is None:
        raise click.UsageError("Give one NAME, with chain, job or program before it if need be.")
    done = set_enabled(folder(), kind, words[-1], enabled, user_name(), reason)
    if output == "json":
        text.print_json(vars(done))
    else:
        state = ("now " if done.changed else "already ") + ("enabled" if done.enabled else "disabled")
        text.echo(
            *(text.one_line(line, 500) for line in (f"The {done.kind} {done.name} is {state}.", *done.notes))
        )


RUNNING: tuple[click.Command, ...] = (scheduler, backfill)
STEPPING: tuple[click.Command, ...] = (enable, disable)
