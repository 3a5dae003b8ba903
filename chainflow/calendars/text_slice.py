"""Cut a schedule's text into slices that errors can point at."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from chainflow.protocols.errors import TextError

_MAX_QUOTE = 40


@dataclass(frozen=True, slots=True)
class TextSlice:
    """A part of a schedule's text, with its offset in the whole."""

    text: str
    offset: int = 0

    @property
    def keyword(self) -> str:
        return self.text.upper()

    @property
    def quoted(self) -> str:
        """Return the text as a message shows it: quoted, short and on one line."""
        if not self.text:
            return "nothing"
        return repr(self.text if len(self.text) <= _MAX_QUOTE else self.text[:_MAX_QUOTE] + "...")

    def cut(self, start: int, end: int | None = None) -> "TextSlice":
        return TextSlice(self.text[start:end], self.offset + start).strip()

    def strip(self) -> "TextSlice":
        indent = len(self.text) - len(self.text.lstrip())
        return TextSlice(self.text.strip(), self.offset + indent)

    def split(self, separator: str) -> list["TextSlice"]:
        pieces, offset = [], self.offset
        for text in self.text.split(separator):
            pieces.append(TextSlice(text, offset).strip())
            offset += len(text) + len(separator)
        return pieces

    def find_all(self, pattern: str) -> list["TextSlice"]:
        return [self.cut(*found.span()) for found in re.finditer(pattern, self.text)]

    def error(self, message: str) -> TextError:
        return TextError(message, self.offset, max(1, len(self.text)))

    def unexpected(self, wanted: str, words: Iterable[str] = ()) -> TextError:
        """Return an error that says what was wanted, what was found, and which of `words` is nearest."""
        import difflib

        known = {word.upper(): word for word in words}
        nearest = difflib.get_close_matches(self.keyword[:_MAX_QUOTE], known, n=1, cutoff=0.5)
        hint = f"; the nearest valid word is '{known[nearest[0]]}'" if nearest else ""
        return self.error(f"expected {wanted}, but found {self.quoted}{hint}.")


def one_of(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}"
