"""Define the commands that act on runs from outside: `stop`, `alter`, `abandon` and `event`."""

import click

from chainflow.cli.options import (
    api_context,
    format_option,
    parse_pairs,
    reason_option,
    split_names,
    waive_option,
    workspace_options,
)

STOP_SECONDS = 30


@click.command()
@click.argument("run")
@click.argument("steps", nargs=-1, metavar="[STEP]...")
@reason_option
@format_option()
@workspace_options
def stop(run: str, steps: tuple[str, ...], reason: str | None, output: str) -> None:
    """Stop a run, or some of its steps.

    A stopped run evaluates no more rules, and can be restarted. A stopped step is STOPPED, and the rules go on.
    """
    from chainflow.api.runs.control import stop_run
    from chainflow.cli.render.run import print_acknowledgement
    from chainflow.cli.render.text import warn

    report = stop_run(api_context(), run, steps, reason=reason, warn=warn, wait_seconds=STOP_SECONDS)
    print_acknowledgement(report, output)


@click.command()
@click.argument("run")
@click.argument("steps", nargs=-1, metavar="[STEP]...")
@click.option("--state", metavar="STATE", help="NOT_STARTED, SUCCEEDED, FAILED or FAILED:CODE.")
@click.option("--skip/--no-skip", default=None, help="Succeed without doing the work.")
@click.option("--pause/--no-pause", default=None, help="Do the work, but hold the result back.")
@click.option("--pause-before/--no-pause-before", default=None, help="Do not begin.")
@click.option("--redo", is_flag=True, help="Allow a step marked `once` to be set back to NOT_STARTED.")
@waive_option
@reason_option
@format_option()
@workspace_options
def alter(
    run: str,
    steps: tuple[str, ...],
    state: str | None,
    redo: bool,
    waive: tuple[str, ...],
    reason: str | None,
    output: str,
    **flags: bool | None,
) -> None:
    """Change steps of a live run, or waive its needs, for that run only.

    A running chain goes on at once. A stalled one waits for `resume`, so that you can alter several steps first.
    """
    from chainflow.api.runs.control import alter_run
    from chainflow.cli.render.run import print_acknowledgement
    from chainflow.cli.render.text import warn

    given = {name: value for name, value in flags.items() if value is not None}
    if not (state or given or waive):
        raise click.UsageError("Say what to change: --state, --skip, --pause, --pause-before or --waive.")
    if (state or given) and not steps:
        raise click.UsageError("Name the steps to change, after the run.")
    report = alter_run(
        api_context(), run, split_names(steps), state, given, redo=redo, waive=waive, reason=reason, warn=warn
    )
    print_acknowledgement(report, output)


@click.command()
@click.argument("run")
@reason_option
@format_option()
@workspace_options
def abandon(run: str, reason: str | None, output: str) -> None:
    """Give up a run's instance, so that it is never restarted and holds nothing back."""
    from chainflow.api.runs.control import abandon_run
    from chainflow.cli.render.run import print_acknowledgement

    print_acknowledgement(abandon_run(api_context(), run, reason), output)


@click.command()
@click.argument("name")
@click.option("--key", default="", metavar="KEY", help="Which one it is about: a business date, say.")
@click.option(
    "--data",
    metavar="NAME=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="For whoever takes it. Repeatable.",
)
@format_option()
@workspace_options
def event(name: str, key: str, data: dict[str, str], output: str) -> None:
    """Send an event. It is kept until a wait or a job takes it.

    `chainflow view events` lists those that have not been taken.
    """
    from chainflow.api.runs.events import send_event
    from chainflow.cli.render.text import one_line, print_output, warn

    sent = send_event(api_context(), name, key, data)
    print_output(output, sent, one_line(sent.message, 1000))
    warn(one_line(sent.warning, 1000))
