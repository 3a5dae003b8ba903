"""This table holds the deadlines of firings and runs. Past ones stay, so that none is registered twice."""

from sqlalchemy import Column, ForeignKey, Index, Table, Text, UniqueConstraint

from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, partial_index, required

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
    sqlite_autoincrement=True,
)
