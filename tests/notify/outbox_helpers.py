"""Put messages in an outbox, and look at what is there."""

from datetime import UTC, datetime

from chainflow.notify import events
from chainflow.notify.notice import Notice
from chainflow.store.queries import outbox

# Long past, so that a sender on the real clock finds these messages due.
NOON = datetime(2020, 3, 2, 12, tzinfo=UTC)


def post(store, title, *channels, body="The body.", now=NOON):
    with store.write() as tx:
        return events.enqueue(
            tx, channels or ["ops"], Notice(title, body, "error"), event="test", key=title, now=now
        )


def waiting(store):
    with store.read() as tx:
        return outbox.undelivered(tx)
