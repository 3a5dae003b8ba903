"""Queue messages in the outbox, in the same transaction as the event that they report.

Each function that queues returns whether it added anything. If so, wake the OutboxSender after the commit.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.definitions.notifications import JobEvent, Level, Message, Subscriptions
from chainflow.notify.notice import Notice, attribution_values, command_line
from chainflow.protocols.records import Attribution
from chainflow.protocols.text import shortened
from chainflow.store.queries import outbox

_MAX_REASON_LENGTH = 3000
_JOB_EVENTS: dict[JobEvent, tuple[str, Level]] = {
    "broken": ("Job {job} is broken, and fires no more", "critical"),
    "overran": ("Job {job} is taking too long", "warning"),
    "missed": ("Job {job} missed a firing", "warning"),
    "invalid": ("The file of {chain} has mistakes", "error"),
}


def enqueue(
    tx: Connection,
    channels: Iterable[str],
    notice: Notice,
    *,
    event: str,
    key: str,
    now: datetime,
    run_id: int | None = None,
) -> bool:
    """Queue the notice once for each channel, however often this is called with the same event and key."""
    # Hashed, so that it fits a header whatever the key was made of.
    digest = hashlib.sha256(ascii((event, key)).encode()).hexdigest()[:32]
    text = vars(notice.as_plain_text())
    queued = [
        outbox.OutboxMessage(
            key=digest, channel=channel, event=event, run_id=run_id, queued_at=now, due_at=now, **text
        )
        for channel in channels
    ]
    return sum(outbox.add(tx, message) for message in queued) > 0


def publish(
    tx: Connection,
    messages: Iterable[Message],
    default: Notice,
    values: Mapping[str, object],
    *,
    about: Attribution,
    event: str,
    key: str,
    now: datetime,
    run_id: int | None = None,
) -> bool:
    """Queue the user's messages for an event. A channel that several of them name gets the first."""
    queued, default = False, default.attributed(about)
    values = {"event": event, **attribution_values(about), **values}
    for message in messages:
        notice = default.with_template_or_default(message, values)
        queued |= enqueue(tx, message.to, notice, event=event, key=key, now=now, run_id=run_id)
    return queued


def subscriptions(chain: Chain, jobs: Iterable[str]) -> list[Subscriptions]:
    """Return the `notify` sections of these jobs and then of the chain, so that the more specific come first."""
    owners = [chain.spec.jobs[job] for job in jobs if job in chain.spec.jobs]
    return [each for each in (*(owner.notify for owner in owners), chain.spec.notify) if each]


def publish_job_event(
    tx: Connection,
    event: JobEvent,
    chain: Chain,
    job: str | None,
    reason: str,
    *,
    key: str,
    now: datetime,
    planned: datetime | None = None,
    run_id: int | None = None,
) -> bool:
    """Notify the subscribers of a job and of its chain or, with no job, those of all the chain's jobs.

    `key` tells this occurrence from the job's others. For `invalid`, `chain` is the last good definition.
    """
    sections = subscriptions(chain, [job] if job else chain.spec.jobs)
    messages = [message for section in sections for message in getattr(section, event)]
    if not messages:
        return False
    title, level = _JOB_EVENTS[event]
    facts = {"Chain": chain.name, "Run": run_id, "Planned": planned and planned.isoformat(" ", "seconds")}
    lines = [
        shortened(reason, _MAX_REASON_LENGTH),
        "",
        *(f"{name}: {fact}" for name, fact in facts.items() if fact),
        "",
        *_next_steps(event, chain, job, run_id),
    ]
    default = Notice(title.format(job=job, chain=chain.name), "\n".join(lines), level)
    values = {
        "chain": chain.name,
        "job": job or "",
        "run": run_id or "",
        "planned": planned or now,
        "error": reason,
    }
    key = ascii((chain.name, job, key))
    return publish(
        tx, messages, default, values, about=chain.attribution, event=event, key=key, now=now, run_id=run_id
    )


def _next_steps(event: JobEvent, chain: Chain, job: str | None, run_id: int | None) -> list[str]:
    show = command_line("show", run_id or job)
    match event:
        case "broken":
            return [f"To see why: {show}", f"To let it fire again: {command_line('enable', job)}"]
        case "overran":
            return [f"To see where it is: {show}", f"To stop it: {command_line('stop', run_id or job)}"]
        case "missed":
            return [f"To see the job's log: {command_line('view', 'job-log', '--where', f'job_name={job}')}"]
        case "invalid":
            return [f"To check it again: {command_line('validate', chain.file)}"]
