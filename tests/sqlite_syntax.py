"""Fail any test during which SQLAlchemy builds a statement that SQLite 3.26 would refuse.

This sees every query of the suite, on any machine. `.ci/oldest` runs a sample of them on the real library.
"""

import re

import pytest
from sqlalchemy import TextClause
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler, SQLiteDialect

_NEWER_SYNTAX = re.compile(
    r"""\b(RETURNING | MATERIALIZED | NULLS\ (FIRST|LAST) | FILTER\ \(WHERE | (FULL|RIGHT)\ (OUTER\ )?JOIN)\b
    | \b(iif|unixepoch|concat|concat_ws|string_agg|octet_length|ceil|sqrt|power)\( | ->>""",
    re.VERBOSE,
)


@pytest.fixture(autouse=True)
def newer_sqlite_syntax():
    """Collect such statements, and fail only afterwards, since the engine would handle an exception."""
    found = []
    compile_statement, update_from = SQLiteCompiler.__init__, SQLiteCompiler.update_from_clause

    def checked(self, dialect, statement, *args, **options):
        compile_statement(self, dialect, statement, *args, **options)
        # Plain text is a user's own SQL.
        if not isinstance(statement, TextClause) and _NEWER_SYNTAX.search(str(self)):
            found.append(str(self))

    def noted(self, statement, table, *args, **options):
        found.append(f"UPDATE {table} ... FROM")
        return update_from(self, statement, table, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SQLiteCompiler, "__init__", checked)
        patch.setattr(SQLiteCompiler, "update_from_clause", noted)
        # As on an old library, so that Alembic, which asks, does without it.
        patch.setattr(SQLiteDialect, "insert_returning", False)
        yield found
    assert not found, "SQLite 3.26 must be able to run these"
