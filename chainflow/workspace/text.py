"""Read a file of the workspace as text."""

from pathlib import Path

from chainflow.definitions.document import MAX_FILE_BYTES
from chainflow.protocols.errors import InvalidDefinition, Position, Problem


def read_text(file: Path, label: str, encoding: str = "utf-8-sig", errors: str = "strict") -> str:
    """Return the file's text. Raises InvalidDefinition if it is unreadable, too large or not in the encoding."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) <= MAX_FILE_BYTES:
            return content.decode(encoding, errors)
        message = f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it."
        problem = Problem(Position(label), message)
    except OSError as error:
        problem = Problem(Position(label), f"cannot read the file: {error.strerror}.")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].split(b"\n")
        message = f"byte 0x{error.object[error.start]:02x} is not UTF-8. Save the file as UTF-8."
        problem = Problem(Position(label, len(before), len(before[-1]) + 1), message)
    raise InvalidDefinition([problem])
