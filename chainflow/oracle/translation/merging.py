"""Add entries to chainflow.yaml, leaving all else in it as it stands, comments included."""

from textwrap import indent
from typing import Any

import yaml

from chainflow.definitions.document import Document
from chainflow.definitions.settings import section
from chainflow.oracle.translation.yaml_text import as_yaml, entry
from chainflow.protocols.errors import BadInput, InvalidDefinition


def as_parsed(value: Any) -> Any:
    """A value as a Document would give it back: with every scalar as text."""
    return Document(entry("value", value), "").data["value"]


def with_entries(text: str, file: str, title: str, entries: dict[str, Any]) -> str:
    """The text with these in the section `title`, in the place of any of their names. Raises BadInput."""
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
        return (
            text[: key.start_mark.index]
            + as_yaml({title: entries}).rstrip("\n")
            + text[node.end_mark.index :]
        )
    margin = " " * present[0][0].start_mark.column

    def written(name: str) -> str:
        if node.flow_style:
            return entry(name, entries[name], on_one_line=True).strip()
        return indent(entry(name, entries[name]), margin).strip()

    names = {old.value for old, _ in present}
    separator, end = ", " if node.flow_style else f"\n{margin}", _end(present[-1][1], text)
    if not node.flow_style:
        end += len(text[end:].partition("\n")[0])
    text = (
        text[:end] + "".join(separator + written(name) for name in entries if name not in names) + text[end:]
    )
    for old, value in reversed(present):
        if old.value in entries:
            text = text[: old.start_mark.index] + written(old.value) + text[_end(value, text) :]
    return text


def _end(node: Any, text: str) -> int:
    """Just after the node's last character. A block's own end mark lies past the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return len(text[: node.end_mark.index].rstrip())
