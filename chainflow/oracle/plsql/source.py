"""Define positions in a script, and text values that remember where each of their pieces was written."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from chainflow.protocols.errors import InvalidDefinition, Position, Problem


class ScriptSource:
    """The text of one file, with its line ends normalized."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.file = file

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]


class SourceSpan(NamedTuple):
    """A range of characters in a script."""

    source: ScriptSource
    offset: int = 0
    width: int = 1

    @property
    def position(self) -> Position:
        line = bisect_right(self.source.line_starts, self.offset)
        column = self.offset - self.source.line_starts[line - 1] + 1
        return Position(self.source.file, line, column, self.source.lines[line - 1], self.width)

    @property
    def text(self) -> str:
        return self.source.text[self.offset : self.offset + self.width]

    @property
    def snippet(self) -> str:
        """Return the spanned text, shortened for a message."""
        words = " ".join(self._replace(width=min(self.width, 200)).text.split())
        return words if len(words) <= 50 else words[:47] + "..."

    def problem(self, message: str) -> Problem:
        return Problem(self.position, message)

    def error(self, message: str) -> InvalidDefinition:
        return InvalidDefinition([self.problem(message)])


@dataclass(frozen=True, eq=False)
class Unknown:
    """A value or a condition that is known only when the script runs."""

    span: SourceSpan
    reason: str


class TextPiece(NamedTuple):
    """A part of a text that was written in one place. If it is unknown, `text` is only a placeholder."""

    text: str
    span: SourceSpan
    unknown: Unknown | None = None


@dataclass(frozen=True)
class Text:
    """A string value, kept as the pieces that it was concatenated from."""

    pieces: tuple[TextPiece, ...]
    # Where it was last named, if it came out of a variable.
    used_at: SourceSpan | None = None

    @classmethod
    def at(cls, text: str, span: SourceSpan) -> "Text":
        return cls((TextPiece(text, span),))

    @classmethod
    def unknown_at(cls, span: SourceSpan) -> "Text":
        reason = f"the value of {span.snippet} is known only when the script runs"
        return cls.placeholder(Unknown(span, reason))

    @classmethod
    def placeholder(cls, unknown: Unknown) -> "Text":
        return cls((TextPiece(f"<{unknown.span.snippet}>", unknown.span, unknown),))

    @classmethod
    def joined(cls, texts: Sequence["Text"]) -> "Text":
        return cls(tuple(piece for text in texts for piece in text.pieces), texts[0].used_at)

    @cached_property
    def value(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @cached_property
    def unknown(self) -> Unknown | None:
        return next((piece.unknown for piece in self.pieces if piece.unknown), None)

    @property
    def span(self) -> SourceSpan:
        return self.used_at or self.span_of(0, len(self.value))

    def span_of(self, offset: int, width: int = 1) -> SourceSpan:
        """Return where the characters at that offset into the value were written."""
        index = bisect_right(self._starts, offset, hi=len(self.pieces)) - 1
        piece, offset = self.pieces[index], offset - self._starts[index]
        if len(piece.text) != piece.span.width:
            return piece.span  # It was computed, so its characters have no places of their own.
        offset = min(offset, len(piece.text))
        width = max(1, min(width, len(piece.text) - offset))
        return SourceSpan(piece.span.source, piece.span.offset + offset, width)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(piece.text) for piece in self.pieces)]
