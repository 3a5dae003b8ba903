"""Queue a message about a deadline."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Connection

from chainflow.notify import events
from chainflow.notify.notice import Notice
from chainflow.protocols.records import Attribution
from chainflow.store.queries import catalog
from chainflow.store.queries.deadlines import DeadlineRecord


def enqueue_for(
    tx: Connection,
    deadline: DeadlineRecord,
    channels: Iterable[str],
    notice: Notice,
    key: str,
    now: datetime,
    run_id: int | None,
) -> bool:
    """Queue the notice once for this key, with the owner of the deadline's chain. Return whether it was new."""
    about = catalog.attributions(tx, deadline.chain_name).get(deadline.chain_name, Attribution())
    return events.enqueue(
        tx, channels, notice.attributed(about), event="deadline", key=key, now=now, run_id=run_id
    )
