"""Parse YAML into plain data in which every scalar is text, and keep the position of every value.

The schema gives scalars their types later, so YAML never gets to guess what `no`, `01:30` or `007` mean.
Only a step's `args`, which have no schema, get theirs at once.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import yaml

from chainflow.definitions.typed_args import type_args
from chainflow.protocols.errors import InvalidDefinition, Position, Problem
from chainflow.protocols.file_urls import with_password_starred

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 32
# Counted with aliases expanded, since ten lines of aliases can stand for a billion values.
MAX_VALUES = 1_000_000

Path = Sequence[str | int]
_ADD_QUOTES = "Put the whole value in quotes."
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")

_UNQUOTED_TEMPLATE = f"YAML reads an unquoted '{{{{' as the start of a mapping. {_ADD_QUOTES}"
_NO_BREAK_SPACE = "this is a no-break space, as pasted text often has. Retype it as a space."
_NO_BREAK_SEPARATOR = re.compile(r" *(?:[\w-]+:|-)?\xa0")
_LOOK_BACK = 5
_ANCHOR_OR_TAG = re.compile(r"(?:[&!]\S*\s*)*")
# By a scalar's style: the stretches of a line that reach its text unchanged, and the escapes that do not.
_SEGMENT = {
    '"': re.compile(r"(?P<blank>\\(?:[ntrvfNLP_\s]|$))|(?P<escape>\\(?:x..|u.{4}|U.{8}|.))|[^\s\\]+"),
    "'": re.compile(r"(?P<escape>'')|[^\s']+"),
}
_WHOLE_LINE = re.compile(r"\S(?:.*\S)?")
_SPACE = re.compile(r"\s*")


@dataclass(slots=True)
class YamlNode:
    """A node holds one value, with the parser's event that says where it stands."""

    data: Any
    event: Any
    size: int = 1
    height: int = 1
    children: dict[str | int, "YamlNode"] = field(default_factory=dict)
    keys: dict[str | int, "YamlNode"] = field(default_factory=dict)


class Document:
    """A document is a parsed YAML file that can give the position of any key or value in it."""

    def __init__(self, text: str, file: str) -> None:
        """Parse the text, or raise InvalidDefinition if it is not YAML. Lesser problems go to `problems`."""
        self.text = text
        self.file = file
        self.problems: list[Problem] = []
        self._anchors: dict[str, YamlNode] = {}
        self._values = 0
        self._segments: dict[int, list[tuple[int, int, int]]] = {}
        try:
            self._root = self._read(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        except yaml.YAMLError as error:
            problem = self._syntax_problem(error)
            # What follows a slip on the same line is most often its echo.
            if all(earlier.position.line != problem.position.line for earlier in self.problems):
                self.problems.append(problem)
            raise InvalidDefinition(self.problems) from None
        if self._root:
            type_args(self._root)

    @property
    def data(self) -> Any:
        return self._root.data if self._root else None

    @property
    def written(self) -> "Document":
        """Return the document as its file has it, without what has been laid over it."""
        return self

    @cached_property
    def lines(self) -> list[str]:
        return _LINE_BREAK.split(self.text)

    def node(self, path: Path) -> YamlNode | None:
        node = self._root
        for part in path:
            # Where a list is wanted, a single value may stand for a list of one.
            if node and (part != 0 or isinstance(node.data, list)):
                node = node.children.get(part)
        return node

    def key_position(self, path: Path) -> Position:
        """Return the position of the path's last key or, if that is absent, of the nearest key above it."""
        for length in range(len(path), 0, -1):
            parent, part = self.node(path[: length - 1]), path[length - 1]
            if parent and (found := parent.keys.get(part) or parent.children.get(part)):
                return self._position_of(found)
        return self._position_of(self._root) if self._root else Position(self.file, 1)

    def value_position(self, path: Path, offset: int = 0, width: int = 0) -> Position:
        """Return the position of a value or, given a width, of the text at this offset into it."""
        node = self.node(path)
        if node is None or not isinstance(node.data, str):
            return self.key_position(path)
        return self.position(*self.locate(node, offset), width) if width else self._position_of(node)

    def position(self, line: int, column: int = 1, width: int = 1) -> Position:
        source = self.lines[line - 1] if 0 < line <= len(self.lines) else ""
        return Position(self.file, line, column, with_password_starred(source), width)

    def locate(self, node: YamlNode, offset: int) -> tuple[int, int]:
        """Return the line and column in the file of an offset into a scalar's text."""
        if id(node) not in self._segments:
            self._segments[id(node)] = list(self._find_segments(node))
        if not (segments := self._segments[id(node)]):
            return node.event.start_mark.line + 1, node.event.start_mark.column + 1
        index = bisect_right(segments, offset, lo=1, key=itemgetter(0)) - 1
        begins, line, column = segments[index]
        return line, column + max(0, offset - begins)

    def _find_segments(self, node: YamlNode) -> Iterator[tuple[int, int, int]]:
        """Yield where each segment of a scalar begins: its offset in the text, then its line and column."""
        start, style, text = node.event.start_mark, node.event.style, node.data
        if style in ("|", ">"):
            first, column = start.line + 1, 0
        else:
            first, column = (
                start.line,
                _skip(_ANCHOR_OR_TAG, self.lines[start.line], start.column) + bool(style),
            )
        offset = 0
        for index in range(first, len(self.lines)):
            for found in _SEGMENT.get(style, _WHOLE_LINE).finditer(self.lines[index], column):
                if (offset := _skip(_SPACE, text, offset)) >= len(text):
                    return
                if found.lastgroup != "blank":
                    yield offset, index + 1, found.start() + 1
                    offset += 1 if found.lastgroup else len(found[0])
            column = 0

    def _position_of(self, node: YamlNode) -> Position:
        start, end = node.event.start_mark, node.event.end_mark
        width = end.column - start.column if start.line == end.line else 1
        return self.position(start.line + 1, start.column + 1, width)

    def _read(self, events: Iterator[Any]) -> YamlNode | None:
        root = None
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, events, depth=1)
                if root and node.data is not None:
                    raise self._fatal(node, "a second YAML document starts here. Keep one to a file.")
                root = root or node
        return root

    def _node(self, event: Any, events: Iterator[Any], depth: int) -> YamlNode:
        node = YamlNode(None, event)
        if isinstance(event, yaml.AliasEvent) and event.anchor not in self._anchors:
            raise self._fatal(node, f"YAML reads '*{event.anchor}' as an unknown alias. {_ADD_QUOTES}")
        aliased = self._anchors[str(event.anchor)] if isinstance(event, yaml.AliasEvent) else None
        if depth + (aliased or node).height - 1 > MAX_DEPTH:
            raise self._fatal(node, f"values nest more than {MAX_DEPTH} deep. Look for a missing bracket.")
        if aliased:
            self._count_values(aliased.size, node)
            return aliased
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            self._add_problem(
                node, f"YAML reads '{event.tag}' as a tag, and tags are not used here. {_ADD_QUOTES}"
            )
        before = self._values
        self._count_values(1, node)
        if isinstance(event, yaml.ScalarEvent):
            node.data = event.value if event.value or event.style else None
            if "\0" in event.value:
                self._add_problem(
                    node, "inside double quotes '\\0' is a NUL, which no value can hold. Use single quotes."
                )
        elif isinstance(event, yaml.SequenceStartEvent):
            node.children = dict(enumerate(self._items(events, depth)))
            node.data = [child.data for child in node.children.values()]
        else:
            self._fill_mapping(node, list(self._items(events, depth)))
        node.size = self._values - before
        if node.children:
            node.height = 1 + max(child.height for child in node.children.values())
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _items(self, events: Iterator[Any], depth: int) -> Iterator[YamlNode]:
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            yield self._node(event, events, depth + 1)

    def _fill_mapping(self, node: YamlNode, items: list[YamlNode]) -> None:
        merged: list[YamlNode] = []
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key.data, dict) and node.event.flow_style:
                self._add_problem(node, _UNQUOTED_TEMPLATE)
                return
            if not isinstance(key.data, str):
                self._add_problem(key, "a key must be plain text.")
            elif key.data.startswith("\xa0"):
                raise self._fatal(key, _NO_BREAK_SPACE)
            elif key.data == "<<":
                sources = list(value.children.values()) if isinstance(value.data, list) else [value]
                if not all(isinstance(source.data, dict) for source in sources):
                    self._add_problem(key, "'<<' merges mappings. Give it an alias of one, like *defaults.")
                merged += sources
            elif first := node.keys.get(key.data):
                line = first.event.start_mark.line + 1
                self._add_problem(
                    key, f"'{key.data}' is already given on line {line}. Remove or rename one of them."
                )
            else:
                node.keys[key.data], node.children[key.data] = key, value
        for source in merged:
            for name in [name for name in source.keys if name not in node.keys]:
                node.keys[name], node.children[name] = source.keys[name], source.children[name]
        node.data = {name: child.data for name, child in node.children.items()}

    def _count_values(self, values: int, node: YamlNode) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._fatal(
                node, f"the file holds over {MAX_VALUES:,} values once its aliases are expanded. Split it."
            )

    def _add_problem(self, node: YamlNode, message: str) -> None:
        self.problems.append(Problem(self._position_of(node), message))

    def _fatal(self, node: YamlNode, message: str) -> InvalidDefinition:
        self._add_problem(node, message)
        return InvalidDefinition(self.problems)

    def _syntax_problem(self, error: yaml.YAMLError) -> Problem:
        if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
            found = yaml.reader.Reader.NON_PRINTABLE.search(self.text)
            before = _LINE_BREAK.split(self.text[: found.start()] if found else "")
            message = f"the control character {found[0] if found else ''!r} cannot stand in YAML. Remove it."
            return Problem(self.position(len(before), len(before[-1]) + 1), message)
        mark, opened = error.problem_mark, error.context_mark
        unclosed = opened is not None and re.search("quoted scalar|flow|simple key", error.context or "")
        if unclosed and opened is not None and opened.line != mark.line:
            mark = opened
        # A no-break space after a colon joins two lines, so YAML often stumbles only on the second.
        for index in range(max(0, mark.line - _LOOK_BACK), min(mark.line + 1, len(self.lines))):
            if odd := _NO_BREAK_SEPARATOR.match(self.lines[index]):
                return Problem(self.position(index + 1, odd.end()), _NO_BREAK_SPACE)
        position = self.position(mark.line + 1, mark.column + 1)
        advice = _advice(f"{error.context} {error.problem}", position)
        return Problem(position, f"this is not valid YAML: {error.problem}. {advice}")


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _advice(error_text: str, position: Position) -> str:
    line = position.source_line
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "Indent with spaces, not tabs."
    if line.startswith("```"):
        return "Remove this line, which is Markdown's fence around the YAML."
    if "alias" in error_text or "cannot start any token" in error_text:
        return _ADD_QUOTES
    if "nesting" in error_text:
        return "Look for a missing bracket."
    if "escape" in error_text:
        return "Inside double quotes a backslash starts an escape, so use single quotes."
    if "quoted scalar" in error_text:
        return "Close the quotes that open here."
    if re.search(r"""^[^'"]*\{\{""", line):
        return _UNQUOTED_TEMPLATE
    if "flow" in error_text:
        return "Close the bracket, and put quotes around any value inside it that has one of , : ? [ ] { }."
    if "simple key" in error_text:
        return "Write 'key: value', or indent this line as far as those that it belongs with."
    if not line[: position.column - 1].strip():
        return "Indent this line as far as those that it belongs with."
    return f"{_ADD_QUOTES[:-1]}, or check this line's indentation."
