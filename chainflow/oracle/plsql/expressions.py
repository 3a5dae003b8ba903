"""Parse PL/SQL expressions, and the lists that FOR loops iterate over."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from chainflow.oracle.plsql.source import ScriptSource, SourceSpan, Text, TextPiece
from chainflow.oracle.plsql.syntax import Expression, Opaque, Operation, PlsqlLiteral, Reference
from chainflow.oracle.plsql.tokens import (
    EOF,
    NUMBER,
    STRING,
    WORD,
    PlsqlToken,
    closing_index,
    split_at,
    string_segments,
)

_MAX_DEPTH = 40
_COMPARISON = 4
_PRECEDENCE = {
    "OR": 1,
    "AND": 2,
    **dict.fromkeys(("=", "<>", "!=", "<", "<=", ">", ">=", "IS"), _COMPARISON),
    **dict.fromkeys(("||", "+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
}
_SIGN = 7
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}
_INTERVAL_UNITS = ("DAY", "HOUR", "MINUTE", "SECOND", "YEAR", "MONTH")
_END = PlsqlToken(EOF, EOF, "", 0)

# Splits a piece of a string at SQL*Plus's substitution variables, and fills them in.
Substitute = Callable[[TextPiece], list[TextPiece]]
Read = Callable[[list[PlsqlToken]], Expression]


def span_of_tokens(source: ScriptSource, first: PlsqlToken, last: PlsqlToken) -> SourceSpan:
    return SourceSpan(source, first.start, last.end - first.start)


def read_expression(
    tokens: list[PlsqlToken], source: ScriptSource, substitute: Substitute | None = None
) -> Expression:
    """Parse at least one token as an expression. What the parser does not support is Opaque, never an error."""
    parser = _ExpressionParser(tokens, source, substitute or (lambda piece: [piece]))
    try:
        return parser.parse()
    except _Unreadable:
        return Opaque(span_of_tokens(source, tokens[0], tokens[-1]))


def dotted_name(tokens: list[PlsqlToken], start: int = 0) -> tuple[tuple[str, ...], int]:
    """Return the parts of the name that begins at that index, and the index after it."""
    parts: list[str] = []
    end = start
    for index in range(start, len(tokens), 2):
        if (part := tokens[index].name) is None or (parts and tokens[index - 1].key != "."):
            break
        parts.append(part)
        end = index + 1
    return tuple(parts), end


class _Unreadable(Exception):
    """Raised for an expression that the parser does not support."""


class _ExpressionParser:
    def __init__(self, tokens: list[PlsqlToken], source: ScriptSource, substitute: Substitute) -> None:
        self._tokens = tokens
        self._source = source
        self._substitute = substitute
        self._index = 0

    def parse(self) -> Expression:
        expression = self._binary(0, depth=0)
        self._expect(EOF)
        return expression

    def _binary(self, floor: int, depth: int) -> Expression:
        """Parse an expression whose operators all bind tighter than `floor`."""
        first = self._peek()
        left = self._operand(depth)
        if self._accept("AT"):
            self._expect("TIME")
            self._expect("ZONE")
            zone = self._operand(depth + 1)
            left = Operation(self._since(first), "AT TIME ZONE", (left, zone))
        while (precedence := _PRECEDENCE.get(operator := self._peek().key, 0)) > floor:
            depth += 1
            operands = [left]
            if self._accept("IS"):
                operator = "IS NOT NULL" if self._accept("NOT") else "IS NULL"
                self._expect("NULL")
            # A run of one operator is one operation, so that a long `||` does not nest.
            while self._accept(operator):
                operands.append(self._binary(precedence, depth))
            if depth > _MAX_DEPTH:
                raise _Unreadable
            left = Operation(self._since(first), operator, tuple(operands))
        return left

    def _operand(self, depth: int) -> Expression:
        first = self._peek()
        if depth > _MAX_DEPTH:
            raise _Unreadable
        if self._accept("("):
            inner = self._binary(0, depth + 1)
            self._expect(")")
            return inner
        if self._accept("NOT") or self._accept("-"):
            operand = self._binary(_SIGN if first.key == "-" else _COMPARISON - 1, depth + 1)
            return Operation(self._since(first), "NEGATIVE" if first.key == "-" else "NOT", (operand,))
        if first.key in _CONSTANTS and self._accept(first.key):
            return PlsqlLiteral(self._since(first), _CONSTANTS[first.key])
        if len(first.text) < 40 and self._accept(NUMBER):
            return PlsqlLiteral(self._since(first), Fraction(Decimal(first.text)))
        if first.kind == STRING:
            return self._string()
        return self._named(depth)

    def _named(self, depth: int) -> Expression:
        first = self._peek()
        parts, self._index = dotted_name(self._tokens, self._index)
        if not parts:
            raise _Unreadable
        if first.key in ("DATE", "TIMESTAMP", "INTERVAL") and self._peek().kind == STRING:
            text = self._string()
            name = f"INTERVAL {self._interval_unit()}" if first.key == "INTERVAL" else "TIMESTAMP"
            return Operation(self._since(first), name, (text,))
        if not self._accept("("):
            return Reference(self._since(first), parts)
        operands = [] if self._peek().key == ")" else [self._binary(0, depth + 1)]
        if parts == ("CAST",) and self._accept("AS"):
            name = f"CAST AS {self._type_name()}"
            return Operation(self._since(first), name, tuple(operands))
        while self._accept(","):
            operands.append(self._binary(0, depth + 1))
        self._expect(")")
        return Operation(self._since(first), ".".join(parts).removeprefix("SYS."), tuple(operands))

    def _type_name(self) -> str:
        """Read the type that ends a CAST, and its closing parenthesis. Sizes are left out."""
        words = []
        while not self._accept(")"):
            if self._accept("("):
                self._expect(NUMBER)
                any(map(self._accept, ("CHAR", "BYTE")))
                self._expect(")")
            elif self._peek().kind == WORD:
                words.append(self._peek().key)
                self._index += 1
            else:
                raise _Unreadable
        return " ".join(words)

    def _interval_unit(self) -> str:
        """Consume a qualifier like `DAY(3) TO SECOND`, and return its leading unit."""
        unit = self._peek()
        if unit.kind != WORD or unit.key not in _INTERVAL_UNITS:
            raise _Unreadable
        while any(map(self._accept, (*_INTERVAL_UNITS, "TO"))):
            if self._accept("("):
                self._expect(NUMBER)
                self._expect(")")
        return unit.key

    def _string(self) -> PlsqlLiteral:
        token = self._peek()
        self._index += 1
        pieces = (
            piece
            for text, offset in string_segments(token)
            for piece in self._substitute(TextPiece(text, SourceSpan(self._source, offset, len(text))))
        )
        text = Text(tuple(pieces))
        return PlsqlLiteral(self._since(token), text if any(piece.text for piece in text.pieces) else None)

    def _peek(self) -> PlsqlToken:
        return self._tokens[self._index] if self._index < len(self._tokens) else _END

    def _accept(self, key: str) -> bool:
        found = self._peek().key == key
        self._index += found
        return found

    def _expect(self, key: str) -> None:
        if not self._accept(key):
            raise _Unreadable

    def _since(self, first: PlsqlToken) -> SourceSpan:
        return span_of_tokens(self._source, first, self._tokens[self._index - 1])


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
