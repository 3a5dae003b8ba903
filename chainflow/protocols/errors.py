"""Define the errors that a person can act on. The command line prints these; any other exception is a bug."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_EXCERPT_WIDTH = 120


class ChainflowError(Exception):
    """Something went wrong, and the message says what to do about it."""


class BadInput(ChainflowError):
    """A file, an argument or a parameter is not what was wanted."""


class Refused(ChainflowError):
    """The request is well formed, but the state of things forbids it."""


class Forbidden(Refused):
    """Whoever asks may not do this, although somebody else might."""


class StoreError(ChainflowError):
    """The store cannot be read or written."""


class StepFailed(Exception):
    """Raise this in a Python step to fail it with an error code that rules can test, and no traceback."""

    def __init__(self, message: str, code: int = 1) -> None:
        if not isinstance(code, int) or not 0 < code < 2**31:
            raise ValueError(f"an error code is a whole number from 1 to {2**31 - 1}, not {code!r}")
        super().__init__(message)
        self.code = code


class TextError(ValueError):
    """A mistake in one of the small languages, at an offset into the text that was being read."""

    def __init__(self, message: str, offset: int = 0, width: int = 1) -> None:
        super().__init__(message)
        self.offset = offset
        self.width = width


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a file. Lines and columns count from 1; line 0 means the file as a whole."""

    file: str
    line: int = 0
    column: int = 1
    source_line: str = ""
    width: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file

    def excerpt(self) -> list[str]:
        """Return the source line, and a line with carets under the place."""
        if not self.source_line.strip():
            return []
        first = 0 if self.column <= _EXCERPT_WIDTH else self.column - _EXCERPT_WIDTH // 2
        shown = "".join(
            c if c.isprintable() else " " for c in self.source_line[first : first + _EXCERPT_WIDTH]
        )
        indent = self.column - 1 - first
        carets = "^" * max(1, min(self.width, len(shown) - indent))
        return [f"{self.line:>5} | {shown.rstrip()}", f"{'':>5} | {' ' * indent}{carets}"]


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why a file cannot be used."""

    position: Position
    message: str
    code: str = "invalid"

    def __str__(self) -> str:
        return "\n".join([f"{self.position}: error: {self.message}", *self.position.excerpt()])


class InvalidDefinition(BadInput):
    """Every problem that was found in a file, in the order of its lines."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = sorted(problems, key=lambda p: (p.position.file, p.position.line, p.position.column))
        super().__init__("\n".join(map(str, self.problems)))


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    """Return a sentence that offers the nearest valid name or, if none is near, the choices."""
    import difflib

    choices = {choice.casefold(): choice for choice in known}
    if nearest := difflib.get_close_matches(name.casefold()[:200], choices, n=1):
        return f"Did you mean '{choices[nearest[0]]}'?"
    if not choices:
        return f"There are no {plural}."
    return f"The {plural} are: {listing(list(choices.values()), most=24)}."


def listing(names: Sequence[str], most: int = 5) -> str:
    """Join names as `a, b, c`, cut short where there are too many to read."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def needs_extra(subject: str, extra: str) -> str:
    return f"{subject} needs the extra '{extra}'. In chainflow's folder, run: pip install '.[{extra}]'"
