"""Convert values for a column of MariaDB, MySQL, Oracle or SQL Server, or refuse them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.values.encoding import to_json, to_text
from chainflow.steps.chunk.values.parser import ValueParser
from chainflow.steps.chunk.writers.bound_values import bindable
from chainflow.steps.chunk.writers.columns.postgresql import PostgresqlColumn

# MySQL's BOOLEAN, which holds small numbers too.
FLAG = "tinyint(1)"
# MySQL's TIMESTAMP, in a session whose zone is not UTC.
LOCAL_TIMESTAMP = "timestamp in the session's zone"
_ALWAYS_BINDABLE = {str, int, bool, bytes, date, type(None)}


@dataclass(frozen=True)
class StandardColumn(PostgresqlColumn):
    """A column that is declared by its like in PostgreSQL, since these databases round in the same places."""

    database: str = ""

    @classmethod
    def like(cls, name: str, declared: str, scale: int | None, database: str) -> "StandardColumn":
        kind = "int" if declared == FLAG else cls.from_declaration(name, declared).kind
        return cls(name, declared, kind, scale, database)

    def convert(self, values: list[Any], parser: ValueParser) -> list[Any]:
        values = super().convert(values, parser)
        if _ALWAYS_BINDABLE.issuperset(map(type, values)):
            return values
        try:
            return [bindable(value, self.database) for value in values]
        except BadItem as error:
            raise BadItem(f"{self.name}: {error}") from None

    def _plain(self, values: list[str]) -> None:
        """Leave no text to the database, whose reading of it may depend on the session's language."""

    def _parse(self, values: list[Any], parser: ValueParser) -> list[Any]:
        if self.declared != FLAG:
            return super()._parse(values, parser)
        return [
            parser.parse("bool" if str(each).strip().isalpha() else "int", each, self.name) for each in values
        ]

    def _converter_for(self, given: type, parser: ValueParser) -> Callable[[list[Any]], list[Any]] | None:
        if given in (list, tuple):
            return lambda values: list(map(to_json, values))
        # MySQL would take a number for the position in an ENUM, and compare a key with it as a number.
        if self.declared == "text" and given in (bool, int, float, Decimal):
            return lambda values: [to_text(value).lower() for value in values]
        return super()._converter_for(given, parser)

    def _decimals(self, values: list[Any]) -> list[Any]:
        numbers = super()._decimals(values)
        if type(values[0]) is not float or self.scale is None:
            return numbers
        # Only a float's noise is left beyond the scale, but MySQL would report even that as truncated.
        return [Decimal(f"{number:.{max(self.scale, 0)}f}") for number in numbers]

    def _time(self, value: datetime | time) -> datetime | time:
        if self.declared == LOCAL_TIMESTAMP and value.tzinfo:
            raise BadItem(
                f"{value} would be taken for a time in the server's zone."
                " Make the column a DATETIME, or give the session the time_zone '+00:00'."
            )
        return super()._time(value)
