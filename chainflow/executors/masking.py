"""Take the secrets out of all that an attempt hands to the store, and put them back into the replies that it gets."""

from collections.abc import Collection
from typing import Any

from chainflow.connections.secrets import revealer_for
from chainflow.protocols.attempts import DriverReply, Outcome, ProgressUpdate
from chainflow.protocols.masked import Masked
from chainflow.protocols.secrets import MissingSecret
from chainflow.protocols.text import displayable
from chainflow.steps.task import Task

MAX_ERROR_LENGTH = 2000
# The engine looks these up by name. They are its own words, so they give no secret away.
_OUR_STATUSES = ("COMPLETED", "FAILED", "STOPPED")
_OUR_COUNTERS = ("read", "write", "filter", "skip", "volume")
_OUR_CONTEXT_KEYS = ("chainflow_ledger", "chainflow_work", "chainflow_row")


def masked_outcome(outcome: Outcome, task: Task) -> Outcome:
    if not task.secrets and not outcome.error:
        return outcome
    status = outcome.status
    error = outcome.error and displayable(task.secrets.mask(outcome.error))[:MAX_ERROR_LENGTH]
    return Outcome(
        status._replace(exit_status=_concealed_status(status.exit_status, task)),
        error and error.replace("\0", ""),
        task.secrets.conceal(outcome.output) if task.output_limit else outcome.output,
        outcome.update and masked_update(outcome.update, task),
    )


def masked_update(update: ProgressUpdate, task: Task) -> ProgressUpdate:
    if not task.secrets:
        return update
    return update._replace(
        counters=_concealed_except(_OUR_COUNTERS, update.counters, task),
        step_context=_concealed_except(_OUR_CONTEXT_KEYS, update.step_context, task),
        run_context=task.secrets.conceal(update.run_context),
    )


def revealed_reply(reply: DriverReply, task: Task) -> DriverReply:
    """Put the secrets back into a reply. That happens only here, since a reply to a worker passes through the store."""
    try:
        return reply._replace(value=revealer_for(task.root, lambda: task.secrets.known).reveal(reply.value))
    except MissingSecret as error:
        return DriverReply(refusal=str(error))


def _concealed_status(text: str | None, task: Task) -> str | None:
    if text is None or text in _OUR_STATUSES:
        return text
    concealed: str = task.secrets.conceal(text)
    if isinstance(concealed, Masked) and text.upper() in task.named_statuses:
        concealed.named_as = text.upper()
    return concealed


def _concealed_except(
    ours: Collection[str], entries: dict[str, Any] | None, task: Task
) -> dict[str, Any] | None:
    return entries and dict(
        entry if entry[0] in ours else task.secrets.conceal(entry) for entry in entries.items()
    )
