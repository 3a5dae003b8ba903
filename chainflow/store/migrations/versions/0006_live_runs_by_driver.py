"""An index that finds the runs which need a driver, however many others are live."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    live = sa.text("ended_at IS NULL")
    op.create_index(
        "ix_runs_live_by_driver", "runs", ["driver_id", "state"], sqlite_where=live, postgresql_where=live
    )
