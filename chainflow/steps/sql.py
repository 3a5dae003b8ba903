"""`sql` steps: statements in one transaction, with the run's parameters bound."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from chainflow.definitions import sql
from chainflow.definitions.sql_tokens import Dialect
from chainflow.protocols.errors import StepFailed, TextError, counted, suggest
from chainflow.steps.context import StepContext

if TYPE_CHECKING:
    from sqlalchemy import TextClause

# Gives the name and the offset of each parameter in a statement.
_Finder = Callable[[str], Iterable[tuple[str, int]]]


@dataclass(frozen=True)
class Statements:
    connection: str
    script: str

    def perform(self, context: StepContext) -> Any:
        """The output is the first row of the last query."""
        from sqlalchemy.exc import DBAPIError

        values = {**context.params, "planned": context.planned, **_of_part(context)}
        engine = context.connection(self.connection).execution_options(writes=True)
        is_oracle = engine.dialect.name == "oracle"
        output, doing = None, f"connecting to '{self.connection}'"
        try:
            with engine.begin() as connection:
                for number, (statement, clause) in enumerate(self._prepared(values, engine.dialect.name), 1):
                    doing = f"statement {number}"
                    print(statement)
                    with connection.execute(clause) as result:
                        if result.returns_rows:
                            output = dict(result.mappings().first() or {})
                        elif result.rowcount >= 0 and not (is_oracle and statement.endswith(";")):
                            print(f"-- {counted(result.rowcount, 'row')}")
                doing = "the commit"
        except DBAPIError as error:
            code = _ora_number(error.orig) if is_oracle else 1
            raise StepFailed(f"{doing} failed: {str(error.orig).strip()}", code) from None
        return output

    def _prepared(self, values: Mapping[str, Any], dialect: str) -> list[tuple[str, "TextClause"]]:
        if dialect != "oracle":
            return [
                (each, bound(each, values, dialect=dialect)) for each in sql.statements(self.script, dialect)
            ]
        from chainflow.oracle.plsql import statements as oracle

        try:
            found = oracle.statements(self.script)
        except TextError as error:
            line = self.script.count("\n", 0, error.offset) + 1
            raise StepFailed(f"on line {line} of the SQL, {error}") from None
        return [(each, bound(each, values, oracle.placeholders)) for each in found]


def _ora_number(error: BaseException | None) -> int:
    """python-oracledb keeps n of ORA-n in `args[0].code`, which is 0 for an error of its own."""
    return abs(getattr(error.args[0], "code", 0) if error and error.args else 0) or 1


def bound(
    statement: str,
    values: Mapping[str, Any],
    placeholders: _Finder | None = None,
    *,
    dialect: str | Dialect = "other",
) -> "TextClause":
    """SQLAlchemy takes any `:word` for a parameter, even inside a string, so the other colons are escaped."""
    from sqlalchemy import bindparam, text

    pieces, names, position = [], set(), 0
    for name, offset in placeholders(statement) if placeholders else sql.placeholders(statement, dialect):
        if name not in values:
            if sql.may_be_slice(statement, offset):
                continue
            raise StepFailed(f"there is no parameter '{name}'. {suggest(name, values, 'parameters')}")
        gap = " " if statement[offset - 1 : offset].isalnum() else ""
        pieces += [statement[position:offset].replace(":", r"\:"), f"{gap}:{name} "]
        names.add(name)
        position = offset + len(name) + 1
    pieces.append(statement[position:].replace(":", r"\:"))
    # PostgreSQL finds no type for a bound value in `:low IS NULL`, so SQLAlchemy quotes the ends of a range instead.
    ends = {"low", "high"} if is_range(values.get("partition")) else set()
    clause = text("".join(pieces))
    return clause.bindparams(*(bindparam(name, values[name], literal_execute=name in ends) for name in names))


def is_range(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == {"low", "high"}


def _of_part(context: StepContext) -> dict[str, Any]:
    """A range is bound as :low and :high, and any other part as :partition."""
    part = context.partition
    ends = part if is_range(part) else {"low": None, "high": None}
    return {name: value for name, value in {"partition": part, **ends}.items() if name not in context.params}
