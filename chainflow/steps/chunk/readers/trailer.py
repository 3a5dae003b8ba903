"""Read the lines above a file's trailer, and fail if the file ends without one."""

import re
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.files.input import InputFile
from chainflow.steps.chunk.readers.lines import LineBuffer, NextLine, without_ending
from chainflow.steps.chunk.values.spreadsheets import NOTE_COLUMNS

# What may follow a trailer: blank lines, a spreadsheet's empty rows, DOS's ^Z, and the padding of a block.
_FILLER = " \t\r\n,;|\x1a\0"
_LINES_AT_ONCE = 1000


class TrailedLines(LineBuffer):
    """Ends at the line that fits the pattern. No other line may fit it, or a cut-off file could pass for whole."""

    def __init__(self, file: InputFile, encoding: str, next_line: NextLine | None, pattern: str) -> None:
        super().__init__(file, encoding, next_line)
        self._pattern: re.Pattern[str] | None = re.compile(pattern)
        # The trailer's text, once the file has been read past it.
        self._trailer: str | None = None

    def fill(self, count: int) -> bool:
        start = len(self.buffered)
        if self._trailer is not None or count <= start:
            return count <= start
        is_full = super().fill(count)
        lines = self.buffered
        if lines and not self.consumed and lines[0].lstrip('"').startswith(NOTE_COLUMNS[0]):
            self._pattern = None  # An export of rejects has no trailer.
        if self._pattern is None:
            return is_full
        for index, found in enumerate(map(self._match, lines[start:]), start):
            if found:
                self._check_nothing_follows(index)
                self._trailer = found.string
                return False
        # A line without an end is the last. It must not be committed, since the whole file will have more of it.
        if not is_full or not lines[-1].endswith(("\n", "\r")):
            raise self._missing_trailer()
        return True

    def consume(self, count: int) -> list[str]:
        if count < len(self.buffered):
            self._trailer = None  # The position goes back to above it.
        return super().consume(count)

    def position(self) -> dict[str, Any]:
        return super().position() | ({} if self._trailer is None else {"trailer": self._trailer})

    def resume(self, position: dict[str, Any]) -> None:
        trailer = position.get("trailer")
        if trailer is not None and not (self._pattern and self._pattern.match(trailer)):
            # The offset lies below a line that is no longer the trailer.
            position = position | {"stamp": None}
        super().resume(position)
        if position["stamp"] == super().position()["stamp"]:
            self._trailer = trailer

    def _match(self, line: str) -> re.Match[str] | None:
        assert self._pattern
        found = self._pattern.match(text := without_ending(line))
        # A spreadsheet may have quoted every value.
        return found if found or not text.startswith('"') else self._pattern.match(text.replace('"', ""))

    def _check_nothing_follows(self, index: int) -> None:
        """Read the file to its end, and leave the lines above the trailer in the buffer."""
        trailer, has_more = self.buffered[index], True
        while has_more:
            has_more = super().fill(len(self.buffered) + _LINES_AT_ONCE)
            if any(line.strip(_FILLER) for line in self.buffered[index + 1 :]):
                raise StepFailed(
                    f"{self.name}:{self.consumed + index + 1}: this fits 'trailer', but more lines follow it:"
                    f" {without_ending(trailer)[:80]!r}. If it is a row, make the pattern under 'read' more exact."
                    " If files were joined, load them one by one."
                )
            del self.buffered[index + 1 :]
        del self.buffered[index]

    def _missing_trailer(self) -> StepFailed:
        last = next((without_ending(line) for line in reversed(self.buffered) if line.strip(_FILLER)), None)
        count = self.consumed + len(self.buffered)
        ending = (f"ends on line {count:,}" if count else "is empty") + (
            f", with {last[:80]!r}" if last else ""
        )
        return StepFailed(
            f"{self.name} has no trailer: it {ending}."
            " If it was cut off, have it sent again and restart. If not, correct or remove 'trailer' under 'read'."
        )
