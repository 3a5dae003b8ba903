"""Find characters that were lost in decoding a script, in the places where they would do harm."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from chainflow.oracle.plsql.interpreter import SchedulerCall
from chainflow.oracle.plsql.source import Text, TextPiece, Unknown
from chainflow.oracle.translation.draft import ChainDraft
from chainflow.protocols.errors import Problem

# What decoding leaves in the place of bytes that are not in the file's encoding.
REPLACEMENT = "\ufffd"
GARBLED = (
    "this text is garbled: it is not UTF-8, or not in the encoding that was named. Save the file as UTF-8,"
    " or import it with its encoding, like --encoding cp1252."
)


def garbled_arguments(calls: Iterable[SchedulerCall | Unknown]) -> list[TextPiece]:
    values = (value for call in calls if isinstance(call, SchedulerCall) for value in call.values)
    texts = (value for value in values if isinstance(value, Text))
    return [piece for text in texts for piece in text.pieces if REPLACEMENT in piece.text]


def problems_in_structure(draft: ChainDraft) -> list[Problem]:
    """Report a garbled name or rule. No verdict could be trusted, since two names may have become one."""
    names = [draft.entry.name, *(step.name for step in draft.entry.structure.steps.values())]
    spans = [name.span for name in names if REPLACEMENT in name.written]
    rules = (piece for piece in draft.rules.pieces if not piece.text.lstrip().startswith("#"))
    spans += [piece.span for piece in rules if REPLACEMENT in piece.text]
    return [span.problem(GARBLED) for span in spans[:1]]


def problems_in_files(draft: ChainDraft, arguments: list[TextPiece]) -> list[Problem]:
    """Report garbled text that an import would write. `arguments` tell where the script has it."""
    written = "\n".join(_texts([draft.file, draft.settings])).replace(quote(REPLACEMENT), REPLACEMENT)
    if REPLACEMENT not in written:
        return []
    words = re.compile(rf"\w*{REPLACEMENT}\w*")
    copied = (each for each in arguments if any(word in written for word in words.findall(each.text)))
    piece = next(copied, None)
    span = Text((piece,)).span_of(piece.text.index(REPLACEMENT)) if piece else draft.entry.name.span
    return [span.problem(GARBLED)]


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, dict | list | tuple):
        for each in data.items() if isinstance(data, dict) else data:
            yield from _texts(each)
    else:
        yield str(data)
