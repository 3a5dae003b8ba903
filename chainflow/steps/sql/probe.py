"""Run the subqueries of a chain's rules. They are a user's SQL, so they stay out of the driver too."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from chainflow.protocols.secrets import masker
from chainflow.steps.context import StepContext, task_of
from chainflow.steps.sql.statements import bound


class BoundQuery(NamedTuple):
    """This is a rule's subquery, with its parameters' values and the number of rows to read."""

    sql: str
    values: Mapping[str, Any]
    rows: int | None


@dataclass(frozen=True)
class Probe:
    """This is the work of running the subqueries that a run's rules are waiting for."""

    connection: str
    queries: tuple[BoundQuery, ...]

    def perform(self, context: StepContext) -> list[list[object] | str]:
        """Return each query's first column, or why it failed. Nothing is committed."""
        from sqlalchemy.exc import DBAPIError

        replies: list[list[object] | str] = []
        with context.connection(self.connection).connect() as connection:
            for sql, values, rows in self.queries:
                try:
                    with connection.execute(bound(sql, values, dialect=connection.dialect.name)) as result:
                        replies.append([_plain(row[0]) for row in islice(result, rows)])
                except DBAPIError as error:
                    replies.append(masker(task_of(context).secrets)(f"{str(error.orig).strip()}, in: {sql}"))
                connection.rollback()
        return replies


def _plain(value: object) -> object:
    return value if isinstance(value, int | float | str | Decimal | date | timedelta | None) else str(value)
