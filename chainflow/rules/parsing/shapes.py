"""Parse each shape of rule only once. The rules of a large chain mostly differ in names and numbers alone.

The shape of `load FAILED -> END 7` is `x FAILED -> END 0`. Parsing it gives the calls that build such a rule.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any

from lark import Token, UnexpectedInput

# A longer rule is a list of many steps, and is unlikely to have a twin.
_MAX_LENGTH = 500

# This builds a part of a rule from a builder, the rule's text, and the offsets at which the text's pieces start.
_Build = Callable[[Any, str, list[int]], Any]


class ShapeCache:
    """This stands in front of `parse`, which takes a text and an object with a method for each grammar rule."""

    def __init__(self, parse: Callable[[str, Any], Any], keywords: Iterable[str]) -> None:
        self._parse = parse
        name = rf"(?!(?i:{'|'.join(keywords)})\b)[^\W\d](?:[\w$]|-(?=\w))*+"
        self._split = re.compile(rf"(?<![\w$-])({name}|[0-9]++(?![\w$-]))").split
        self._build_for = lru_cache(maxsize=256)(self._record)

    def parse(self, text: str, builder: Any) -> Any:
        """Do what `parse` does."""
        if len(text) <= _MAX_LENGTH:
            pieces = self._split(text)
            starts = list(accumulate(map(len, pieces), initial=0))
            pieces[1::2] = ["0" if word.isdigit() else "x" for word in pieces[1::2]]
            if build := self._build_for(*pieces):
                return build(builder, text, starts)
        return self._parse(text, builder)

    def _record(self, *pieces: str) -> _Build | None:
        try:
            build: _Build = self._parse("".join(pieces), _Recorder(pieces))
        except UnexpectedInput:
            return None
        return build


class _Recorder:
    """This stands in for a builder. Each of its methods returns a function that calls the builder's."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._starts = list(accumulate(map(len, pieces), initial=0))

    def __getattr__(self, method: str) -> Callable[..., _Build]:
        def record(*children: Token | _Build | None) -> _Build:
            parts = [self._token(child) if isinstance(child, Token) else child for child in children]
            return lambda builder, text, starts: getattr(builder, method)(
                *[part and part(builder, text, starts) for part in parts]
            )

        return record

    def _token(self, token: Token) -> _Build:
        kind, (first, skipped), (last, taken) = (
            token.type,
            *map(self._place, (token.start_pos, token.end_pos)),
        )

        def build(_: Any, text: str, starts: list[int]) -> Token:
            start, end = starts[first] + skipped, starts[last] + taken
            return Token(kind, text[start:end], start, None, None, None, None, end)

        return build

    def _place(self, offset: int | None) -> tuple[int, int]:
        """Return the piece that an offset into the shape lies in, and how far into it."""
        assert offset is not None
        piece = bisect_right(self._starts, offset) - 1
        return piece, offset - self._starts[piece]
