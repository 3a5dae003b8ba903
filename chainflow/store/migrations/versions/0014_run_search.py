"""The indexes by which runs are found by their state and by their start, and missed deadlines among the others."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    _index(
        "runs", "unsuccessful", ["state", "id", "started_at"], "ended_at IS NOT NULL AND state <> 'SUCCEEDED'"
    )
    _index("runs", "ended_by_start", ["started_at", "ended_at"], "ended_at IS NOT NULL")
    _index(
        "watches", "not_met_in_time", ["due_at"], "ring_at IS NULL AND (met_at IS NULL OR met_at > due_at)"
    )


def _index(table: str, name: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(f"ix_{table}_{name}", table, columns, sqlite_where=condition, postgresql_where=condition)
