"""A column for the error that keeps a live run's rule from being evaluated."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("runs", sa.Column("rule_error", sa.JSON))
