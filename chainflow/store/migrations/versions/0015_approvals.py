"""The requests for approval, and the decisions on them."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "approval_requests",
        sa.Column("id", ID, nullable=False),
        sa.Column("step_key", sa.Text, nullable=False),
        sa.Column("root_instance_id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("chain_name", sa.Text, nullable=False),
        sa.Column("params", sa.JSON, nullable=False),
        sa.Column("step_name", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("group_name", sa.Text, nullable=False),
        sa.Column("needed", sa.Integer, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("files", sa.JSON, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("asked_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_approval_requests"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_approval_requests_run_id_step_name", "approval_requests", ["run_id", "step_name"])
    op.create_index("ix_approval_requests_step_key", "approval_requests", ["step_key"])
    op.create_table(
        "approval_decisions",
        sa.Column("id", ID, nullable=False),
        sa.Column("request_id", ID, nullable=False),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("was_listed", sa.Boolean, nullable=False),
        sa.Column("decision", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("decided_at", INSTANT, nullable=False),
        sa.Column("voided_at", INSTANT),
        sa.Column("void_reason", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_approval_decisions"),
        sa.ForeignKeyConstraint(
            ["request_id"], ["approval_requests.id"], name="fk_approval_decisions_request_id"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_approval_decisions_request_id", "approval_decisions", ["request_id"])
