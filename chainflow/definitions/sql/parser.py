"""Find the statements and the `:name` parameters in a user's SQL, passing over strings and comments.

A `dialect` is SQLAlchemy's name for one, or a Dialect. It is None where the connection is not known, as in `validate`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chainflow.definitions.sql import lexer
from chainflow.definitions.sql.blocks import MysqlBlockTracker, PostgresBlockTracker, SqliteBlockTracker
from chainflow.definitions.sql.lexer import (
    COMMENT,
    QUOTED,
    UNCLOSED,
    WORD,
    Dialect,
    SqlToken,
    dialect_named,
    tokenize,
)

DIALECTS = (
    lexer.OTHER,
    lexer.POSTGRESQL,
    lexer.POSTGRESQL._replace(backslash_quotes="'"),
    lexer.SQLITE,
    lexer.MYSQL,
    lexer.MYSQL._replace(backslash_quotes=""),
    lexer.ORACLE,
)
_BLOCK_TRACKERS = {
    "postgresql": PostgresBlockTracker,
    "sqlite": SqliteBlockTracker,
    "mysql": MysqlBlockTracker,
}
# What is followed by a dot and a name is a row in an Oracle trigger, like `:new.amount`.
_NAME = re.compile(r':([^\W\d]\w*+)(?!\.(?:[^\W\d]|"))')
_COMMENT_ON_SAME_LINE = re.compile(r"[ \t]*--(?=\s)[^\n]*")
_CHANGES_QUOTING = re.compile("sql_mode|standard_conforming_strings", re.IGNORECASE)
_DELIMITER_COMMAND = re.compile(r"delimiter[ \t]+(\S+)", re.IGNORECASE)
# Within these, a colon after a value separates it from the next: `a[1 :n]`, `JSON_OBJECT('a':ename)`.
_HAS_SEPARATORS = frozenset({"[", "{", "JSON_OBJECT", "JSON_OBJECTAGG"})
_BEFORE_A_VALUE = frozenset(
    {"KEY", "VALUE", "IS", "CASE", "WHEN", "THEN", "ELSE", "AND", "OR", "NOT", "BETWEEN", "LIKE", "ILIKE"}
    | {"ESCAPE", "ZONE", "FROM", "TO", "INTERVAL", "DIV", "MOD", "XOR", "REGEXP", "RLIKE", "BINARY"}
)


class Placeholder(NamedTuple):
    """A placeholder is a `:name` parameter, at the offset of its colon."""

    name: str
    offset: int


class Statement(NamedTuple):
    """This is one statement of a script."""

    # As it was written, with the comments that belong to it.
    text: str
    # What to send to the database.
    code: str


class Splitter:
    """A splitter gives one statement at a time, since a statement can change how the server reads the next."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._offset = 0
        self._delimiter = ";"

    def take(self, dialect: Dialect) -> Statement | None:
        """Return the next statement, or None at the end. The dialect must be one that `can_split` accepts."""
        script, start = self._script, self._offset
        blocks, depth, has_code = _BLOCK_TRACKERS[dialect.name](), 0, False
        tokens = tokenize(script, dialect, start)
        while token := next(tokens, None):
            if token.kind == COMMENT:
                continue
            command = (
                dialect.name == "mysql" and not has_code and _DELIMITER_COMMAND.match(script, token.start)
            )
            if command:
                self._delimiter, start = command[1], command.end()
                tokens = tokenize(script, dialect, start)
                continue
            if self._delimiter != ";":
                end = self._delimiter_in(token)
            else:
                end = token.start if token.key == ";" and depth <= 0 and not blocks.is_open else -1
            if end < 0:
                has_code = True
                depth += (token.key == "(") - (token.key == ")")
                if depth <= 0 and token.kind != lexer.CODE_MARK:
                    blocks.feed(token.key)
            elif has_code or end > token.start:
                after = end + len(self._delimiter)
                comment = _COMMENT_ON_SAME_LINE.match(script, after)
                self._offset = comment.end() if comment else after
                return Statement(script[start : self._offset].strip(), script[start:end].strip())
            else:
                start = end + len(self._delimiter)
                tokens = tokenize(script, dialect, start)
        self._offset = len(script)
        return Statement(script[start:].strip(), script[start:].strip()) if has_code else None

    def _delimiter_in(self, token: SqlToken) -> int:
        """Return the delimiter's offset, or -1. One like `$$` may be part of a word, as in `END$$`."""
        if not token.key:
            return -1
        return self._script.find(self._delimiter, token.start, token.end + len(self._delimiter) - 1)


def can_split(dialect: Dialect) -> bool:
    """Return whether a Splitter knows the dialect."""
    return dialect.name in _BLOCK_TRACKERS


def possible_dialects(script: str) -> list[Dialect]:
    """Return the dialects in which every string and comment of the script is closed, or else all of them."""
    if _CHANGES_QUOTING.search(script):
        return list(DIALECTS)
    closed = [each for each in DIALECTS if all(token.kind != UNCLOSED for token in tokenize(script, each))]
    return closed or list(DIALECTS)


def statements(script: str, dialect: str | Dialect | None = None) -> list[str]:
    """Split a script into statements. With no dialect, it is one statement if any dialect reads it so."""
    if dialect is None:
        possible = possible_dialects(script)
        per_dialect = (statements(script, each) for each in sorted(possible, key=can_split, reverse=True))
        return next((found for found in per_dialect if len(found) == 1), None) or statements(
            script, possible[0]
        )
    known = dialect_named(dialect)
    if not can_split(known):
        return _split_by_sqlparse(script, known)
    splitter = Splitter(script)
    return [statement.text for statement in iter(lambda: splitter.take(known), None)]


def placeholders(script: str, dialect: str | Dialect | None = None) -> Iterator[Placeholder]:
    """Find a script's parameters. With no dialect, only those count that every possible dialect finds."""
    if not _NAME.search(script):
        return iter(())
    if dialect is not None:
        return _placeholders(script, dialect_named(dialect))
    dialects = [lexer.ORACLE] if _has_q_string(script) else possible_dialects(script)
    per_dialect = (set(_placeholders(script, each)) for each in dialects)
    certain = (each for each in set.intersection(*per_dialect) if not may_be_slice(script, each.offset))
    return iter(sorted(certain, key=lambda each: each.offset))


def may_be_slice(script: str, offset: int) -> bool:
    """Return whether this colon may open a PostgreSQL slice like `a[:n]`, rather than a parameter."""
    before = script[max(0, offset - 80) : offset].rstrip()
    return before.endswith("[") and not re.search(r"(?i)(?:\barray|[\[,])\s*\[$", before)


def keys(statement: str, dialect: Dialect) -> list[str]:
    """Return the statement's words, in upper case, and its symbols."""
    return [token.key for token in tokenize(statement, dialect) if token.key]


def without_comments(statement: str, dialect: Dialect) -> str:
    pieces, position = [], 0
    for token in tokenize(statement, dialect):
        if token.kind in (COMMENT, lexer.CODE_MARK):
            pieces.append(statement[position : token.start])
            position = token.end
    return " ".join([*pieces, statement[position:]])


def without_semicolon(query: str, dialect: str | Dialect | None = None) -> str:
    """Return the query up to its last token that is neither a semicolon nor a comment."""
    tokens = tokenize(query, dialect_named(dialect or possible_dialects(query)[0]))
    return query[: max((each.end for each in tokens if each.kind != COMMENT and each.key != ";"), default=0)]


def _has_q_string(script: str) -> bool:
    """Return whether the script has a string like q'[it's]', which only Oracle knows."""
    per_dialect = (tokenize(script, each) for each in possible_dialects(script))
    return "q'" in script.lower() and all(
        any(
            (token.kind == QUOTED and script[token.start] in "nNqQ")
            or (token.key in ("Q", "NQ") and script.startswith("'", token.end))
            for token in tokens
        )
        for tokens in per_dialect
    )


def _placeholders(script: str, dialect: Dialect) -> Iterator[Placeholder]:
    previous = SqlToken(lexer.SYMBOL, "", 0, 0)
    # For each open bracket the bracket itself or, for a parenthesis, the word before it.
    enclosing: list[str] = []
    for token in tokenize(script, dialect):
        if token.key in ("(", "[", "{"):
            enclosing.append(previous.key if token.key == "(" else token.key)
        elif token.key in (")", "]", "}"):
            del enclosing[-1:]
        elif token.key == ":" and (name := _NAME.match(script, token.start)):
            is_word = previous.kind == WORD
            after_value = previous.kind == QUOTED or previous.key in (")", "]")
            after_value |= is_word and previous.key not in _BEFORE_A_VALUE
            separates = after_value and not _HAS_SEPARATORS.isdisjoint(enclosing[-1:])
            ends_label = is_word and previous.end == token.start and dialect.name != "oracle"
            if not separates and not ends_label:
                yield Placeholder(name[1], token.start)
        if token.kind != COMMENT:
            previous = token


def _split_by_sqlparse(script: str, dialect: Dialect) -> list[str]:
    """Split with sqlparse, which knows many dialects' blocks. Strings, comments and GO are hidden from it."""
    from sqlparse.engine import FilterStack

    masked = [" "] * len(script)
    for kind, key, start, end in tokenize(script, dialect):
        if kind != COMMENT:
            masked[start:end] = script[start:end] if key not in ("", "GO", "#") else "_" * (end - start)
    found, offset, start = [], 0, 0
    for statement in map(str, FilterStack().run("".join(masked))):
        end, offset = offset + len(statement.rstrip()), offset + len(statement)
        if comment := _COMMENT_ON_SAME_LINE.match(script, end):
            end = comment.end()
        if statement.strip("; "):
            found.append(script[start:end].strip())
        start = end
    return found
