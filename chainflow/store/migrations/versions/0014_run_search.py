"""The indexes by which runs are found by their state and by their start."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    for name, columns, where in [
        (
            "ix_runs_unsuccessful",
            ["state", "id", "started_at"],
            "ended_at IS NOT NULL AND state <> 'SUCCEEDED'",
        ),
        ("ix_runs_ended_by_start", ["started_at", "ended_at"], "ended_at IS NOT NULL"),
    ]:
        op.create_index(name, "runs", columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
