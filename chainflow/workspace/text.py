"""Read the files of the workspace as text."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from chainflow.definitions.document import MAX_FILE_BYTES
from chainflow.protocols.errors import InvalidDefinition, Position, Problem

_SEARCHED_BYTES = 2**17
_ESCAPE = re.compile(r"\\[xuU\r\n]")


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


def files_mentioning(name: str, root: Path, labels: list[str]) -> Iterator[str]:
    """Yield the YAML files whose path or text may hold a name, in any case. An escape could spell any."""
    key = name.casefold()
    is_plain = re.fullmatch(r"[\w.-]+", name) is not None
    for label in labels:
        text = label
        with suppress(OSError), open(os.path.join(root, label), "rb", buffering=0) as stream:
            text += stream.read(_SEARCHED_BYTES).decode(errors="replace")
        is_cut = len(text) >= _SEARCHED_BYTES // 4
        if not is_plain or is_cut or key in text.casefold() or _ESCAPE.search(text):
            yield label
