"""This table holds the messages to deliver. Delivered ones stay, so that none is queued twice."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text, UniqueConstraint

from chainflow.store.schema.columns import Id, Instant, key, metadata, partial_index, required

outbox = Table(
    "outbox",
    metadata,
    key("id", Id),
    # Stands for the event, and is the idempotency key that the receiver sees.
    required("key", Text),
    # A name only: the URL may hold a secret.
    required("channel", Text),
    required("event", Text),
    # No foreign key: a message outlives the purge of its run.
    Column("run_id", BigInteger),
    required("level", Text),
    required("title", Text),
    required("body", Text),
    required("queued_at", Instant),
    # When to try next. While it is claimed, that is when the claim's lease ends.
    required("due_at", Instant),
    # The process that has claimed it, as pid@host.
    Column("sender", Text),
    required("attempts", Integer),
    Column("error", Text),
    # "delivered" or "dropped". Before that, a JSON list of digests of the recipients that have it, if any do.
    Column("outcome", Text),
    Column("closed_at", Instant),
    UniqueConstraint("key", "channel"),
    partial_index("ix_outbox_undelivered", "channel", "id", where="closed_at IS NULL"),
)
