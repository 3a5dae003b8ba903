"""These tables hold deadlines and outgoing messages. Past ones stay, so that none is added twice."""

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, Table, Text, UniqueConstraint

from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, partial_index, required

IS_SPENT_UNMET = "ring_at IS NULL AND (met_at IS NULL OR met_at > due_at)"

watches = Table(
    "watches",
    metadata,
    key("id", Id),
    # Names the firing, or the first run of a start by hand.
    required("occasion", Text),
    # Empty for the deadline of the whole run.
    required("step_name", Text),
    required("chain_name", Text),
    Column("job_name", Text),
    required("params", Json),
    required("planned_at", Instant),
    required("timezone", Text),
    required("due_at", Instant),
    # The latest run that has tried, if any has.
    Column("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE")),
    # The alerts that are still to come, in order. They are copied here, so that no edit of a file can lose them.
    required("alerts", Json),
    # When the first of them comes. Null once there is none.
    Column("ring_at", Instant, key="next_alert_at"),
    # The channels to warn of a predicted miss, and when they were warned.
    required("warn", Json),
    Column("warned_at", Instant),
    Column("met_at", Instant),
    UniqueConstraint("occasion", "step_name"),
    Index(None, "run_id"),
    partial_index("ix_watches_pending", "next_alert_at", where="ring_at IS NOT NULL"),
    partial_index("ix_watches_not_met_in_time", "due_at", where=IS_SPENT_UNMET),
    sqlite_autoincrement=True,
)

fallbacks = Table(
    "fallbacks",
    metadata,
    key("deadline_id", Id, ForeignKey("watches.id", ondelete="CASCADE")),
    # The number of the alert that names it.
    key("alert", Integer),
    required("name", Text),
    # Who hears if it does not do the work.
    required("channels", Json),
    required("takes_over", Boolean),
    # For one that takes over from a firing: which instance that is for.
    Column("firing_instance", Json),
    # It waits for the late run to end. At `overdue_at`, that is reported.
    required("is_pending", Boolean),
    Column("overdue_at", Instant),
    Column("run_id", BigInteger),
    Index(None, "is_pending"),
    Index(None, "run_id"),
)

# The warnings that a deadline is in danger. One may go out before the deadline has a row in `watches`.
warnings = Table(
    "deadline_warnings",
    metadata,
    key("occasion", Text),
    key("step_name", Text),
    required("due_at", Instant),
    # The values of `WarningState`.
    required("state", Text),
    Index(None, "due_at"),
)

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
