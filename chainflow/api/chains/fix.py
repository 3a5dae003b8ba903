"""Add rules to a chain file or set keys of its needs, and leave every other byte of it as it is."""

import codecs
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from chainflow.definitions.document import Document, YamlNode
from chainflow.protocols.errors import BadInput, InvalidDefinition

_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_NEEDS_NO_QUOTES = re.compile(r"\w(?:(?!: | #).)*")


def add_rules(file: Path, document: Document, rules: Sequence[str]) -> None:
    """Append rules to the chain's file. Raises BadInput, with the file untouched."""
    text = _RuleEditor(document).with_rules(rules)
    if not _differs_only_in_rules(document, text):
        raise BadInput(f"{document.file}: rules cannot be added to this layout. Add the fix by hand.")
    _rewrite(file, document, text)


def set_need_keys(file: Path, document: Document, keys: Mapping[int, tuple[str, str]]) -> None:
    """Set one key to a plain word in each need with such an index. Raises BadInput, with the file untouched."""
    edited = document
    for index, (key, word) in keys.items():
        wanted = _with_needs_spelled_out(edited)
        wanted["needs"][index][key] = word
        with suppress(InvalidDefinition):
            edited = Document(_NeedEditor(edited).with_key(index, key, word), document.file)
        if _with_needs_spelled_out(edited) != wanted:
            raise BadInput(f"{document.file}: a need cannot be changed in this layout. Make the fix by hand.")
    _rewrite(file, document, edited.text)


def _with_needs_spelled_out(document: Document) -> dict[str, Any]:
    needs = document.data["needs"] if isinstance(document.data["needs"], list) else [document.data["needs"]]
    return {
        **document.data,
        "needs": [dict(each) if isinstance(each, dict) else {"chain": each} for each in needs],
    }


def _rewrite(file: Path, document: Document, text: str) -> None:
    try:
        content = file.read_bytes()
        mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        if content != mark + document.text.encode():
            raise BadInput(f"{document.file} has changed since it was read. Try again.")
        _replace_atomically(file.resolve(), mark + text.encode())
    except OSError as error:
        raise BadInput(f"cannot write {document.file}: {error.strerror}. Add the fix by hand.") from None


def _differs_only_in_rules(document: Document, text: str) -> bool:
    try:
        edited = Document(text, document.file)
    except InvalidDefinition:
        return False
    return bool(edited.data | {"rules": None} == document.data | {"rules": None})


def _replace_atomically(file: Path, content: bytes) -> None:
    """Replace a file in one step, so that neither a full disk nor a watching scheduler sees half of it."""
    file.open("ab").close()  # Renaming over it would not respect a file that is read-only.
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.write_bytes(content)
        shutil.copymode(file, draft)
        os.replace(draft, file)


class _Editor:
    """Changes the text of a chain file at the places of its YAML nodes."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._starts = [0, *(found.end() for found in _LINE_BREAK.finditer(document.text))]
        self._newline = "\r\n" if "\r\n" in document.text else "\n"

    def _below(self, scalar: YamlNode, lines: list[str]) -> str:
        if scalar.event.style in ("|", ">"):
            line = self._document.locate(scalar, len(scalar.data.rstrip()) - 1)[0] - 1
        else:
            line = scalar.event.end_mark.line
        end = self._starts[line] + len(self._document.lines[line])
        return self._spliced(end, end, "".join(self._newline + added for added in lines))

    def _offset(self, mark: Any) -> int:
        is_past_the_end = mark.line >= len(self._starts)
        return len(self._document.text) if is_past_the_end else self._starts[mark.line] + int(mark.column)

    def _spliced(self, start: int, end: int, text: str) -> str:
        return self._document.text[:start] + text + self._document.text[end:]


class _NeedEditor(_Editor):
    """Sets a key of a need, in whichever YAML style that has."""

    def with_key(self, index: int, key: str, word: str) -> str:
        need = self._document.node(["needs", index])
        assert need is not None, "a finding has named this need"
        if isinstance(need.data, str):
            start, end = self._offset(need.event.start_mark), self._offset(need.event.end_mark)
            return self._spliced(start, end, f"{{chain: {self._document.text[start:end]}, {key}: {word}}}")
        if value := need.children.get(key):
            start, end = self._offset(value.event.start_mark), self._offset(value.event.end_mark)
            return self._spliced(start, start + len(self._document.text[start:end].rstrip()), word)
        name = need.children["chain"]
        if need.event.flow_style:
            end = self._offset(name.event.end_mark)
            return self._spliced(end, end, f", {key}: {word}")
        return self._below(name, [f"{' ' * need.keys['chain'].event.start_mark.column}{key}: {word}"])


class _RuleEditor(_Editor):
    """Inserts rules into the text of a chain file, in whichever YAML style its `rules` has."""

    def with_rules(self, rules: Sequence[str]) -> str:
        node = self._document.node(["rules"])
        assert node is not None, "a chain that could be read has rules"
        if isinstance(node.data, list):
            return (self._in_flow_list if node.event.flow_style else self._in_list)(node, rules)
        if node.event.style == "|" and node.data.strip():
            return self._in_block(node, rules)
        # Any other text cannot take more lines as it is written, so it becomes the first entry of a list.
        start, end = self._offset(node.event.start_mark), self._offset(node.event.end_mark)
        end = start + len(self._document.text[start:end].rstrip())
        return self._spliced(start, end, f"[{', '.join(map(_quoted, [node.data, *rules]))}]")

    def _in_block(self, node: YamlNode, rules: Sequence[str]) -> str:
        indent = " " * (self._document.locate(node, 0)[1] - 1)
        arrows = {line.index("->") for line in node.data.splitlines() if "->" in line}
        width = arrows.pop() - 1 if len(arrows) == 1 else 0
        halves = (rule.rpartition(" -> ") for rule in rules)
        return self._below(
            node, [f"{indent}{condition:<{width}} -> {action}" for condition, _, action in halves]
        )

    def _in_list(self, node: YamlNode, rules: Sequence[str]) -> str:
        last, indent = node.children[len(node.children) - 1], " " * node.event.start_mark.column
        is_plain = not last.event.style and all(map(_NEEDS_NO_QUOTES.fullmatch, rules))
        return self._below(last, [f"{indent}- {rule if is_plain else _quoted(rule)}" for rule in rules])

    def _in_flow_list(self, node: YamlNode, rules: Sequence[str]) -> str:
        if not node.children:
            inside = self._offset(node.event.end_mark)
            return self._spliced(inside, inside, ", ".join(map(_quoted, rules)))
        last = node.children[len(node.children) - 1].event
        lead = self._document.lines[last.start_mark.line][: last.start_mark.column]
        separator = f",{self._newline}{lead}" if lead.isspace() else ", "
        end = self._offset(last.end_mark)
        return self._spliced(end, end, "".join(separator + _quoted(rule) for rule in rules))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
