"""Parse what a FOR loop iterates over, where that is a list whose values are all in the script."""

from collections.abc import Callable

from chainflow.oracle.plsql.source import SourceSpan, Text
from chainflow.oracle.plsql.syntax import Expression, Operation, PlsqlLiteral
from chainflow.oracle.plsql.tokens import PlsqlToken, closing_index, split_at

Read = Callable[[list[PlsqlToken]], Expression]


def read_loop_source(tokens: list[PlsqlToken], span: SourceSpan, read: Read) -> Expression | None:
    """Return an expression for the collection of the loop variable's values. The tokens are those after IN."""
    keys = [token.key for token in tokens]
    if keys[:2] == ["VALUES", "OF"] and tokens[2:]:
        return read(tokens[2:])
    if keys[:2] == ["(", "SELECT"] and closing_index(tokens, 0) == len(tokens) - 1:
        return _table_query(tokens[1:-1], span, read) or _dual_query(tokens[1:-1], span, read)
    items = split_at(",", tokens)
    if items[1:] and all(items) and ".." not in keys:
        return Operation(span, "NEW COLLECTION", tuple(map(read, items)))
    return None


def _table_query(tokens: list[PlsqlToken], span: SourceSpan, read: Read) -> Expression | None:
    """Read `SELECT column_value FROM TABLE(list)`."""
    selected, *sources = split_at("FROM", tokens[1:])
    if len(sources) != 1 or not selected or [token.key for token in sources[0][:2]] != ["TABLE", "("]:
        return None
    source, end = sources[0], closing_index(sources[0], 1)
    column, alias = _without_alias(selected)
    # Only an alias may follow the table, and only an alias may come before the column.
    is_plain = len(column) == 1 or (len(column) == 3 and column[1].key == ".")
    if not is_plain or column[-1].key not in ("COLUMN_VALUE", "*") or end < 3 or source[end + 2 :]:
        return None
    return Operation(span, "ROWS OF", (_name(alias or "COLUMN_VALUE", span), read(source[2:end])))


def _dual_query(tokens: list[PlsqlToken], span: SourceSpan, read: Read) -> Expression | None:
    """Read `SELECT 'a' name FROM dual UNION ALL SELECT 'b' FROM dual`."""
    names: list[str] = []
    rows = []
    for number, select in enumerate(split_at("UNION", tokens)):
        opening = ["ALL", "SELECT"] if number else ["SELECT"]
        if [token.key for token in (*select[: len(opening)], *select[-2:])] != [*opening, "FROM", "DUAL"]:
            return None
        columns = [_without_alias(column) for column in split_at(",", select[len(opening) : -2])]
        names = names or [alias or str(index) for index, (_, alias) in enumerate(columns)]
        if len(columns) != len(names) or not all(column for column, _ in columns):
            return None
        pairs = ((_name(name, span), read(column)) for name, (column, _) in zip(names, columns, strict=True))
        rows.append(Operation(span, "NEW ROW", tuple(each for pair in pairs for each in pair)))
    return Operation(span, "NEW COLLECTION", tuple(rows))


def _without_alias(column: list[PlsqlToken]) -> tuple[list[PlsqlToken], str | None]:
    if len(column) < 2 or not column[-1].name or column[-2].key in (".", "||", "+", "-", "*", "/"):
        return column, None
    return column[: -2 if column[-2].key == "AS" else -1], column[-1].name


def _name(name: str, span: SourceSpan) -> PlsqlLiteral:
    return PlsqlLiteral(span, Text.at(name, span))
