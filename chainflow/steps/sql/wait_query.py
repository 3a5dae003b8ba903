"""Run the query of a `wait` step once, and say whether its answer is true."""

from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from chainflow.definitions.sql import parser
from chainflow.protocols.errors import ChainflowError, StepFailed
from chainflow.steps.context import StepContext, task_of
from chainflow.steps.sql.statements import bound_for
from chainflow.steps.values import cut_to_fit, plain_row

# Databases without a boolean type spell their flags like this.
_FALSE_WORDS = frozenset({"", "f", "false", "n", "no"})
_LONGEST_ERROR = 1000


class QueryAnswer(NamedTuple):
    """This is what one poll has found. Exactly one of its fields is set."""

    # The first row, if it is true.
    row: dict[str, Any] | None = None
    # What came in its place, like "0" or "no row".
    false_value: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class WaitQuery:
    """This is the work of one poll. It commits nothing."""

    connection: str
    sql: str

    def perform(self, context: StepContext) -> QueryAnswer:
        """Return an error as an answer too, since a host that has failed would be replaced before the next poll."""
        from sqlalchemy.exc import StatementError

        try:
            return self._ask(context)
        except (StatementError, ChainflowError, StepFailed) as error:
            cause = error.orig if isinstance(error, StatementError) and error.orig else error
            message = task_of(context).secrets.mask(str(cause).strip() or type(cause).__name__)
            return QueryAnswer(error=message[:_LONGEST_ERROR])

    def _ask(self, context: StepContext) -> QueryAnswer:
        from chainflow.steps.sql.sessions import open_session

        values = {**context.params, "planned": context.planned}
        with closing(open_session(context.connection(self.connection), transaction=True)) as session:
            query = parser.without_semicolon(self.sql, session.dialect)
            session.begin_to_read()
            session.run(bound_for(session.dialect, query, values), parser.keys(query, session.dialect))
        if session.output is None:
            raise StepFailed("the statement returns no rows, so it is not a query.")
        if not session.first_row:
            return QueryAnswer(false_value="no row")
        if is_true(value := session.first_row[0]):
            return QueryAnswer(row=cut_to_fit(plain_row(session.output) or {}))
        return QueryAnswer(false_value=_written(value))


def is_true(value: object) -> bool:
    """Tell whether a column's value ends the wait. All do but NULL, false, zero and what is empty."""
    if isinstance(value, bytes | memoryview):
        return any(bytes(value))  # MySQL gives a BIT as bytes.
    if not isinstance(value, str):
        return bool(value)
    try:
        return not Decimal(value).is_zero()
    except InvalidOperation:
        return value.strip().lower() not in _FALSE_WORDS


def _written(false_value: object) -> str:
    match false_value:
        case None:
            return "NULL"
        case bool():
            return "FALSE"
        case str():
            return repr(false_value.strip()[:20])
        case bytes() | memoryview():
            return "0"
    return str(false_value)
