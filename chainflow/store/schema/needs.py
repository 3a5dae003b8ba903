"""These tables hold what each run needs, and what the jobs with `trigger: needs` have seen."""

from sqlalchemy import Boolean, Column, Date, Index, Integer, Table, Text

from chainflow.store.schema.columns import Id, Instant, Json, key, metadata, partial_index, required

# One row for each instance that a run needs. It follows that instance until the run starts, and then stays as it is.
run_needs = Table(
    "run_needs",
    metadata,
    # No foreign key: the rows of an instance's last success outlive the purge of that run.
    key("run_id", Id),
    key("position", Integer),
    required("instance_id", Id),
    # The instance that is needed, which may not exist yet.
    required("chain_name", Text),
    required("business_date", Date),
    required("params", Json),
    # The run that meets it.
    Column("met_by", Id),
    required("waived", Boolean),
    Column("expires_at", Instant),
    # Why the need could not be resolved. Nothing meets such a row.
    Column("problem", Text),
    Index(None, "chain_name", "business_date"),
    partial_index("ix_run_needs_unmet", "run_id", where="met_by IS NULL"),
)

# The chains that each job with `trigger: needs` follows, by their names in lower case. A scheduler writes it.
job_needs = Table("job_needs", metadata, key("chain_name", Text), key("job_name", Text))

# The successes of those chains, until a scheduler has processed them.
job_successes = Table(
    "job_successes",
    metadata,
    key("job_name", Text),
    key("run_id", Id),
    required("chain_name", Text),
    required("business_date", Date),
    required("ended_at", Instant),
)

# The dates for which such a job has seen a need met. No purge removes one, so it never fires twice for a date.
job_dates = Table(
    "job_dates",
    metadata,
    key("job_name", Text),
    key("business_date", Date),
    Column("fired_at", Instant),
    # Set after an edit, which may have left the date with no unmet need.
    Column("check_at", Instant),
    partial_index("ix_job_dates_unfired", "job_name", where="fired_at IS NULL"),
)
