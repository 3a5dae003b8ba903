"""Tell people that a step waits for their approval."""

from datetime import datetime
from urllib.parse import quote

from sqlalchemy import Connection

from chainflow.engine.approvals.tally import Tally
from chainflow.engine.runtime import notifications
from chainflow.engine.state.run import LiveRun
from chainflow.notify.notice import Notice, command_line
from chainflow.protocols.formats import zoned_time
from chainflow.protocols.text import escape, shortened

_LONGEST_TEXT = 3000
_MOST_FILES = 10


def queue_request(tx: Connection, run: LiveRun, tally: Tally, web_url: str, now: datetime) -> bool:
    """Queue the notice of a request: once, and again whenever an approval is lost. Return whether it was queued."""
    request, step = tally.request, tally.request.step_name
    voided = [each for each in tally.decisions if each.void_reason]
    # A server decodes a path once, and that must leave no slash in the name.
    in_path = quote(escape(step).replace("%", "%25").replace("/", "%2F"), safe="")
    link = f"{web_url.rstrip('/')}/runs/{run.id}/steps/{in_path}/approval"
    due_at = run.steps[step].due_at
    body = notifications.paragraphs(
        [shortened(request.terms.text, _LONGEST_TEXT)],
        [f"To approve or reject: {link}", f"On the command line: {command_line('approve', run.id)}"],
        [
            f"Step {step} of run {run.id}: {tally.summary}.",
            *(f"The approval of {each.person} is void: {each.void_reason}." for each in voided[-1:]),
            *([f"It fails at {zoned_time(due_at.astimezone(run.record.planned.tzinfo))}."] if due_at else []),
        ],
        [f"{file.path}: SHA-256 {file.sha256}" for file in request.terms.files[:_MOST_FILES]],
        notifications.run_details(run),
    )
    default = Notice(f"{run.chain.name} needs approval by {request.terms.by} (run {run.id})", body, "warning")
    facts = {"step": step, "link": link, "text": request.terms.text}
    occasion = f"approval {request.id} {len(voided)}"
    return notifications.queue_for_approval(tx, run, default, occasion, facts, now)
