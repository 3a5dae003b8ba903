"""Run a chunk step's transactions through SQLAlchemy alone, as for Oracle and SQL Server."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import TIMESTAMP, Connection, Table, TextClause, bindparam, inspect, text
from sqlalchemy.exc import DBAPIError

from chainflow.steps.chunk.checkpoints.session import ChunkSession


class GenericChunkSession(ChunkSession):
    """This session leaves placeholders, savepoints and types to SQLAlchemy's dialect."""

    def transaction(self) -> Connection:
        """Return the connection, in the transaction."""
        self._in_transaction = True
        return self.connection

    def execute(self, statement: str, *values: Any) -> Any:
        return self.transaction().execute(clause_of(statement.split("?")), _by_name(values))

    def execute_each(self, pieces: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[int]:
        clause = clause_of(pieces)
        for row in rows:
            values = _by_name(row)
            # Without a type, Oracle's driver would bind a DATE, which has no fraction of a second.
            moments = [
                bindparam(name, type_=TIMESTAMP(timezone=bool(value.tzinfo)))
                for name, value in values.items()
                if isinstance(value, datetime)
            ]
            with self.transaction().execute(clause.bindparams(*moments), values) as result:
                yield result.rowcount

    def create_if_missing(self, table: Table) -> None:
        try:
            table.create(self.transaction(), checkfirst=True)
            self.commit()
        except DBAPIError:
            # Another part may have been quicker.
            self.rollback()
            if not inspect(self.transaction()).has_table(table.name):
                raise

    def lock(self, subject: str) -> None:
        """Do nothing, since there is no named lock that every user of these databases may take."""

    def commit(self) -> None:
        self.connection.commit()
        self._in_transaction = False

    @property
    def _errors(self) -> tuple[type[Exception], ...]:
        return (DBAPIError, *super()._errors)

    def _roll_back(self) -> None:
        self.connection.rollback()

    def _set_savepoint(self, name: str) -> None:
        self.engine.dialect.do_savepoint(self.connection, name)

    def _roll_back_to(self, name: str, cause: Exception) -> None:
        self.engine.dialect.do_rollback_to_savepoint(self.connection, name)

    def _release(self, name: str) -> None:
        self.engine.dialect.do_release_savepoint(self.connection, name)


def clause_of(pieces: Sequence[str]) -> TextClause:
    """Join the pieces with a parameter between each two. Their own colons are escaped, or they would be bound."""
    first, *others = (piece.replace(":", r"\:") for piece in pieces)
    return text(first + "".join(f" :p{number} {piece}" for number, piece in enumerate(others)))


def _by_name(values: Sequence[Any]) -> dict[str, Any]:
    return {f"p{number}": value for number, value in enumerate(values)}
