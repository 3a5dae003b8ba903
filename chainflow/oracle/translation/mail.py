"""Translate a job's e-mail notifications into `notify` keys and channels."""

import hashlib
import re
from urllib.parse import urlencode

from chainflow.oracle.catalog.entries import Entry
from chainflow.oracle.plsql.evaluation import unknown_in
from chainflow.oracle.translation.draft import ChainDraft, Keys, verbatim
from chainflow.oracle.translation.passwords import masked

EVENTS = {
    "JOB_FAILED": "failed",
    "JOB_CHAIN_STALLED": "stalled",
    "JOB_STOPPED": "stopped",
    "JOB_SUCCEEDED": "succeeded",
    "JOB_BROKEN": "broken",
    "JOB_OVER_MAX_DUR": "overran",
    "JOB_SCH_LIM_REACHED": "missed",
}
# Oracle's %placeholders%, as the names that our messages see.
PLACEHOLDERS = {
    "job_name": "job",
    "event_type": "event",
    "event_timestamp": "planned",
    "log_id": "run",
    "error_message": "error",
    "job_subname": "step",
    "error_code": "error_code",
}
_GROUPS = {
    "JOB_ALL_EVENTS": list(EVENTS),
    "JOB_RUN_COMPLETED": ["JOB_FAILED", "JOB_SUCCEEDED", "JOB_STOPPED"],
}
_BY_DEFAULT = "JOB_FAILED JOB_BROKEN JOB_SCH_LIM_REACHED JOB_CHAIN_STALLED JOB_OVER_MAX_DUR"
_WITHOUT_A_RUN = ("broken", "overran", "missed")
_PLACEHOLDER = re.compile(r"%([a-z]+(?:_[a-z]+)+)%", re.IGNORECASE)


def subscriptions(job: Entry, draft: ChainDraft) -> Keys:
    found: dict[str, list[object]] = {}
    for mail in job.parts:
        given = mail.attributes
        if unknown := unknown_in(given.get("recipients")) or unknown_in(given.get("events")):
            draft.remark(mail.name.span, "mail", f"this notification is left out, since {unknown.reason}.")
            continue
        channel = _channel(mail, draft)
        for event in _events(mail, draft):
            texts = {"title": mail.text("subject"), "message": mail.text("body")}
            words = {key: _template(text, event, draft) for key, text in texts.items() if text}
            found.setdefault(event, []).append({"to": channel, **words} if words else channel)
        used = _PLACEHOLDER.findall(f"{mail.text('subject')} {mail.text('body')}".lower())
        if unfilled := sorted(set(used) - set(PLACEHOLDERS)):
            draft.remark(mail.name.span, "mail", f"nothing fills in %{'%, %'.join(unfilled)}% in this mail.")
        if mail.text("filter_condition"):
            message = "this mail's filter is left out, so it is sent for every such event."
            draft.remark(mail.name.span, "mail", message)
    return {event: messages if messages[1:] else messages[0] for event, messages in found.items()}


def _channel(mail: Entry, draft: ChainDraft) -> str:
    recipients = re.findall(r"[^\s,;]+", mail.text("recipients"))
    query = urlencode({"to": ",".join(recipients), "from": mail.text("sender").strip()}, safe=",")
    query = query + "${SMTP_FROM}" if query.endswith("=") else query
    # The same people get the same channel in every import, and others never do.
    mark = hashlib.sha256(query.encode()).hexdigest()[:4]
    words = re.findall(r"\w{1,30}", "".join(recipients).partition("@")[0].lower())
    name = "_".join(["mail", *words[:2], mark])
    draft.settings["channels"][name] = "mailto://${SMTP_HOST}?" + query
    return name


def _events(mail: Entry, draft: ChainDraft) -> list[str]:
    written = re.findall(r"\w+", mail.text("events").upper() or _BY_DEFAULT)
    events = dict.fromkeys(event for word in written for event in _GROUPS.get(word, [word]))
    if others := [event for event in events if event not in EVENTS]:
        message = f"no mail is sent for {', '.join(others)}: there is no such event here."
        draft.remark(mail.name.span, "mail", message)
    return [EVENTS[event] for event in events if event in EVENTS]


def _template(text: str, event: str, draft: ChainDraft) -> str:
    def filled(placeholder: str) -> str:
        if (name := PLACEHOLDERS.get(placeholder.lower())) is None:
            return f"%{placeholder}%"
        return "" if event in _WITHOUT_A_RUN and name in ("step", "error_code") else f"{{{{ {name} }}}}"

    parts = _PLACEHOLDER.split(masked(text, draft.catalog.passwords).replace("\0", ""))
    return "".join(filled(part) if index % 2 else verbatim(part) for index, part in enumerate(parts))
