"""Write definitions as readable YAML, and add entries to chainflow.yaml without disturbing the rest of it."""

import io
import re
import sys
from collections.abc import Mapping
from textwrap import indent
from typing import Any

import yaml

from chainflow.definitions.document import Document
from chainflow.definitions.model import section
from chainflow.protocols.errors import BadInput, InvalidDefinition

_WIDEST_ON_ONE_LINE = 90
_SECTIONS = ("steps", "rules", "jobs", "connections", "programs", "channels", "calendars")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> Any:
        # A block can hold tabs and trailing spaces, as code often does, though PyYAML shies from them.
        style, text = super().choose_scalar_style(), getattr(self.event, "value", "")
        fits = "\n" in text and not text[0].isspace() and re.sub("[\t\n]", "", text).isprintable()
        return "|" if fits and not self.flow_level and not self.simple_key_context else style

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML would fold the rarer line breaks inside single quotes, and not read them back the same.
        odd = any(mark in data for mark in "\x85\u2028\u2029")
        style = '"' if odd else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(keys: Mapping[str, Any]) -> str:
    parts = [("\n" if key in _SECTIONS else "") + entry(key, keys[key], on_one_line=False) for key in keys]
    return "".join(parts).lstrip("\n")


def entry(key: str, value: Any, *, on_one_line: bool | None = None) -> str:
    """Return the YAML for one key and its value. By default, the value takes one line if it is short."""
    dumper = _Dumper(io.StringIO(), sort_keys=False)
    root = dumper.represent_data({key: value})
    _lay_out(root.value[0][1], on_one_line)
    text: str = yaml.serialize(root, Dumper=_Dumper, width=sys.maxsize, allow_unicode=True)
    return text.removesuffix("...\n")


def _lay_out(node: Any, on_one_line: bool | None = None) -> int:
    """Choose flow or block style for the node and its children, and return its width on one line."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 2 + (_WIDEST_ON_ONE_LINE if "\n" in node.value else 0)
    is_mapping = isinstance(node, yaml.MappingNode)
    children = [part for pair in node.value for part in pair] if is_mapping else node.value
    width = sum(map(_lay_out, children))
    node.flow_style = width <= _WIDEST_ON_ONE_LINE if on_one_line is None else on_one_line
    return width


def as_parsed(value: Any) -> Any:
    """Return a value as a Document would give it back, with every scalar as text."""
    return Document(entry("value", value), "").data["value"]


def with_entries(text: str, file: str, title: str, entries: dict[str, Any]) -> str:
    """Return the text with these entries added to, or replaced in, the section `title`. Raises BadInput."""
    before = Document(text, file).data or {}
    wanted = {**before, title: section(before, title) | as_parsed(entries)}
    edited = _edited(text, title, entries)
    try:
        if Document(edited, file).data == wanted:
            return edited
    except InvalidDefinition:
        pass
    raise BadInput(
        f"'{title}' in {file} is laid out so that nothing can safely be added to it. Write it with one entry to"
        " a line, or import into an empty folder with --workspace."
    )


def _edited(text: str, title: str, entries: dict[str, Any]) -> str:
    root = yaml.compose(text, yaml.BaseLoader)
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    key, node = next(((key, node) for key, node in pairs if key.value == title), (None, None))
    if key is None or node is None:
        return (text.rstrip("\n") + "\n\n" if text.strip() else "") + as_yaml({title: entries})
    present = node.value if isinstance(node, yaml.MappingNode) else []
    if not present:
        replacement = as_yaml({title: entries}).rstrip("\n")
        return text[: key.start_mark.index] + replacement + text[node.end_mark.index :]
    margin = " " * present[0][0].start_mark.column

    def written(name: str) -> str:
        if node.flow_style:
            return entry(name, entries[name], on_one_line=True).strip()
        return indent(entry(name, entries[name]), margin).strip()

    names = {old.value for old, _ in present}
    separator, end = ", " if node.flow_style else f"\n{margin}", _end(present[-1][1], text)
    if not node.flow_style:
        end += len(text[end:].partition("\n")[0])
    added = "".join(separator + written(name) for name in entries if name not in names)
    text = text[:end] + added + text[end:]
    for old, value in reversed(present):
        if old.value in entries:
            text = text[: old.start_mark.index] + written(old.value) + text[_end(value, text) :]
    return text


def _end(node: Any, text: str) -> int:
    """Return the offset after the node's last character. A block's own end mark lies past the comments after it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return len(text[: node.end_mark.index].rstrip())
