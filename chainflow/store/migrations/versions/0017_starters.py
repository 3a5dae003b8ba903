"""Who has set an instance going, and so cannot approve it."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "starters",
        sa.Column("instance_id", ID, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("instance_id", "user_name", name="pk_starters"),
    )
