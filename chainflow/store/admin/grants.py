"""The SQL that makes the three roles."""

from collections.abc import Iterable

from sqlalchemy import Table
from sqlalchemy.dialects.postgresql.base import PGDialect

from chainflow.store import views
from chainflow.store.schema import catalog, history, metadata, workers

_DEFINING = {
    *(history.definitions, workers.published, catalog.last_good),
    *(catalog.chains, catalog.chain_steps, catalog.chain_rules, catalog.programs),
}
# Nothing that runs is taken from these. `jobs` holds the state of jobs, and only mirrors their definitions.
_SHARED = {history.verdicts, catalog.marks, catalog.jobs}
_RUNNING = set(metadata.tables.values()) - _DEFINING - _SHARED
_WRITE = "INSERT, UPDATE, DELETE"


def script(prefix: str, schema: str) -> str:
    """For the owner of the tables to run. Running it again changes nothing. `prefix` is a plain identifier."""
    author, runner, viewer = roles = [f"{prefix}_{role}" for role in ("author", "runner", "viewer")]
    space = PGDialect().identifier_preparer.quote(schema)  # type: ignore[no-untyped-call]

    def grant(rights: str, names: Iterable[object], *to: str) -> str:
        listed = ",\n".join(f"    {space}.{name}" for name in sorted(map(str, names)))
        return f"GRANT {rights} ON\n{listed}\nTO {', '.join(to)};"

    statements = [
        "-- Run this as the owner of the store's tables, and again after each upgrade of the store.",
        f"-- Then give each user a role, like: GRANT {runner} TO batch;",
        *(
            f"DO $$ BEGIN IF to_regrole('{role}') IS NULL THEN CREATE ROLE {role} NOLOGIN; END IF; END $$;"
            for role in roles
        ),
        f"GRANT USAGE ON SCHEMA {space} TO {', '.join(roles)};",
        "\n-- A viewer reads the views.",
        grant("SELECT", ["chainflow_version", *map(views.sql_name, views.QUERIES)], author, runner, viewer),
        "\n-- The other two read everything.",
        grant("SELECT", metadata.tables, author, runner),
        grant(_WRITE, _SHARED, author, runner),
        "\n-- An author defines chains, and runs none. An edit is logged, and cancels a removed job's firings.",
        grant(_WRITE, _DEFINING, author),
        grant("INSERT", [history.log], author),
        grant("USAGE", _sequences([history.log]), author),
        grant("UPDATE", [catalog.firings], author),
        "\n-- A runner runs, schedules, works and steps in, and changes no definition.",
        grant(_WRITE, _RUNNING, runner),
        grant("USAGE", _sequences(_RUNNING), runner),
    ]
    return "\n".join(statements)


def _sequences(tables: Iterable[Table]) -> list[str]:
    numbered = (table.autoincrement_column for table in tables)
    return [f"{column.table.name}_{column.name}_seq" for column in numbered if column is not None]
