"""Give the values under a step's `args` their types, which no schema can do: only the function knows them.

As in JSON, an unquoted number, true, false or null is that. All else stays text, also `no`, `01:30` and `007`.
"""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chainflow.definitions.document import YamlNode

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None}


def type_args(root: "YamlNode") -> None:
    """Change the data of each step and program in a file. The nodes below keep their text, for aliases of them."""
    for step in _steps(root):
        for each in filter(None, (step, step.children.get("rehearse"))):
            if (args := each.children.get("args")) and isinstance(args.data, dict):
                each.data["args"] = _typed(args)


def _steps(root: "YamlNode") -> Iterator["YamlNode"]:
    yield from _entries(root, "steps")
    for settings in (root, *_entries(root, "profiles")):
        yield from _entries(settings, "programs")


def _entries(node: "YamlNode", key: str) -> list["YamlNode"]:
    return list(node.children[key].children.values()) if key in node.children else []


def _typed(node: "YamlNode") -> Any:
    if isinstance(node.data, dict):
        return {key: _typed(child) for key, child in node.children.items()}
    if isinstance(node.data, list):
        return [_typed(child) for child in node.children.values()]
    if node.data is None or node.event.style or node.event.tag:
        return node.data
    return json.loads(node.data) if _NUMBER.fullmatch(node.data) else _WORDS.get(node.data.lower(), node.data)
