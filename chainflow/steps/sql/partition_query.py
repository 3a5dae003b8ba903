"""Plan the parts of a step from the rows of a query."""

from dataclasses import dataclass
from typing import Any

from chainflow.definitions.sql import parser
from chainflow.definitions.sql.lexer import dialect_named
from chainflow.protocols.errors import StepFailed
from chainflow.steps.context import StepContext
from chainflow.steps.partition import checked_values, named
from chainflow.steps.sql.statements import bound_for
from chainflow.steps.values import plain_row


@dataclass(frozen=True)
class ByQuery:
    """This plans a part for each row: its only column, or a mapping of its columns. It commits nothing."""

    connection: str
    sql: str
    most_rows: int

    def perform(self, context: StepContext) -> Any:
        from sqlalchemy.exc import StatementError

        engine = context.connection(self.connection)
        dialect = dialect_named(engine.dialect.name)
        values = {**context.params, "planned": context.planned}
        query = bound_for(dialect, parser.without_semicolon(self.sql, dialect), values)
        try:
            with engine.connect() as connection:
                if dialect.name == "sqlite":
                    connection.exec_driver_sql("PRAGMA query_only = ON")
                    connection.detach()  # No later step may get it from the pool.
                result = connection.execute(query.execution_options(stream_results=True))
                columns, rows = list(result.keys()), result.fetchmany(self.most_rows + 1)
        except StatementError as error:
            raise StepFailed(f"the partition's query failed: {str(error.orig).strip()}") from None
        if len(rows) > self.most_rows:
            raise StepFailed(
                f"the partition's query gives more rows than the limit of {self.most_rows:,} parts."
                " Make each part larger."
            )
        if len(set(columns)) < len(columns):
            raise StepFailed("two columns of the partition's query have one name. Rename one with AS.")
        found = [plain_row(dict(zip(columns, row, strict=True))) or {} for row in rows]
        return named(checked_values([row if columns[1:] else row[columns[0]] for row in found], "the query"))
