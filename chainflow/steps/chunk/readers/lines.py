"""Read a text file in runs of lines, and resume it as long as the lines that were read have not changed."""

import io
import zlib
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, TextIO

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.errors import CannotResume
from chainflow.steps.chunk.files.input import FileReader, InputFile

MAX_LINE = 16 * 2**20
# Reads one line from a file that has no ordinary line breaks.
NextLine = Callable[[TextIO], str]


class LineBuffer:
    """Buffers a file's next lines. `fill` reads ahead, and `consume` moves the position."""

    def __init__(self, file: InputFile, encoding: str, next_line: NextLine | None = None) -> None:
        self.name, self.size = file.name, file.size
        self.buffered: list[str] = []
        self.consumed = 0
        self._encoding = encoding
        self._offset = self._digest = 0
        self._input, self._stamp = file, file.stamp
        # Bytes that do not decode are found by `_check`, which can tell their line.
        codec = "utf-8-sig" if encoding == "utf-8" else encoding
        self._file = io.TextIOWrapper(file.stream, encoding=codec, errors="surrogateescape", newline="")
        read = partial(next_line, self._file) if next_line else partial(self._file.readline, MAX_LINE)
        self._lines = partial(iter, read, "")

    @property
    def bytes_consumed(self) -> int:
        # A text file's position is the offset in its low 64 bits, and the decoder's state above them.
        return self._offset % 2**64

    def fill(self, count: int) -> bool:
        """Read on until `count` lines are buffered. Return False if the file ends first."""
        if count <= len(self.buffered):
            return True
        try:
            # The first line alone, so that a huge file with no line breaks is refused before it is all in memory.
            first = list(islice(self._lines(), 1))
            self._check(first)
            self.buffered += first
            rest = list(islice(self._lines(), count - len(self.buffered)))
        except UnicodeError:
            raise self._encoding_error(self.consumed + len(self.buffered) + 1) from None
        self._check(rest)
        self.buffered += rest
        return len(self.buffered) == count

    def consume(self, count: int) -> list[str]:
        """Return the first `count` buffered lines, move the position past them, and empty the buffer."""
        self._input.check_unchanged()
        if count < len(self.buffered):
            self._file.seek(self._offset)
            self.buffered = list(islice(self._lines(), count))
        lines, self.buffered = self.buffered, []
        # An editor may change every line ending while it saves one mended line.
        self._digest = zlib.crc32("".join(lines).encode().replace(b"\r", b""), self._digest)
        self.consumed += len(lines)
        self._offset = self._file.tell()
        return lines

    def position(self) -> dict[str, Any]:
        return {"lines": self.consumed, "offset": self._offset, "digest": self._digest, "stamp": self._stamp}

    def resume(self, position: dict[str, Any]) -> None:
        """Move to a stored position. A file that was touched since must still begin with the same lines."""
        done = position["lines"]
        if position["stamp"] == self._stamp:
            self.consumed, self._offset, self._digest = done, position["offset"], position["digest"]
            self._file.seek(self._offset)
            self.buffered = []
            return
        while (count := min(done - self.consumed, 10_000)) > 0 and self.fill(count):
            self.consume(count)
        if (self.consumed, self._digest) != (done, position["digest"]):
            raise CannotResume(
                f"{self.name} has changed within its first {done:,} lines, which are already loaded."
                " Put those back as they were, even any that were skipped, and restart; the lines below may change."
            )
        print(f"{self.name} was touched, but its first {done:,} lines are as they were")

    def close(self) -> None:
        self._input.close()

    def _check(self, lines: list[str]) -> None:
        text = "".join(lines)
        if len(text) < MAX_LINE and (text.isascii() or _is_text(text)):
            return
        for number, line in enumerate(lines, self.consumed + len(self.buffered) + 1):
            if not _is_text(line):
                raise self._encoding_error(number)
            if len(line) >= MAX_LINE:
                raise StepFailed(
                    f"{self.name}:{number}: a line must be shorter than {MAX_LINE:,} characters."
                )

    def _encoding_error(self, line: int) -> StepFailed:
        return StepFailed(
            f"{self.name}:{line}: this is not {self._encoding} text. Under 'read', set the file's encoding, such as"
            " cp1252 (CSV from Excel) or utf-16. A workbook must first be saved as text, and the name of a"
            " packed file must end in .gz, .bz2, .xz or .zip."
        )


class LineReader(FileReader):
    """The base of the readers of text files, whose positions are those of a LineBuffer."""

    def open(self, position: Any) -> None:
        self._lines = self._line_buffer(self._open_input())

    def _line_buffer(self, file: InputFile, next_line: NextLine | None = None) -> LineBuffer:
        if self._source.trailer is None:
            return LineBuffer(file, self._source.encoding, next_line)
        from chainflow.steps.chunk.readers.trailer import TrailedLines

        return TrailedLines(file, self._source.encoding, next_line, self._source.trailer)


def without_ending(line: str) -> str:
    return line.rstrip("\r\n\x1a")


def _is_text(decoded: str) -> bool:
    try:
        decoded.encode()
    except UnicodeEncodeError:
        return False
    return True
