"""Print a run or its plan, with the commands that are likely to be wanted next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chainflow.api.context import Context
from chainflow.api.runs.failures import (
    failure_excerpts,
    find_failures,
    latest_log,
    run_ended_by_missing_rule,
    runs_with_unmet_rules,
    walk_steps,
)
from chainflow.api.runs.report import RunReport
from chainflow.cli.options import ExitCode, command_line
from chainflow.cli.render.approvals import approvals_section
from chainflow.cli.render.text import (
    STEP_COLUMNS,
    coloured,
    echo,
    elapsed,
    heading,
    one_line,
    print_json,
    print_output,
    strip_control_codes,
    table,
    time_writer,
    unmet_rule_lines,
    warn,
)
from chainflow.protocols.errors import counted
from chainflow.protocols.states import RunState, StepState

if TYPE_CHECKING:
    from chainflow.api.runs.plan import RunPlan

MOST_STEPS = 60
MOST_NEEDS = 40

_EXITS = {
    RunState.SUCCEEDED: ExitCode.OK,
    RunState.QUEUED: ExitCode.REFUSED,
    RunState.CHAIN_STALLED: ExitCode.STALLED,
}


def print_result(context: Context, report: RunReport, output: str) -> ExitCode:
    """Print how a run ended, and return the exit code. What the steps printed goes to standard error."""
    if output == "json":
        print_json(report)
    else:
        echo(*_steps(report, MOST_STEPS))
    if failures := list(_failures(context, report)):
        echo(*failures, err=True, verbatim=True)
    echo(*_unmet_rules(report), "", *_summary(report), *_next_commands(report), err=output == "json")
    return _EXITS.get(report.run.state, ExitCode.FAILED)


def print_acknowledgement(report: RunReport, output: str) -> None:
    """Print where a run stands after an operator's command."""
    steps = _steps(report, MOST_STEPS) if report.run.started_at and output != "json" else []
    print_output(output, report, *steps, *_summary(report), *_next_commands(report, after_command=True))


def print_plan(plan: "RunPlan", output: str) -> None:
    for warning in plan.warnings:
        warn(warning)
    print_output(output, plan, *plan_lines(plan))


def plan_lines(plan: "RunPlan") -> tuple[str, ...]:
    return (
        plan.headline,
        *(["", *table(("STEP", "PLAN", "WHY"), plan.steps)] if plan.steps else []),
        *(
            [heading("It would wait for its needs or, without --detach, be refused:")]
            if plan.waits_for
            else []
        ),
        *(f"  {one_line(line, 500)}" for line in plan.waits_for),
        *([heading("As it stands, it would be refused:")] if plan.refusals else []),
        *(f"  {strip_control_codes(refusal)}" for refusal in plan.refusals),
    )


def print_run(context: Context, report: RunReport) -> None:
    """Print everything about a run, for `show`."""
    from chainflow.cli.render.deadlines import outlook_lines

    run, write = report.run, time_writer(report.run.planned.tzinfo)
    facts = {
        "job": run.job_name,
        "restarts": run.restart_of and f"run {run.restart_of}",
        "part of": run.parent_id and f"run {run.parent_id}, as its step {run.parent_step}",
        "params": ", ".join(f"{name}={value}" for name, value in run.params.items()),
        "profile": report.profile,
        "vars": ", ".join(f"{name}={value}" for name, value in report.vars.items()),
        "planned": write(run.planned),
        "started": run.started_at and f"{write(run.started_at)} by {run.user_name}",
        "ended": write(run.ended_at),
        "process": report.driver and f"{report.driver.pid} on {report.driver.host}",
    }
    echo(
        *_summary(report),
        *(f"  {name:<8} {one_line(str(fact), 2000)}" for name, fact in facts.items() if fact),
        *outlook_lines(report.outlook, write),
        "",
    )
    echo(
        *_steps(report, None),
        *_needs(report),
    )
    if report.all_approvals:
        echo(*approvals_section(report.all_approvals), verbatim=True)
    if failures := list(_failures(context, report)):
        echo(*failures, verbatim=True)
    echo(
        *_unmet_rules(report),
        *_audit(report),
        *_next_commands(report),
    )


def _summary(report: RunReport) -> Iterator[str]:
    run, write = report.run, time_writer(report.run.planned.tzinfo)
    state = report.summary.state
    code = f" with code {run.error_code}" if run.state is RunState.FAILED else ""
    status = f" ({one_line(run.exit_status)})" if run.exit_status not in (None, "COMPLETED", state) else ""
    took = f" after {span}" if (span := elapsed(run.started_at, run.ended_at)) else ""
    yield f"Run {run.id} of {run.chain_name}: {coloured(state)}{code}{status}{took}"
    if report.dead:
        yield f"  {run.why_dead}"
    elif report.explanation:
        limit = f", until {write(run.wait_until)} at the latest" if run.wait_until else ""
        yield f"  it waits for its {run.waits_for}{limit}:"
        yield from (f"    {one_line(line, 500)}" for line in report.explanation.lines())
    elif run.reason and run.state is not RunState.SUCCEEDED and not run.rule_error:
        yield f"  {one_line(run.reason, 500)}"
    for owner, error in report.rule_errors:
        whose = f" of run {owner.id} ({owner.chain_name})" if owner is not run else ""
        yield f"  {coloured('warning')}: a rule{whose} has been unable to fire since {write(error.since)}"
        yield f"    {one_line(error.message, 500)}"
    if report.late:
        yield "  it is late: its deadline has been missed"
    if report.stale:
        yield f"  it is stale: {one_line(report.stale_reason, 500)}"
    for path, problem in report.wait_errors:
        yield f"  {coloured('warning')}: the query that {one_line(path)} waits for fails"
        yield f"    {one_line(problem, 500)}"
    if report.is_abandoned:
        yield "  its instance is ABANDONED"


def _steps(report: RunReport, limit: int | None) -> list[str]:
    shown = every = list(walk_steps(report))
    if limit and len(every) > limit:
        shown = [each for each in every if each[1].state not in (StepState.SUCCEEDED, StepState.NOT_STARTED)][
            :limit
        ]
    rows = [
        (
            path,
            owner.state_of(step),
            step.error_code or "",
            step.exit_status,
            owner.took(step),
            owner.note_on(step),
        )
        for path, step, owner in shown
    ]
    lines = table(STEP_COLUMNS, rows) if rows else []
    if hidden := len(every) - len(shown):
        lines.append(f"{counted(hidden, 'step')} not shown. For all: {command_line('show', report.run.id)}")
    return lines


def _needs(report: RunReport) -> Iterator[str]:
    if not report.needs:
        return
    shown = (
        report.needs if len(report.needs) <= MOST_NEEDS else sorted(report.needs, key=lambda need: need.met)
    )
    rows = [
        (
            need.chain,
            need.date,
            ", ".join(f"{name}={value}" for name, value in need.params.items()),
            (f"by run {need.run}" if need.run else "yes") if need.met else "waived" if need.waived else "no",
        )
        for need in shown[:MOST_NEEDS]
    ]
    yield heading("Needs:")
    yield from table(("CHAIN", "DATE", "PARAMS", "MET"), rows, indent="  ")
    if more := len(shown[MOST_NEEDS:]):
        yield f"  and {more:,} more: {command_line('show', report.run.id, '--format', 'json')}"


def _failures(context: Context, report: RunReport) -> Iterator[str]:
    folder = context.folder
    excerpts = failure_excerpts(context, report)
    for path, step, log, lines in excerpts:
        # The table of steps cuts a long error short, so an empty log must not stand in for it.
        if not lines and (not log or one_line(step.error).endswith("...")):
            log, lines = None, strip_control_codes(step.error or "").splitlines()
        if lines:
            file = folder.logs / (log or "")
            where = f". The end of {folder.label(file) if file.is_file() else 'its log'}:" if log else ":"
            yield heading(f"{one_line(path)} failed{where}")
            yield from (f"  | {strip_control_codes(line)[:500]}" for line in lines)
    if more := len(find_failures(report)) - len(excerpts):
        yield f"\n{counted(more, 'more step')} failed. For any log: {command_line('logs', report.run.id, 'STEP')}"


def _audit(report: RunReport) -> Iterator[str]:
    if entries := [entry for entry in report.audit if entry.operation != "CHAIN_START"]:
        yield heading("What people did:")
        rows = (
            (
                time_writer(report.run.planned.tzinfo)(entry.at),
                entry.user_name,
                entry.operation,
                entry.step_name,
                entry.info,
            )
            for entry in entries
        )
        yield from table(("WHEN", "WHO", "WHAT", "STEP", "DETAILS"), rows, indent="  ")


def _unmet_rules(report: RunReport) -> Iterator[str]:
    for owner in runs_with_unmet_rules(report):
        whose = f" of {owner.run.chain_name}" if owner.run.parent_id or owner.nested else ""
        yield heading(f"Rules{whose} that have not fired:")
        yield from unmet_rule_lines(owner.unmet)


def _next_commands(report: RunReport, *, after_command: bool = False) -> list[str]:
    """Format the commands to try next. The one that is most likely wanted comes last."""
    suggestions = list(_suggestions(report, after_command))
    if any(approval.is_pending for approval in report.all_approvals):
        suggestions.append(("See what is to be approved", "approve", report.run.id))
    for _, step, owner in [] if after_command else find_failures(report)[:1]:
        if latest_log(step, owner):
            suggestions.insert(0, ("Read the whole log", "logs", owner.run.id, step.name))
    width = max((len(str(suggestion[0])) for suggestion in suggestions), default=0) + 1
    return (
        ["", *(f"{f'{why}:':<{width}} {command_line(*words)}" for why, *words in suggestions)]
        if suggestions
        else []
    )


def _suggestions(report: RunReport, after_command: bool) -> Iterator[tuple[object, ...]]:
    run, number = report.run, report.run.id
    if run.parent_id:
        yield "See the run that it is part of", "show", run.parent_id
    elif report.latest_id != number:
        yield "See the instance's latest run", "show", report.latest_id
    elif run.waits_for:
        yield from _waiting_suggestions(report)
    elif report.mend:
        yield "See what would mend it, and all that is stale with it", *report.mend, "--plan"
        yield "Mend them", *report.mend
    elif report.has_stale_users:
        yield "See what this redo has left stale", "restart", number, "--downstream", "--plan"
        yield "Redo that too", "restart", number, "--downstream"
    elif report.dead:
        yield "Carry on the same run", "resume", number
        yield "Restart from where it died", "restart", number
    elif run.state is RunState.CHAIN_STALLED:
        yield from _stall_suggestions(report, after_command)
    elif report.rule_errors and not after_command:
        yield "If the rule is wrong, end the run", "stop", number
        yield "Once the cause is mended, try the rule now", "resume", number
    elif run.state is RunState.FAILED and not report.instance_outcome and run_ended_by_missing_rule(report):
        yield "No rule led on. Check the rules", "validate"
        yield "Then restart from where it ended", "restart", number
    elif (
        run.state is RunState.FAILED
        and not report.instance_outcome
        and (culprit := _kept_step_that_ended_run(report))
    ):
        yield "The kept results alone ended it. Redo the last", "restart", number, "--from", culprit
    elif run.ended_at and not report.instance_outcome:
        yield "See what a restart would redo", "restart", number, "--plan"
        yield "Restart from where it ended", "restart", number
    elif after_command and not run.ended_at:
        if run.options.waivers and not (run.started_at or run.driver_id):
            yield "If no scheduler is running, run it here", "resume", number
        yield "Follow it", "logs", number, "--follow"


def _waiting_suggestions(report: RunReport) -> Iterator[tuple[object, ...]]:
    for chain in report.waivable[:1]:
        yield "Go without a need", "alter", report.run.id, "--waive", chain, "--reason", "TEXT"
    for words in report.explanation.remedies[:3] if report.explanation else ():
        yield "Meet a need", *words


def _kept_step_that_ended_run(report: RunReport) -> str | None:
    """Return the last kept step if kept results alone failed the run, as a kept watchdog's timer would again."""
    kept = [step for step in report.steps if step.kept_from and step.sequence and not step.part_of]
    if (
        report.attempts
        or not kept
        or any(s.state is StepState.FAILED and not s.kept_from for s in report.steps)
    ):
        return None
    return max(kept, key=lambda step: step.sequence or 0).name


def _stall_suggestions(report: RunReport, after_command: bool) -> Iterator[tuple[object, ...]]:
    number, steps = report.run.id, list(walk_steps(report))
    if after_command or any(step.state is StepState.PAUSED for _, step, _ in steps):
        yield "Go on", "resume", number
        return
    unsuccessful = (
        (path, "NOT_STARTED" if step.name in owner.approval_steps else "SUCCEEDED")
        for path, step, owner in steps
        if step.state in (StepState.FAILED, StepState.STOPPED)
    )
    path, state = next(unsuccessful, ("STEP", "SUCCEEDED"))
    yield "End it", "stop", number
    yield "Give a step another state", "alter", number, path, "--state", state
    yield "Then go on", "resume", number
    yield "Or restart, on today's definition", "restart", number
