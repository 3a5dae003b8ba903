"""A summary of each instance's latest run, and the views of instances and events."""

from collections import Counter, defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INSTANT = sa.DateTime(timezone=True)
COUNTERS = ("read", "write", "skip")

# The latest run of each instance that has ended, with the step of the parent instance whose work it did.
LATEST_RUNS = """
    SELECT instances.id AS instance_id, instances.parent_id, instances.generation, max(runs.id) AS run_id
    FROM instances JOIN runs ON runs.instance_id = instances.id
    WHERE runs.ended_at IS NOT NULL
    GROUP BY instances.id, instances.parent_id, instances.generation"""


def upgrade() -> None:
    summaries = op.create_table(
        "instance_summaries",
        sa.Column("instance_id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("started_at", INSTANT),
        sa.Column("ended_at", INSTANT, nullable=False),
        *(sa.Column(f"{name}_count", sa.BigInteger) for name in COUNTERS),
        sa.Column("due_at", INSTANT),
        sa.Column("late", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("instance_id", name="pk_instance_summaries"),
        sa.ForeignKeyConstraint(["instance_id"], ["instances.id"], name="fk_instance_summaries_instance_id"),
    )
    op.execute(
        "INSERT INTO instance_summaries"
        " SELECT runs.instance_id, runs.id, started_at, ended_at, 0, 0, 0, NULL, FALSE"
        f" FROM ({LATEST_RUNS}) AS latest JOIN runs ON runs.id = latest.run_id WHERE latest.parent_id IS NULL"
    )
    rows = [
        {"instance": instance}
        | {f"{n}_count": counts[n] if abs(counts[n]) < 2**63 else None for n in COUNTERS}
        for instance, counts in _counts().items()
    ]
    if rows:
        update = sa.update(summaries).where(summaries.c.instance_id == sa.bindparam("instance"))
        op.get_bind().execute(update, rows)


def _counts() -> dict[int, Counter[str]]:
    """Add up the counters of each outermost instance that has any, with those of the instances nested in it."""
    tx = op.get_bind()
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    own = sa.text(
        f"SELECT instance_id, counters FROM ({LATEST_RUNS}) AS latest JOIN run_steps USING (run_id)"
        " WHERE counters IS NOT NULL AND part_of IS NULL"
    ).columns(instance_id=ID, counters=sa.JSON)
    for instance, counters in tx.execute(own):
        counts[instance].update({name: counters[name] for name in COUNTERS if name in counters})
    # An inner instance is younger than its parent, so it is complete before it is added to that.
    nested = sa.text(
        f"SELECT instances.id, instances.parent_id FROM ({LATEST_RUNS}) AS parent"
        " JOIN instances ON instances.parent_id = parent.instance_id"
        " JOIN run_steps ON run_steps.run_id = parent.run_id AND run_steps.epoch = instances.generation"
        " WHERE state != 'NOT_STARTED' OR kept_from IS NOT NULL ORDER BY instances.id DESC"
    )
    for instance, parent in tx.execute(nested):
        if instance in counts:
            counts[parent].update(counts.pop(instance))
    return counts
