"""Define the commands that drive a run: `run`, `restart` and `resume`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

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
    split_names,
    waive_option,
    workspace_options,
)

if TYPE_CHECKING:
    from chainflow.api.context import Context
    from chainflow.api.runs.start import ExecutionOptions, RequestBuilder, RunRequest
    from chainflow.executors.head_start import HeadStart


_driving_options = combine(
    detach_option,
    click.option(
        "--max-parallel", type=click.IntRange(1), metavar="N", help="How many steps may work at once. [8]"
    ),
    reason_option,
    format_option(),
    workspace_options,
)
_restart_options = combine(
    params_option,
    click.option("--plan", is_flag=True, help="Print what would be kept and redone, and do nothing."),
    click.option(
        "--from", "from_steps", metavar="STEP", multiple=True, help="Redo this step too, and all after it."
    ),
    click.option(
        "--redo", metavar="STEP", multiple=True, help="Like --from, and allowed for a step marked `once`."
    ),
    click.option(
        "--assume",
        metavar="STEP=SUCCEEDED",
        multiple=True,
        callback=parse_pairs,
        help="Give it this result, unexecuted.",
    ),
    click.option(
        "--again", is_flag=True, help="Redo it even if it has succeeded: from nothing, or as --from says."
    ),
    downstream_option,
    waive_option,
)


@click.command()
@click.argument("target", metavar="CHAIN|JOB")
@_restart_options
@click.option(
    "--start-at", metavar="STEP", multiple=True, help="Begin here, passing over the usual first steps."
)
@_driving_options
def run(target: str, **options: Any) -> None:
    """Run a chain or a job, and wait for its end.

    CHAIN is a chain's name or a file's path. If the last run with these parameters did not succeed, this restarts it.
    Ctrl-C stops the steps; a second Ctrl-C kills them.
    """
    from chainflow.api.runs.head_start import head_start_for

    context, is_plain = api_context(), not any(options[name] for name in ("plan", "detach", "downstream"))
    with head_start_for(context, target) if is_plain else nullcontext() as head_start:
        from chainflow.api.runs.start import build_run_request

        _start(context, build_run_request, target, head_start, **options)


@click.command()
@click.argument("run")
@_restart_options
@_driving_options
def restart(run: str, **options: Any) -> None:
    """Go on from where a run failed, on today's definition.

    Steps that succeeded are kept, and are not executed again. With --again --from STEP, it redoes a run that has
    succeeded from that step on.
    """
    from chainflow.api.runs.start import build_restart_request

    _start(api_context(), build_restart_request, run, None, start_at=(), **options)


@click.command()
@click.argument("run")
@click.argument("steps", nargs=-1, metavar="[STEP]...")
@_driving_options
def resume(
    run: str, steps: tuple[str, ...], detach: bool, max_parallel: int | None, reason: str | None, output: str
) -> None:
    """Carry on the same run after a stall, a pause or a crash.

    It lifts the pause of the named steps, or of all, and evaluates the rules again.
    """
    from chainflow.api.runs.start import resume_run
    from chainflow.cli.render.run import print_acknowledgement, print_result

    context = api_context()
    with _execution_options(detach, max_parallel) as execution:
        report, is_elsewhere = resume_run(context, run, split_names(steps), reason, execution)
    if is_elsewhere:
        print_acknowledgement(report, output)
    else:
        click.get_current_context().exit(print_result(context, report, output))


def _start(
    context: "Context",
    build_request: "RequestBuilder",
    target: str,
    head_start: "HeadStart | None",
    *,
    params: dict[str, str],
    plan: bool,
    from_steps: tuple[str, ...],
    redo: tuple[str, ...],
    assume: dict[str, str],
    again: bool,
    downstream: bool,
    waive: tuple[str, ...],
    start_at: tuple[str, ...],
    detach: bool,
    max_parallel: int | None,
    reason: str | None,
    output: str,
) -> None:
    from chainflow.api.runs.plan import plan_run
    from chainflow.api.runs.start import StartOptions, start_run
    from chainflow.cli.render.run import print_acknowledgement, print_plan, print_result
    from chainflow.protocols.records import RestartOverrides

    overrides = RestartOverrides(split_names(from_steps), split_names(redo), assume)
    options = StartOptions(
        params=params,
        overrides=overrides,
        start_at=split_names(start_at),
        again=again,
        waive=waive,
        reason=reason,
    )
    request = build_request(context, target, options)
    if downstream:
        _start_with_downstream(context, request, plan, detach, max_parallel, output)
        return
    if plan:
        print_plan(plan_run(context, request), output)
        return
    with _execution_options(detach, max_parallel) as execution:
        report = start_run(context, request, replace(execution, head_start=head_start))
    if detach:
        print_acknowledgement(report, output)
    else:
        click.get_current_context().exit(print_result(context, report, output))


def _start_with_downstream(
    context: "Context", request: "RunRequest", plan: bool, detach: bool, max_parallel: int | None, output: str
) -> None:
    from chainflow.api.corrections.downstream import plan_downstream, run_downstream
    from chainflow.api.runs.start import ExecutionOptions
    from chainflow.cli.render import correction, text
    from chainflow.cli.render.run import plan_lines

    if plan:
        planned = plan_downstream(context, request)
        for warning in planned.plan.warnings:
            text.warn(warning)
        text.print_output(
            output, planned, *plan_lines(planned.plan), *correction.downstream_lines(planned.correction)
        )
        return
    execution = ExecutionOptions(warn=text.warn, max_parallel=max_parallel, detach=detach)
    result = run_downstream(context, request, execution, correction.progress)
    click.get_current_context().exit(
        correction.print_outcome(result, result.correction, output, is_detached=detach)
    )


@contextmanager
def _execution_options(detach: bool, max_parallel: int | None) -> Iterator["ExecutionOptions"]:
    from chainflow.api.runs.start import ExecutionOptions
    from chainflow.cli.render import progress, text

    with progress.progress_listener() as listener:
        yield ExecutionOptions(warn=text.warn, listener=listener, max_parallel=max_parallel, detach=detach)
