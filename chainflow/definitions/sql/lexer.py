"""Cut SQL into tokens by the rules of its dialect, which decide where strings and comments end."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

# The kinds of token. QUOTED is a string or a quoted name, and UNCLOSED is one that the script never ends.
WORD, QUOTED, SYMBOL, COMMENT, UNCLOSED = "word", "quoted", "symbol", "comment", "unclosed"
# The `/*!` and `*/` around code that only MySQL and MariaDB run.
CODE_MARK = "code_mark"


class Dialect(NamedTuple):
    """A dialect holds the rules by which a server reads SQL text."""

    # "postgresql", "mysql", "sqlite", "oracle", or "other".
    name: str
    # The quotes within which a backslash escapes the next character. A session's settings can change them.
    backslash_quotes: str = ""


POSTGRESQL, SQLITE, ORACLE, OTHER = map(Dialect, ("postgresql", "sqlite", "oracle", "other"))
MYSQL = Dialect("mysql", "'\"")
_BY_NAME = {"postgresql": POSTGRESQL, "sqlite": SQLITE, "oracle": ORACLE, "mysql": MYSQL, "mariadb": MYSQL}

_ESCAPE_STRING = r"[eE]'(?:[^'\\]|\\.|'')*+'"
_DOLLAR_STRING = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)"
_DOLLAR_OPENING = r"\$(?:[^\W\d]\w*)?\$"
_Q_STRING = r"[nN]?[qQ]'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|(?P<mark>[^\s\[{(<]).*?(?P=mark))'"
_BACKTICKS = r"`[^`]*+`"
# A server may skip a comment that asks for a recent version, and a value bound in it could then end the comment.
_VERSIONED_CODE = r"/\*M?!(?:\d{6}|50[7-9]\d\d|5[1-9]\d{3}|[6-9]\d{4}).*?\*/"
_OTHER_QUOTES = {
    "postgresql": [_ESCAPE_STRING, _DOLLAR_STRING],
    "mysql": [_BACKTICKS, _VERSIONED_CODE],
    "sqlite": [_BACKTICKS, r"(?<!(?i:array))\[[^\]]*+\]"],
    "oracle": [_Q_STRING],
    "other": [_ESCAPE_STRING, _DOLLAR_STRING, _Q_STRING, _BACKTICKS, r"(?<![\w\])])\[[^\]\[]++\]"],
}
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class SqlToken(NamedTuple):
    """A token is a word, a symbol, a quoted text or a comment, with its place in the script."""

    kind: str
    # A word in upper case, a symbol as it is, or else empty.
    key: str
    start: int
    end: int


def dialect_named(dialect: "str | Dialect") -> Dialect:
    """Return the dialect that SQLAlchemy knows by this name."""
    return dialect if isinstance(dialect, Dialect) else _BY_NAME.get(dialect, OTHER)


def tokenize(script: str, dialect: Dialect, offset: int = 0) -> Iterator[SqlToken]:
    pattern, in_code_comment = _pattern(dialect), False
    while found := pattern.search(script, offset):
        kind, (start, offset) = str(found.lastgroup), found.span()
        if kind == "block_comment":
            kind, offset = _block_comment(script, start, dialect)
        elif kind == UNCLOSED:
            offset = len(script)
        elif kind == CODE_MARK:
            in_code_comment = True
        elif in_code_comment and script.startswith("*/", start):
            kind, offset, in_code_comment = CODE_MARK, start + 2, False
        yield SqlToken(kind, found[0].upper() if kind in (WORD, SYMBOL) else "", start, offset)


@cache
def _pattern(dialect: Dialect) -> re.Pattern[str]:
    is_mysql = dialect.name == "mysql"
    strings = [
        rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}"
        if quote in dialect.backslash_quotes
        else f"{quote}[^{quote}]*+{quote}"
        for quote in "'\""
    ]
    kinds = {
        COMMENT: r"(?:#|--(?=\s|\Z))[^\n]*+" if is_mysql else r"--[^\n]*+",
        QUOTED: "|".join([*_OTHER_QUOTES[dialect.name], *strings]),
        CODE_MARK: r"/\*M?!\d*" if is_mysql else "(?!)",
        "block_comment": r"/\*",
        UNCLOSED: "['\"]" + (f"|{_DOLLAR_OPENING}" if dialect.name == "postgresql" else ""),
        WORD: r"\w[\w$]*+",
        SYMBOL: r"::|:=|\S",
    }
    return re.compile("|".join(f"(?P<{kind}>{text})" for kind, text in kinds.items()), re.DOTALL)


def _block_comment(script: str, start: int, dialect: Dialect) -> tuple[str, int]:
    """Return the kind and the end of the comment that opens at `start`."""
    if dialect.name in ("postgresql", "other"):
        depth = 0
        for edge in _COMMENT_EDGE.finditer(script, start):
            depth += 1 if edge[0] == "/*" else -1
            if not depth:
                return COMMENT, edge.end()
    if dialect.name != "postgresql" and (end := script.find("*/", start + 2)) >= 0:
        return COMMENT, end + 2
    # SQLite lets the end of the text close a comment.
    return COMMENT if dialect.name == "sqlite" else UNCLOSED, len(script)
