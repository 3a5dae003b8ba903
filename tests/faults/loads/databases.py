"""The databases of a random load, reached without any of chainflow's code."""

from contextlib import suppress

import sqlalchemy as sa

from tests.faults.loads.columns import REGIONS


def plain(value):
    """Returns a value as JSON and every driver can take it."""
    return value if isinstance(value, int | float | None) else str(value)


class Database:
    def __init__(self, kind, url):
        self.kind = kind
        self.url = url
        self._engine = sa.create_engine(url, poolclass=sa.NullPool)
        if kind == "postgresql":
            self.execute(f"CREATE TYPE region AS ENUM {REGIONS}")

    def execute(self, statement, rows=None):
        with self._engine.begin() as connection:
            result = connection.execute(sa.text(statement), rows)
            return [dict(row) for row in result.mappings()] if result.returns_rows else None

    def create_table(self, name, columns, primary_key=()):
        parts = [f"{column} {getattr(column_type, self.kind)}" for column, column_type in columns.items()]
        parts += [f"PRIMARY KEY ({', '.join(primary_key)})"] if primary_key else []
        self.execute(f"CREATE TABLE {name} ({', '.join(parts)})")

    def insert(self, table, rows):
        statement = f"INSERT INTO {table} VALUES ({', '.join(f':{column}' for column in rows[0])})"
        self.execute(statement, [{column: plain(value) for column, value in row.items()} for row in rows])

    def drop_connections(self):
        """Ends every other connection to this database, and returns how many there were."""
        if self.kind == "sqlite":
            return 0
        if self.kind == "postgresql":
            others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            return len(self.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM {others}"))
        others = "information_schema.processlist WHERE db = database() AND id <> connection_id()"
        found = self.execute(f"SELECT id AS id FROM {others}")
        for row in found:
            with suppress(sa.exc.OperationalError):  # It may have ended by itself.
                self.execute(f"KILL CONNECTION {row['id']}")
        return len(found)
