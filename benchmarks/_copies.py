"""Fill a SQLite store quickly, with copies of the rows of a real run."""

import sqlite3


def copy_rows(db: sqlite3.Connection, table: str, key: str, /, **changed: str) -> None:
    """The rows of the run or instance `source`, once for each number `n` of the table `copies`."""
    columns = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(({"id": "NULL", key: "n"} | changed).get(name, f't."{name}"') for name in columns)
    db.execute(f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN {table} t ON t.{key} = source")
