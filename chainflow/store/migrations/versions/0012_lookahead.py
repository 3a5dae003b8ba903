"""The capacity of each driver, and the warnings that a deadline is in danger."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("drivers", sa.Column("capacity", sa.Integer))
    op.create_table(
        "deadline_warnings",
        sa.Column("occasion", sa.Text, nullable=False),
        sa.Column("step_name", sa.Text, nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("occasion", "step_name", name="pk_deadline_warnings"),
    )
    op.create_index("ix_deadline_warnings_due_at", "deadline_warnings", ["due_at"])
