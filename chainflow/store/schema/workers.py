"""These tables hold the workers, what passes between them and the drivers, and what they may run."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text

from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, required

# Only for people and for resending. What fences a worker out is the lease of each attempt.
workers = Table(
    "workers",
    metadata,
    key("id", Text),
    required("host", Text),
    required("pid", Integer),
    required("queues", Json),
    required("capacity", Integer),
    required("started_at", Instant),
    required("lease_ends_at", Instant),
)

# An attempt that was put on a queue. The row lasts until the attempt's result has been recorded.
placements = Table(
    "placements",
    metadata,
    # All that the broker is told.
    key("id", Text),
    required("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE")),
    required("step_name", Text),
    required("queue", Text),
    required("queued_at", Instant),
    Column("run_context", Json),
    # The driver writes these: who it is, "stop" or "kill", the last report that it recorded, and its reply.
    required("driver_id", Text),
    Column("order", Text, key="stop_signal"),
    required("heard", Integer, key="acknowledged_number"),
    Column("answer", Json, key="reply"),
    # The worker writes these, and only while the token is its own. Each report holds all that came before.
    Column("token", Text),
    Column("worker_id", Text),
    Column("worker_name", Text),
    Column("lease_ends_at", Instant),
    required("reported", Integer, key="report_number"),
    Column("report", Json),
)

# The definition of each chain that a user who may not define chains can start.
published = Table("published", metadata, key("chain_name", Text), required("digest", Text))

log_pieces = Table(
    "log_pieces",
    metadata,
    key("log", Text),
    key("start", BigInteger),
    required("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE")),
    required("content", LargeBinary),
    Index(None, "run_id"),
)
