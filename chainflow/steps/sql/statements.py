"""Bind the run's parameters into a script of SQL statements, and run it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from chainflow.definitions.sql import parser
from chainflow.definitions.sql.lexer import Dialect
from chainflow.protocols.errors import StepFailed, suggest
from chainflow.protocols.text import displayable
from chainflow.steps.chunk.notes import is_range
from chainflow.steps.context import StepContext

if TYPE_CHECKING:
    from sqlalchemy import TextClause

# Gives the name and the offset of each parameter in a statement.
_PlaceholderFinder = Callable[[str], Iterable[tuple[str, int]]]


@dataclass(frozen=True)
class Statements:
    """This is the work of a `sql` step."""

    connection: str
    script: str
    transaction: bool = True
    # Where the script was read from, for errors.
    file: str | None = None

    def perform(self, context: StepContext) -> Any:
        """Run the script, and return the first row of its last query."""
        from sqlalchemy.exc import DBAPIError

        from chainflow.steps.sql.script_run import ScriptRun, failure_of
        from chainflow.steps.sql.sessions import open_session

        values = {**context.params, "planned": context.planned, **_partition_values(context)}
        engine = context.connection(self.connection)
        is_oracle = engine.dialect.name == "oracle"
        try:
            session = open_session(engine, self.transaction)
        except DBAPIError as error:
            raise failure_of(f"connecting to '{self.connection}'", error, is_oracle=is_oracle) from None

        def bind(statement: str) -> "TextClause":
            return bound_for(session.dialect, statement, values)

        with closing(session):
            return ScriptRun(self.script, session, self.transaction, bind, self.file).run()


def bound_for(dialect: Dialect, statement: str, values: Mapping[str, Any]) -> "TextClause":
    """Return the statement with its parameters bound, as a session of this dialect reads it."""
    if dialect.name != "oracle":
        return bound(statement, values, dialect=dialect)
    from chainflow.oracle.plsql.sql_steps import placeholders

    return bound(statement, values, placeholders)


def bound(
    statement: str,
    values: Mapping[str, Any],
    placeholders: _PlaceholderFinder | None = None,
    *,
    dialect: str | Dialect = "other",
) -> "TextClause":
    """Return the statement with its parameters bound. Other colons are escaped, or SQLAlchemy would bind them too."""
    from sqlalchemy import bindparam, text

    pieces, names, position = [], set(), 0
    for name, offset in placeholders(statement) if placeholders else parser.placeholders(statement, dialect):
        if name not in values:
            if parser.may_be_slice(statement, offset):
                continue
            raise StepFailed(f"there is no parameter '{name}'. {suggest(name, values, 'parameters')}")
        if isinstance(value := values[name], str) and displayable(value) != value:
            raise StepFailed(f"the value of :{name} is not UTF-8, so no database takes it as text: {value}")
        gap = " " if statement[offset - 1 : offset].isalnum() else ""
        pieces += [statement[position:offset].replace(":", r"\:"), f"{gap}:{name} "]
        names.add(name)
        position = offset + len(name) + 1
    pieces.append(statement[position:].replace(":", r"\:"))
    # PostgreSQL finds no type for a bound value in `:low IS NULL`, so SQLAlchemy quotes the ends of a range instead.
    ends = {"low", "high"} if is_range(values.get("partition")) else set()
    clause = text("".join(pieces))
    return clause.bindparams(*(bindparam(name, values[name], literal_execute=name in ends) for name in names))


def _partition_values(context: StepContext) -> dict[str, Any]:
    """Return what a part binds: :low and :high for a range, and :partition for any part."""
    part = context.partition
    ends = part if is_range(part) else {"low": None, "high": None}
    return {name: value for name, value in {"partition": part, **ends}.items() if name not in context.params}
