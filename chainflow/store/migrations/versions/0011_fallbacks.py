"""The fallbacks that deadlines have asked for, and the instances that they have taken over."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("instances", sa.Column("taken_over_by", sa.Text))
    op.create_table(
        "fallbacks",
        sa.Column("deadline_id", ID, nullable=False),
        sa.Column("alert", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("channels", sa.JSON, nullable=False),
        sa.Column("takes_over", sa.Boolean, nullable=False),
        sa.Column("firing_instance", sa.JSON),
        sa.Column("is_pending", sa.Boolean, nullable=False),
        sa.Column("overdue_at", sa.DateTime(timezone=True)),
        sa.Column("run_id", sa.BigInteger),
        sa.PrimaryKeyConstraint("deadline_id", "alert", name="pk_fallbacks"),
        sa.ForeignKeyConstraint(
            ["deadline_id"], ["watches.id"], name="fk_fallbacks_deadline_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_fallbacks_is_pending", "fallbacks", ["is_pending"])
    op.create_index("ix_fallbacks_run_id", "fallbacks", ["run_id"])
