"""Split Oracle's SQL and PL/SQL into tokens."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chainflow.protocols.errors import TextError

# The kinds of token. A symbol is its own kind.
WORD, QUOTED, STRING, NUMBER = "word", "quoted", "string", "number"
# A `/` alone on its line, which sends what came before it; and the end of the text.
SLASH, EOF = "slash", "eof"

_BLANK = r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+"
_BLANKS = re.compile(_BLANK, re.DOTALL)
_TOKEN = re.compile(
    _BLANK
    + r"""(?:
      (?P<string>
          [nN]?[qQ]'(?: \[.*?\] | \{.*?\} | \(.*?\) | <.*?> | (?P<mark>[^\s\[{(<]).*?(?P=mark) )'
        | [nN]?'[^']*+(?:''[^']*+)*+' )
    | (?P<unclosed> [nN]?[qQ]?' | /\* )
    | (?P<word> [^\W\d][\w$\#]*+ )
    | (?P<number> (?:[0-9]++(?:\.(?!\.)[0-9]*+)? | \.[0-9]++) )
    | (?P<quoted> "[^"\n]*+" )
    | (?P<slash> /(?=[^\S\n]*+(?:\n|\Z)) )
    | (?P<symbol> => | := | \|\| | \.\. | << | >> | <> | != | <= | >= | . )
    | (?P<eof> \Z ) )""",
    re.VERBOSE | re.DOTALL,
)


class PlsqlToken(NamedTuple):
    """A token and its offset. The parser compares `key`, which is a word in upper case or else the kind."""

    kind: str
    key: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def name(self) -> str | None:
        """Return the identifier that this token is, as Oracle folds it, or None."""
        return self.key if self.kind == WORD else self.text[1:-1] if self.kind == QUOTED else None


class Scanner:
    """A tokenizer that reads only as far as it is asked to, since a SQL*Plus line need not be made of tokens."""

    def __init__(self, text: str, base: int = 0) -> None:
        """Scan a text that begins at the offset `base` in its script."""
        self.text = text
        self.offset = 0
        self._base = base
        self._ahead: PlsqlToken | None = None

    def peek(self) -> PlsqlToken:
        """Return the next token without consuming it. Raises TextError at an unclosed string or comment."""
        if self._ahead is None:
            self._ahead = self._scan()
        return self._ahead

    def take(self) -> PlsqlToken:
        token = self._ahead or self._scan()
        self._ahead, self.offset = None, token.start + len(token.text) - self._base
        return token

    def accept(self, *keys: str) -> PlsqlToken | None:
        return self.take() if self.peek().key in keys else None

    def move_to(self, offset: int) -> None:
        self._ahead, self.offset = None, offset

    def skip_blanks(self) -> int:
        blanks = _BLANKS.match(self.text, self.offset)
        assert blanks
        self.offset = blanks.end()
        return self.offset

    def begins_line(self, offset: int) -> bool:
        while offset and self.text[offset - 1] != "\n" and self.text[offset - 1].isspace():
            offset -= 1
        return not offset or self.text[offset - 1] == "\n"

    def _scan(self) -> PlsqlToken:
        found = _TOKEN.match(self.text, self.offset)
        assert found
        kind = found.lastgroup or EOF
        text, start = found[kind], found.start(kind)
        if kind == WORD:
            return PlsqlToken(WORD, text.upper(), text, self._base + start)
        if kind == "symbol" or (kind == SLASH and not self.begins_line(start)):
            kind = text
        elif kind == "unclosed":
            advice = "End it with */." if text == "/*" else "Close it, and double any quote inside it."
            what = "comment" if text == "/*" else "string"
            raise TextError(f"this {what} is never closed. {advice}", self._base + start, len(text))
        return PlsqlToken(kind, kind, text, self._base + start)


def tokenize(text: str) -> Iterator[PlsqlToken]:
    """Yield all tokens of the text. Raises TextError."""
    scanner = Scanner(text)
    while (token := scanner.take()).kind != EOF:
        yield token


def string_segments(string: PlsqlToken) -> Iterator[tuple[str, int]]:
    """Yield a string's value in segments that stand unchanged in the script, each with its offset."""
    opening = string.text.index("'") + 1
    if "q" in string.text[:opening].lower():
        yield string.text[opening + 1 : -2], string.start + opening + 1
        return
    offset = string.start + opening
    *earlier, last = string.text[opening:-1].split("''")
    for stretch in earlier:
        yield stretch + "'", offset
        offset += len(stretch) + 2
    yield last, offset


def split_at(key: str, tokens: list[PlsqlToken]) -> list[list[PlsqlToken]]:
    """Split the tokens at each one that has this key and is outside all parentheses."""
    runs: list[list[PlsqlToken]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.key == "(") - (token.key == ")")
        if token.key == key and not depth:
            runs.append([])
        else:
            runs[-1].append(token)
    return runs


def closing_index(tokens: list[PlsqlToken], opening: int) -> int:
    """Return the index of the `)` that closes the token at `opening`, or the length of the list if there is none."""
    depth = 0
    for index in range(opening, len(tokens)):
        depth += (tokens[index].key == "(") - (tokens[index].key == ")")
        if depth <= 0:
            return index
    return len(tokens)
