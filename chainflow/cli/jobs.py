"""Define the commands about jobs: `next`, `backfill`, `enable` and `disable`."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from chainflow.cli.options import (
    api_context,
    combine,
    detach_option,
    downstream_option,
    format_option,
    params_option,
    parse_pairs,
    reason_option,
    workspace_options,
)
from chainflow.protocols.errors import counted

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from chainflow.api.corrections.backfill import BackfillScope
    from chainflow.api.runs.start import StartOptions

MOST_FIRINGS = 100_000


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
@click.option("--stale", is_flag=True, help="Redo only the instances that are stale.")
@click.option("--upstream", is_flag=True, help="First run whatever they need that has not succeeded.")
@downstream_option
@detach_option
@params_option
@reason_option
@format_option()
@workspace_options
def backfill(
    *,
    job: str,
    first: str,
    last: str,
    plan: bool,
    parallel: int,
    again: bool,
    stale: bool,
    upstream: bool,
    downstream: bool,
    detach: bool,
    params: dict[str, str],
    reason: str | None,
    output: str,
) -> None:
    """Run a job for each of its past times in a span, oldest first.

    Instances that are complete are skipped and those that failed are restarted, so it is safe to repeat.
    For a job with `trigger: needs`, the span is one of business dates.
    """
    from chainflow.api.jobs import backfill as api
    from chainflow.api.runs.start import StartOptions
    from chainflow.cli.render import text
    from chainflow.cli.render.backfill import print_outcome, print_plan, progress

    context = api_context()
    options = StartOptions(params=params, again=again, reason=reason)
    if stale or upstream or downstream:
        from chainflow.api.corrections.backfill import BackfillScope

        scope = BackfillScope(
            job=job,
            first=first,
            last=last,
            stale=stale,
            upstream=upstream,
            downstream=downstream,
            parallel=parallel,
        )
        _queued_backfill(scope, options, plan, detach, output)
        return
    if detach:
        raise click.UsageError(
            "--detach goes with --stale, --upstream or --downstream. Add one, or leave it out."
        )
    backfill = api.plan_backfill(context, job, first, last, options)
    for warning in backfill.warnings:
        text.warn(warning)
    if plan:
        print_plan(backfill, output)
        return
    with progress(backfill) as on_end:
        api.run_backfill(context, backfill, parallel, on_end, text.warn)
    click.get_current_context().exit(print_outcome(backfill, output))


def _queued_backfill(
    scope: "BackfillScope", options: "StartOptions", plan: bool, detach: bool, output: str
) -> None:
    from chainflow.api.corrections.backfill import plan_queued_backfill, run_queued_backfill
    from chainflow.api.runs.start import ExecutionOptions
    from chainflow.cli.render import correction, text

    if plan:
        planned = plan_queued_backfill(api_context(), scope, options)
        for warning in planned.correction.warnings:
            text.warn(warning)
        text.print_output(output, planned, *correction.plan_lines(planned.correction))
        return
    execution = ExecutionOptions(warn=text.warn, detach=detach)
    result = run_queued_backfill(api_context(), scope, options, execution, correction.progress)
    click.get_current_context().exit(
        correction.print_outcome(result, result.correction, output, is_detached=detach)
    )


_NAME = "[chain|job|program] NAME"
_enable_options = combine(reason_option, format_option(), workspace_options)


@click.command()
@click.argument("words", nargs=-1, metavar=_NAME)
@_enable_options
@click.option("--reset", is_flag=True, help="Forget `enable` and `disable`, so that the file decides again.")
@click.option(
    "--after-clock-jump",
    is_flag=True,
    help="Instead of a NAME: revive every job and deadline that a clock which was ahead has left silent.",
)
def enable(
    words: tuple[str, ...], reason: str | None, output: str, reset: bool, after_clock_jump: bool
) -> None:
    """Enable a chain, a job or a program, whatever its file says.

    It also revives a job that is BROKEN or COMPLETED. The times that passed meanwhile are not caught up.

    A job that waits for a far-off time because the clock was once ahead is brought back to the present.
    No firing is repeated.
    """
    if after_clock_jump and (words or reset):
        raise click.UsageError(
            "--after-clock-jump takes no NAME and no --reset. For one job, give its NAME alone."
        )
    if after_clock_jump:
        _revive_all(reason, output)
    else:
        _set_enabled(words, None if reset else True, reason, output)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar=_NAME)
@_enable_options
def disable(words: tuple[str, ...], reason: str | None, output: str) -> None:
    """Disable a chain, a job or a program, whatever its file says.

    Runs that are live go on.
    """
    _set_enabled(words, False, reason, output)


def _set_enabled(words: tuple[str, ...], enabled: bool | None, reason: str | None, output: str) -> None:
    from chainflow.api.jobs.enable import KINDS, set_enabled
    from chainflow.cli.render import text

    kind = next((kind for kind in KINDS if len(words) == 2 and kind == words[0].lower()), None)
    if len(words) != 1 and kind is None:
        raise click.UsageError("Give one NAME, with chain, job or program before it if need be.")
    result = set_enabled(api_context(), kind, words[-1], enabled, reason)
    state = ("now " if result.changed else "already ") + ("enabled" if result.enabled else "disabled")
    lines = f"The {result.kind} {result.name} is {state}.", *result.notes
    text.print_output(output, result, *(text.one_line(line, 500) for line in lines))


def _revive_all(reason: str | None, output: str) -> None:
    from chainflow.api.jobs.clock_jump import revive_all
    from chainflow.cli.render import text

    result, lines = revive_all(api_context(), reason), []
    for job in result.jobs:
        lines.append(f"The job {text.one_line(job.name)} is back in the present.")
        lines += [f"  {text.one_line(note, 500)}" for note in job.notes]
    if result.deadlines:
        lines.append(
            f"The alerts of {counted(result.deadlines, 'deadline')} were raised early, and will be again if need be."
        )
    text.print_output(output, result, *lines or ["Nothing is ahead of this machine's clock."])


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    from chainflow.calendars.model import YEARS
    from chainflow.protocols.formats import read_datetime

    try:
        moment = None if text is None else read_datetime(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if moment and moment.year not in YEARS:
        raise click.BadParameter(f"'{text}' is not in the years {YEARS[0]} to {YEARS[-1]}.")
    return moment


def _parse_zone(_: click.Context, __: click.Parameter, name: str | None) -> "ZoneInfo | None":
    from chainflow.definitions.fields import read_zone

    try:
        return None if name is None else read_zone(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("next")
@click.argument("wanted", metavar="JOB|EXPRESSION")
@click.option(
    "--start", metavar="LOCAL", callback=_parse_time, help="The schedule's start, like '2026-01-31 18:30'."
)
@click.option(
    "--after", metavar="LOCAL", callback=_parse_time, help="List firings later than this. [default: now]"
)
@click.option(
    "--tz",
    "--timezone",
    "zone",
    metavar="ZONE",
    callback=_parse_zone,
    help="[default: the job's, the workspace's or this machine's]",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1, MOST_FIRINGS),
    default=5,
    metavar="COUNT",
    help="How many. [default: 5]",
)
@click.option(
    "--calendar",
    "calendars",
    metavar="NAME=EXPRESSION",
    multiple=True,
    callback=parse_pairs,
    help="Add or replace a named calendar. Repeatable.",
)
@format_option()
@workspace_options
def next_firings(
    *,
    wanted: str,
    start: datetime | None,
    after: datetime | None,
    zone: "ZoneInfo | None",
    count: int,
    calendars: dict[str, str],
    output: str,
) -> None:
    """When a job or a schedule fires next, and the schedule in plain words.

    \b
    chainflow next nightly
    chainflow next '30 2 * * mon-fri' --tz Europe/Berlin
    chainflow next 'FREQ=DAILY;BYHOUR=18;EXCLUDE=holidays:DE-BY' -n 10
    """
    from chainflow.api.jobs.next_firings import next_firings
    from chainflow.cli.render import text

    found = next_firings(
        api_context(), wanted, count=count, start=start, after=after, zone=zone, calendars=calendars
    )
    title = f"{found.job + ': ' if found.job else ''}{found.words} ({found.zone})"
    text.print_output(
        output,
        found.firings,
        click.style(text.strip_control_codes(title), bold=True),
        *(text.strip_control_codes(f"  {name}: {words}") for name, words in found.calendars.items()),
        *([""] if found.firings else []),
        *(f"{firing:%a} {firing.isoformat(' ')}" for firing in found.firings),
    )
    for warning in found.warnings:
        text.warn(warning)
