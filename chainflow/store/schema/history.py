"""These tables hold what happened, and the definitions that it happened under."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    Float,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from chainflow.protocols.states import RunState, StepState
from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, partial_index, required, state_of

# Definitions by content, so that a run is pinned to its own and a proof is not repeated.

definitions = Table(
    "definitions",
    metadata,
    key("digest", Text),
    required("file", Text),
    required("text", Text),
    required("programs", Json),
    # The digest of the chain that each `chain` step runs.
    required("children", Json),
    # Its profile, vars, defaults and SQL files, if it has any. It has the fields of `Inherited`.
    Column("inherited", Json),
)

# The key is a definition's digest, a space, and the release that proved it.
verdicts = Table(
    "verdicts", metadata, key("digest", Text), required("verdict", Text), Column("problem", Text)
)


drivers = Table(
    "drivers",
    metadata,
    key("id", Text),
    required("role", Text),
    required("host", Text),
    required("machine", Text),
    required("pid", Integer),
    required("born", Float),
    required("started_at", Instant),
    required("lease_ends_at", Instant),
    # How many steps it lets work at once.
    Column("capacity", Integer),
)

instances = Table(
    "instances",
    metadata,
    key("id", Id),
    required("chain_name", Text),
    required("key", Text),
    required("identity", Json),
    # Replaced when the instance is redone from nothing, so that its old results no longer count.
    required("generation", Text),
    # Set once it has succeeded or was abandoned.
    Column("outcome", Text),
    Column("parent_id", Id),
    # Some of its runs are gone, so what they executed is no longer known.
    required("purged", Boolean),
    Column("business_date", Date),
    # Its last run that succeeded, even if that has been purged. 0 if it was purged before this was recorded.
    Column("success_run_id", Id),
    # Set once something that this run used has been redone, until its next success. It has the fields of `Staleness`.
    Column("stale", Json),
    # The fallback that a deadline has started in its place, in words.
    Column("taken_over_by", Text),
    UniqueConstraint("chain_name", "key"),
    partial_index("ix_instances_unfinished", "chain_name", "id", where="outcome IS NULL"),
    partial_index("ix_instances_dated", "chain_name", "business_date", where="business_date IS NOT NULL"),
    partial_index(
        "ix_instances_unfinished_by_date", "chain_name", "business_date", "id", where="outcome IS NULL"
    ),
    partial_index("ix_instances_stale", "chain_name", "business_date", where="stale IS NOT NULL"),
    partial_index("ix_instances_nested", "parent_id", where="parent_id IS NOT NULL"),
    sqlite_autoincrement=True,
)

# One row for each outermost instance of which a run has ended. No purge removes it.
instance_summaries = Table(
    "instance_summaries",
    metadata,
    key("instance_id", Id, ForeignKey("instances.id")),
    # Its latest run that has ended.
    required("run_id", Id),
    Column("started_at", Instant),
    required("ended_at", Instant),
    Column("read_count", BigInteger),
    Column("write_count", BigInteger),
    Column("skip_count", BigInteger),
    # The first deadline of its purged runs, and whether they missed any. `queries/lateness.py` has the whole answer.
    Column("due_at", Instant),
    required("late", Boolean),
)

IS_UNSUCCESSFUL = "ended_at IS NOT NULL AND state <> 'SUCCEEDED'"

runs = Table(
    "runs",
    metadata,
    key("id", Id),
    required("instance_id", Id, ForeignKey("instances.id")),
    required("generation", Text),
    required("chain_name", Text),
    Column("job_name", Text),
    required("digest", Text, ForeignKey("definitions.digest")),
    required("params", Json),
    required("planned_at", Instant),
    required("timezone", Text),
    required("options", Json),
    required("user_name", Text),
    Column("restart_of", Id),
    Column("parent_id", Id),
    Column("parent_step", Text),
    Column("driver_id", Text),
    required("state", state_of(RunState)),
    # The state that the run will end in, once its active steps have exited.
    Column("closing_as", state_of(RunState)),
    Column("error_code", Integer),
    Column("exit_status", Text),
    Column("reason", Text),
    # The last known truth of each outside fact, by its text.
    Column("facts", Json),
    required("created_at", Instant),
    Column("started_at", Instant),
    Column("ended_at", Instant),
    # Set while one of its rules cannot be evaluated. `rows.py` has the format.
    Column("rule_error", Json),
    # "needs" or "turn", while it is QUEUED and no driver may take it. Whatever polls the live runs asks for null.
    Column("waits_for", Text),
    Column("wait_until", Instant),
    CheckConstraint(
        "(ended_at IS NULL) = (state IN ('QUEUED', 'RUNNING', 'CHAIN_STALLED'))",
        name="ck_runs_ended_when_final",
    ),
    partial_index("uq_runs_one_live_per_instance", "instance_id", where="ended_at IS NULL", unique=True),
    partial_index("ix_runs_live_by_driver", "waits_for", "driver_id", "state", where="ended_at IS NULL"),
    partial_index("ix_runs_waiting", "job_name", "waits_for", "planned_at", where="waits_for IS NOT NULL"),
    partial_index("ix_runs_timing_out", "wait_until", where="wait_until IS NOT NULL"),
    # For searches. A run enters these once, when it ends.
    partial_index("ix_runs_unsuccessful", "state", "id", "started_at", where=IS_UNSUCCESSFUL),
    partial_index("ix_runs_ended_by_start", "started_at", "ended_at", where="ended_at IS NOT NULL"),
    Index(None, "instance_id", "id"),
    Index(None, "chain_name", "id"),
    Index(None, "job_name", "id"),
    Index(None, "parent_id"),
    sqlite_autoincrement=True,
)

run_steps = Table(
    "run_steps",
    metadata,
    key("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE")),
    key("name", Text),
    required("position", Integer),
    # A part of a partitioned step has a row of its own, which the rules never see.
    Column("part_of", Text),
    # Its value. For the whole step: its carried-over parts. `rows.py` has the formats.
    Column("part", Json),
    required("state", state_of(StepState)),
    Column("error_code", Integer),
    Column("exit_status", Text),
    Column("error", Text),
    Column("note", Text),
    # The order in which the steps completed.
    Column("sequence", Integer),
    # How many steps had completed when a rule started this one.
    Column("started_after", Integer),
    required("attempts", Integer),
    required("failures", Integer),
    Column("due_at", Instant),
    Column("started_at", Instant),
    Column("ended_at", Instant),
    required("stopping", Boolean),
    required("interrupted", Boolean),
    required("skip", Boolean),
    required("pause", Boolean),
    required("pause_before", Boolean),
    required("restart_on_recovery", Boolean),
    required("restart_on_failure", Boolean),
    # A result that is known but not yet shown to the rules: kept from an earlier run, or behind a pause.
    Column("held", Json),
    Column("kept_from", Id),
    # Identifies the step's work: retries and a restart that resumes it keep it, and starting afresh renews it.
    Column("epoch", Text),
    Column("output", Json),
    Column("context", Json),
    Column("run_context", Json),
    Column("counters", Json),
    Column("progress", Json),
)

attempts = Table(
    "attempts",
    metadata,
    key("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE")),
    key("step_name", Text),
    key("number", Integer),
    required("state", state_of(StepState)),
    Column("error_code", Integer),
    Column("error", Text),
    required("started_at", Instant),
    Column("ended_at", Instant),
    Column("log", Text),
    Column("pool", Text),
    partial_index(
        "uq_attempts_one_live_per_step", "run_id", "step_name", where="ended_at IS NULL", unique=True
    ),
    partial_index("ix_attempts_in_pools", "pool", where="ended_at IS NULL AND pool IS NOT NULL"),
)

log = Table(
    "log",
    metadata,
    key("id", Id),
    required("at", Instant),
    required("operation", Text),
    Column("job_name", Text),
    Column("chain_name", Text),
    Column("run_id", Id),
    Column("step_name", Text),
    Column("status", Text),
    Column("error_code", Integer),
    Column("exit_status", Text),
    Column("planned_at", Instant),
    Column("started_at", Instant),
    Column("user_name", Text),
    Column("info", Text),
    Index(None, "run_id", "id"),
    partial_index("ix_log_outside_runs", "job_name", "run_id", "id", where="run_id IS NULL"),
    sqlite_autoincrement=True,
)

# An operator's commands to a run that another process drives.
requests = Table(
    "requests",
    metadata,
    key("id", Id),
    required("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE")),
    required("act", Json),
    # Null until the driver has dealt with it. Then empty, or why it refused.
    Column("answer", Text),
    sqlite_autoincrement=True,
)

# The keys of requests that may be sent twice. `queries/request_keys.py` has the formats.
request_keys = Table(
    "request_keys",
    metadata,
    key("sender", Text),
    key("key", Text),
    # The digest of what was asked for.
    required("request", Text),
    required("expires_at", Instant),
    Column("receipt", Text),
    Column("answer", Text),
    Column("refusal", Text),
    Index(None, "expires_at"),
)

events = Table(
    "events",
    metadata,
    key("id", Id),
    required("name", Text),
    required("key", Text),
    Column("payload", Json),
    required("sent_at", Instant),
    required("user_name", Text),
    Column("taken_at", Instant),
    Column("taken_by", Text),
    partial_index("ix_events_waiting", "name", "key", "id", where="taken_at IS NULL"),
    sqlite_autoincrement=True,
)
