"""Act on runs for a caller that cannot stay to drive them, such as a web request.

A run that is started or resumed goes to the scheduler or, if there is none, to a process of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from chainflow.api.context import Context
from chainflow.api.corrections.downstream import run_downstream
from chainflow.api.corrections.report import InstanceReport, queued_receipt
from chainflow.api.runs import control, events
from chainflow.api.runs.hand_over import detached, hand_over, hand_over_all
from chainflow.api.runs.needs import waive_needs, waived_message
from chainflow.api.runs.report import RunReport, read_report
from chainflow.api.runs.start import resume_run, start_run, started_message
from chainflow.api.serialize import Inline
from chainflow.engine.launch.open import RunRequest
from chainflow.engine.runtime import repository
from chainflow.engine.runtime.ownership import has_scheduler
from chainflow.engine.state.operator_commands import OperatorCommand, alteration
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput
from chainflow.protocols.wording import run_action
from chainflow.store.queries import runs
from chainflow.store.queries.request_keys import Receipt

# Long enough for most steps to be gone by the time that the answer comes.
STOP_SECONDS = 3


class ActionResult(NamedTuple):
    """Holds a run after an action, with a message that says what was done."""

    report: Inline[RunReport]
    message: str
    warnings: list[str]


class CorrectionResult(NamedTuple):
    """Holds the same for a start with `downstream`. There is no run if the instance needed none, and is purged."""

    report: Inline[RunReport | None]
    correction: list[InstanceReport]
    message: str
    warnings: list[str]


class EventResult(NamedTuple):
    """Holds an event that has been sent, with a message that says what becomes of it."""

    sent: Inline[events.SentEvent]
    message: str
    warnings: list[str]


class RecoveredResult(NamedTuple):
    """Holds what can be said of any action from its receipt."""

    report: Inline[RunReport | None]
    message: str
    warnings: list[str]


def start(context: Context, request: RunRequest) -> ActionResult:
    warnings: list[str] = []
    run = start_run(context, request, detached(warnings)).run
    return _handed_over(context, run.id, started_message(run), warnings)


def start_with_downstream(context: Context, request: RunRequest) -> CorrectionResult:
    warnings: list[str] = []
    report, correction = run_downstream(context, request, detached(warnings))
    message = f"{queued_receipt(correction.run_ids).message} {hand_over_all(context, correction.run_ids)}"
    return CorrectionResult(report, correction.instances, message.strip(), warnings)


def resume(
    context: Context, run_id: int, steps: Sequence[str], reason: str | None, guard: str | None
) -> ActionResult:
    warnings: list[str] = []
    root = resume_run(context, run_id, steps, reason, detached(warnings), guard).report.run
    summary = OperatorCommand(verb="resume", user=context.user).summary(run_id, root.id)
    return _handed_over(context, root.id, summary, warnings)


def stop(
    context: Context, run_id: int, steps: Sequence[str], reason: str | None, guard: str | None
) -> ActionResult:
    warnings: list[str] = []
    command = OperatorCommand(verb="stop", user=context.user, reason=reason, steps=steps, guard=guard)
    report = control.apply_command(context, run_id, command, warnings.append, STOP_SECONDS)
    return ActionResult(report, command.summary(run_id, run_id), warnings)


def alter(
    context: Context,
    run_id: int,
    steps: Sequence[str],
    state: str | None,
    flags: Mapping[str, bool],
    *,
    redo: bool,
    then_resume: bool,
    keep_paused: bool,
    reason: str | None,
    guard: str | None,
) -> ActionResult:
    """Alter steps. To resume is part of the same command, so that neither is done without the other."""
    if not (state or flags):
        raise BadInput("say what to change: the state, or one of skip, pause and pause_before.")
    if not steps:
        raise BadInput("name the steps to change, under 'steps'.")
    warnings: list[str] = []
    command = alteration(context.user, steps, state, flags, redo=redo, reason=reason)
    command = replace(command, then_resume=then_resume, keep_paused=keep_paused, guard=guard)
    report = control.apply_command(context, run_id, command, warnings.append)
    with context.read() as tx:
        root = repository.root_of(tx, report.run)
    if not then_resume or root.ended_at:
        return ActionResult(report, command.summary(run_id, root.id), warnings)
    return _handed_over(context, root.id, command.summary(run_id, root.id), warnings)


def waive(
    context: Context, run_id: int, needs: Sequence[str], reason: str | None, guard: str | None
) -> ActionResult:
    if not needs:
        raise BadInput("name at least one need to go without.")
    waive_needs(context, run_id, needs, reason, guard)
    return _handed_over(context, run_id, waived_message(needs), [])


def abandon(context: Context, run_id: int, reason: str | None, guard: str | None) -> ActionResult:
    return ActionResult(
        control.abandon_run(context, run_id, reason, guard), control.abandoned_message(run_id), []
    )


def send_event(
    context: Context, name: str, key: str, payload: object, reason: str | None, guard: str | None
) -> EventResult:
    """Send an event, and warn if nothing is there to take it."""
    waiting = [each for each in events.preview_event(context, name).waiting if each.key in (key, None)]
    sent = events.send_event(context, name, key, payload, guard=guard, reason=reason)
    with context.read() as tx:
        is_attended = has_scheduler(tx, utc_now()) or any(each.has_driver for each in waiting)
    warning = sent.warning
    if not (warning or is_attended):
        warning = (
            f"run {waiting[0].run} waits for it, but has no process. To go on: {run_action('resume', waiting[0].run)}"
            if waiting
            else "no step waits for it now, and no scheduler is running to fire a job."
        )
    return EventResult(sent, sent.message, [warning] if warning else [])


def finish_from_receipt(context: Context, receipt: Receipt) -> RecoveredResult:
    """Do what was left of a request whose work is committed, and whose server did not get to answer."""
    with context.read() as tx:
        run = runs.get(tx, receipt.run_id) if receipt.run_id else None
        report = read_report(tx, context, run.id, utc_now()) if run else None
    if run and list(receipt.to_drive) == [run.id]:
        return RecoveredResult(*_handed_over(context, run.id, receipt.message, []))
    return RecoveredResult(
        report, f"{receipt.message} {hand_over_all(context, receipt.to_drive)}".strip(), []
    )


def _handed_over(context: Context, run_id: int, message: str, warnings: list[str]) -> ActionResult:
    report, driver = hand_over(context, run_id)
    return ActionResult(report, f"{message} {driver}".strip(), warnings)
