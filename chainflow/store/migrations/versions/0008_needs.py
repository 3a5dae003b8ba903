"""Needs between chains, and business dates for the instances that are already stored."""

import re
from datetime import date

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INSTANT = sa.DateTime(timezone=True)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def upgrade() -> None:
    op.add_column("instances", sa.Column("business_date", sa.Date))
    op.add_column("instances", sa.Column("success_run_id", ID))
    op.add_column("instances", sa.Column("stale", sa.JSON))
    op.add_column("runs", sa.Column("waits_for", sa.Text))
    op.add_column("runs", sa.Column("wait_until", INSTANT))
    _fill_instances()
    _create_tables()
    by_date = ["chain_name", "business_date"]
    _index("ix_instances_dated", "instances", by_date, "business_date IS NOT NULL")
    _index("ix_instances_unfinished_by_date", "instances", [*by_date, "id"], "outcome IS NULL")
    _index("ix_instances_stale", "instances", by_date, "stale IS NOT NULL")
    op.drop_index("ix_runs_live_by_driver", "runs")
    _index("ix_runs_live_by_driver", "runs", ["waits_for", "driver_id", "state"], "ended_at IS NULL")
    _index("ix_runs_waiting", "runs", ["job_name", "waits_for", "planned_at"], "waits_for IS NOT NULL")
    _index("ix_runs_timing_out", "runs", ["wait_until"], "wait_until IS NOT NULL")
    _index("ix_run_needs_unmet", "run_needs", ["run_id"], "met_by IS NULL")
    _index("ix_job_dates_unfired", "job_dates", ["job_name"], "fired_at IS NULL")


def _index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _create_tables() -> None:
    op.create_table(
        "run_needs",
        sa.Column("run_id", ID, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("instance_id", ID, nullable=False),
        sa.Column("chain_name", sa.Text, nullable=False),
        sa.Column("business_date", sa.Date, nullable=False),
        sa.Column("params", sa.JSON, nullable=False),
        sa.Column("met_by", ID),
        sa.Column("waived", sa.Boolean, nullable=False),
        sa.Column("expires_at", INSTANT),
        sa.Column("problem", sa.Text),
        sa.PrimaryKeyConstraint("run_id", "position", name="pk_run_needs"),
    )
    op.create_index("ix_run_needs_chain_name_business_date", "run_needs", ["chain_name", "business_date"])
    op.create_table(
        "job_needs",
        sa.Column("chain_name", sa.Text, nullable=False),
        sa.Column("job_name", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("chain_name", "job_name", name="pk_job_needs"),
    )
    op.create_table(
        "job_successes",
        sa.Column("job_name", sa.Text, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("chain_name", sa.Text, nullable=False),
        sa.Column("business_date", sa.Date, nullable=False),
        sa.Column("ended_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("job_name", "run_id", name="pk_job_successes"),
    )
    op.create_table(
        "job_dates",
        sa.Column("job_name", sa.Text, nullable=False),
        sa.Column("business_date", sa.Date, nullable=False),
        sa.Column("fired_at", INSTANT),
        sa.Column("check_at", INSTANT),
        sa.PrimaryKeyConstraint("job_name", "business_date", name="pk_job_dates"),
    )


def _fill_instances() -> None:
    """Date each chain's instances by the only date in its newest one. Its file corrects that guess, once it is read."""
    # 0 stands for a run that has been purged.
    op.execute(
        "UPDATE instances SET success_run_id = coalesce("
        "(SELECT max(runs.id) FROM runs WHERE runs.instance_id = instances.id AND runs.state = 'SUCCEEDED'),"
        " CASE outcome WHEN 'SUCCEEDED' THEN 0 END)"
    )
    tx = op.get_bind()
    instances = sa.table(
        "instances",
        *map(sa.column, ("id", "chain_name", "parent_id")),
        sa.column("identity", sa.JSON),
        sa.column("business_date", sa.Date),
    )
    marks = sa.table("marks", sa.column("name"), sa.column("value"))
    outermost = sa.select(instances.c.id, instances.c.identity).where(instances.c.parent_id.is_(None))
    set_date = sa.update(instances).where(instances.c.id == sa.bindparam("instance"))
    for chain in tx.scalars(sa.select(instances.c.chain_name).distinct()).all():
        rows = tx.execute(outermost.where(instances.c.chain_name == chain).order_by(instances.c.id)).all()
        names = [name for name, text in rows[-1].identity.items() if _date(text)] if rows else []
        if len(names) == 1:
            dates = [{"instance": row.id, "business_date": _date(row.identity.get(names[0]))} for row in rows]
            tx.execute(set_date, dates)
            tx.execute(sa.insert(marks), {"name": f"date of {chain}", "value": names[0]})


def _date(text: object) -> date | None:
    try:
        return date.fromisoformat(text) if isinstance(text, str) and ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
