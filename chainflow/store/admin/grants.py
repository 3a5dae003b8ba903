"""Write the SQL that creates the three roles and grants their privileges."""

from collections.abc import Iterable

from sqlalchemy import Table
from sqlalchemy.dialects.postgresql.base import PGDialect

from chainflow.store import views
from chainflow.store.schema import catalog, history, metadata, workers

_AUTHOR_TABLES = {
    *(history.definitions, workers.published, catalog.last_good),
    *(catalog.chains, catalog.chain_steps, catalog.chain_rules, catalog.programs),
}
# Nothing that runs is taken from these. `jobs` holds the state of jobs, and only mirrors their definitions.
_SHARED_TABLES = {history.verdicts, catalog.marks, catalog.jobs}
_RUNNER_TABLES = set(metadata.tables.values()) - _AUTHOR_TABLES - _SHARED_TABLES
_WRITE = "INSERT, UPDATE, DELETE"


def script(prefix: str, schema: str) -> str:
    """Return a script for the tables' owner to run, as often as they like. `prefix` must be a plain identifier."""
    author, runner, viewer = roles = [f"{prefix}_{role}" for role in ("author", "runner", "viewer")]
    quoted_schema = PGDialect().identifier_preparer.quote(schema)  # type: ignore[no-untyped-call]

    def grant(privileges: str, names: Iterable[object], *to: str) -> str:
        listed = ",\n".join(f"    {quoted_schema}.{name}" for name in sorted(map(str, names)))
        return f"GRANT {privileges} ON\n{listed}\nTO {', '.join(to)};"

    statements = [
        "-- Run this as the owner of the store's tables, and again after each upgrade of the store.",
        f"-- Then give each user a role, like: GRANT {runner} TO batch;",
        *(
            f"DO $$ BEGIN IF to_regrole('{role}') IS NULL THEN CREATE ROLE {role} NOLOGIN; END IF; END $$;"
            for role in roles
        ),
        f"GRANT USAGE ON SCHEMA {quoted_schema} TO {', '.join(roles)};",
        "\n-- A viewer reads the views.",
        grant("SELECT", ["chainflow_version", *map(views.sql_name, views.QUERIES)], author, runner, viewer),
        "\n-- The other two read everything.",
        grant("SELECT", metadata.tables, author, runner),
        grant(_WRITE, _SHARED_TABLES, author, runner),
        "\n-- An author defines chains, and runs none. An edit is logged, and cancels a removed job's firings.",
        grant(_WRITE, _AUTHOR_TABLES, author),
        grant("INSERT", [history.log], author),
        grant("USAGE", _sequences([history.log]), author),
        grant("UPDATE", [catalog.firings], author),
        "\n-- A runner runs, schedules, works and steps in, and changes no definition.",
        grant(_WRITE, _RUNNER_TABLES, runner),
        grant("USAGE", _sequences(_RUNNER_TABLES), runner),
    ]
    return "\n".join(statements)


def _sequences(tables: Iterable[Table]) -> list[str]:
    numbered = (table.autoincrement_column for table in tables)
    return [f"{column.table.name}_{column.name}_seq" for column in numbered if column is not None]
