"""These tables hold what people were asked to approve, and what they decided. They outlive the runs that they name."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, Table, Text

from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, required

approval_requests = Table(
    "approval_requests",
    metadata,
    key("id", Id),
    required("step_key", Text),
    required("root_instance_id", Id),
    required("run_id", Id),
    required("chain_name", Text),
    required("params", Json),
    required("step_name", Text),
    required("attempt", Integer),
    required("group_name", Text),
    required("needed", Integer),
    required("text", Text),
    # Each has the fields of `HashedFile`.
    required("files", Json),
    required("fingerprint", Text),
    required("asked_at", Instant),
    Index(None, "run_id", "step_name"),
    Index(None, "step_key"),
    sqlite_autoincrement=True,
)

approval_decisions = Table(
    "approval_decisions",
    metadata,
    key("id", Id),
    required("request_id", Id, ForeignKey("approval_requests.id")),
    required("person", Text),
    required("was_listed", Boolean),
    required("decision", Text),
    Column("reason", Text),
    required("decided_at", Instant),
    # Set once an approval no longer counts.
    Column("voided_at", Instant),
    Column("void_reason", Text),
    Index(None, "request_id"),
    sqlite_autoincrement=True,
)

# Who has set an outermost instance going, and so cannot approve it. A purge forgets its runs, but not these.
starters = Table("starters", metadata, key("instance_id", Id), key("user_name", Text))
