"""These tables hold the catalog, a copy of the workspace's files for the views to read, and the state of jobs."""

from sqlalchemy import BigInteger, Boolean, Column, Float, ForeignKey, Index, Integer, Table, Text

from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, partial_index, required

# Single values by name: the files' fingerprint, the errors already reported, the state of removed jobs.
marks = Table("marks", metadata, key("name", Text), required("value", Text))

chains = Table(
    "chains",
    metadata,
    key("name", Text),
    required("file", Text),
    Column("digest", Text),
    required("enabled", Boolean),
    required("verdict", Text),
    Column("problem", Text),
    Column("evaluation_interval", Float),
    Column("comments", Text),
    Column("owner", Text),
    # Joined by commas.
    Column("tags", Text),
    Column("profile", Text),
)

chain_steps = Table(
    "chain_steps",
    metadata,
    key("chain_name", Text, ForeignKey("chains.name", ondelete="CASCADE")),
    key("name", Text),
    required("position", Integer),
    required("kind", Text),
    Column("program", Text),
    required("action", Text),
    required("skip", Boolean),
    required("pause", Boolean),
    required("pause_before", Boolean),
    required("restart_on_recovery", Boolean),
    required("retries", Integer),
    Column("timeout", Float),
    Column("comments", Text),
)

chain_rules = Table(
    "chain_rules",
    metadata,
    key("chain_name", Text, ForeignKey("chains.name", ondelete="CASCADE")),
    key("position", Integer),
    required("line", Integer),
    required("condition", Text),
    required("action", Text),
    Column("comments", Text),
)

programs = Table(
    "programs",
    metadata,
    key("name", Text),
    required("kind", Text),
    required("action", Text),
    required("enabled", Boolean),
    Column("timeout", Float),
    Column("comments", Text),
)

# The definition of each chain that a scheduler last found valid. It is used while the file is broken.
last_good = Table(
    "last_good", metadata, key("chain_name", Text), required("file", Text), required("digest", Text)
)

jobs = Table(
    "jobs",
    metadata,
    key("name", Text),
    required("chain_name", Text),
    Column("schedule", Text),
    Column("fired_by", Text),
    required("timezone", Text),
    Column("starts_at", Instant),
    Column("ends_at", Instant),
    # What its file says, unless an operator has said otherwise.
    required("enabled", Boolean),
    Column("max_runs", Integer),
    Column("max_failures", Integer),
    Column("schedule_limit", Float),
    Column("max_run_duration", Float),
    required("restarts", Integer),
    Column("comments", Text),
    # Why its chain's definition must not be fired.
    Column("obstacle", Text),
    # The rest is history, and outlives an edit of the job.
    required("anchor", Instant),
    # Every firing up to here has been queued or skipped. Null until a scheduler first sees the job.
    Column("fired_until", Instant),
    Column("next_planned_at", Instant),
    # When a scheduler next has something to do for it.
    Column("attend_at", Instant, key="next_check_at"),
    # Why its queued firings have not started, and when the next restart is, if that is why.
    Column("waiting", Text),
    Column("restart_at", Instant),
    Column("broken", Text),
    required("run_count", Integer),
    required("failure_count", Integer),
    # What max_runs and max_failures are compared with.
    required("firings_run", Integer),
    required("failures_in_a_row", Integer),
    Index(None, "next_check_at"),
)

# What an operator said with `enable` or `disable`, which overrides the files.
switches = Table("switches", metadata, key("kind", Text), key("name", Text), required("enabled", Boolean))

firings = Table(
    "firings",
    metadata,
    key("job_name", Text),
    key("planned_at", Instant),
    # Which file, event or run triggered it. Empty for a time on the schedule.
    key("cause", Text),
    Column("details", Json),
    # Set while it waits to start, or to restart.
    Column("due_at", Instant),
    # Its latest run or, if it was skipped because another run had its instance, that run.
    Column("run_id", Id),
    required("restarts", Integer),
    partial_index("ix_firings_waiting", "job_name", "due_at", where="due_at IS NOT NULL"),
    Index(None, "run_id"),
)

# Runs of jobs that have ended, until a scheduler has processed them.
endings = Table("endings", metadata, key("job_name", Text), key("run_id", Id))

# The files that have fired a job, as they were then.
seen_files = Table(
    "seen_files",
    metadata,
    key("job_name", Text),
    key("path", Text),
    required("size", BigInteger),
    required("modified_ns", BigInteger),
)
