"""Columns for what a definition takes from the settings, and for a chain's owner, tags and profile."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("definitions", sa.Column("inherited", sa.JSON))
    op.add_column("chains", sa.Column("owner", sa.Text))
    op.add_column("chains", sa.Column("tags", sa.Text))
    op.add_column("chains", sa.Column("profile", sa.Text))
