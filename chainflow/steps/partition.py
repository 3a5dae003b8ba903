"""Work out the parts of a partitioned step. Each planner returns a list of [name, value]."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from chainflow.connections.file_servers.lookup import matching_files
from chainflow.protocols.errors import StepFailed, listing
from chainflow.protocols.file_urls import read_file_url
from chainflow.steps.context import StepContext, task_of
from chainflow.steps.python import FunctionCall
from chainflow.steps.values import storable
from chainflow.workspace.globs import matching_paths

MAX_PLAN_BYTES = 4 * 2**20
_MAX_NAME_LENGTH = 200


def named(values: Iterable[Any]) -> list[tuple[str, Any]]:
    """Pair each value with its name: itself if it is short and plain, or else its number."""
    return [
        (str(value) if _is_usable_name(value) else str(number), value)
        for number, value in enumerate(values, 1)
    ]


def checked_values(found: Any, source: str) -> list[Any]:
    """Return what a template or a query gave, as it will be stored. Raises StepFailed unless it can be parts."""
    if isinstance(found, Mapping):
        keys = listing([str(key) for key in found]) or "no keys"
        raise StepFailed(f"{source} gives a mapping ({keys}), not a list. Add the key that holds the list.")
    if not isinstance(found, list):
        advice = " To split text at its commas, add .split(',')" if isinstance(found, str) else ""
        raise StepFailed(f"{source} gives {found!r:.60}, not a list.{advice}")
    values: list[Any] = storable(found, "the partition", MAX_PLAN_BYTES)
    if None in values:
        raise StepFailed(f"{source} gives null as value {values.index(None) + 1}, which no part can have.")
    counts = Counter(json.dumps(value, sort_keys=True, ensure_ascii=False) for value in values)
    if twice := [text[:60] for text, count in counts.items() if count > 1]:
        raise StepFailed(f"{source} gives {listing(twice)} more than once, which would do its work twice.")
    return values


def _is_usable_name(value: Any) -> bool:
    text = str(value)
    return isinstance(value, str | int | float) and 0 < len(text) <= _MAX_NAME_LENGTH and text.isprintable()


@dataclass(frozen=True)
class ByFiles:
    """This plans one part for each file that matches a pattern."""

    pattern: str

    def perform(self, context: StepContext) -> Any:
        if url := read_file_url(self.pattern):
            with task_of(context).file_servers.connect(url, "list") as server:
                files = [f"{url.server}/{file.path}" for file in matching_files(server, url.path)]
        else:
            files = matching_paths(self.pattern)
        if not files:
            advice = "" if url else " Paths start from the workspace."
            raise StepFailed(f"no file matches '{self.pattern}'.{advice}")
        return named(files)


@dataclass(frozen=True)
class ByFunction:
    """This plans the parts that a user's function returns."""

    reference: str

    def perform(self, context: StepContext) -> Any:
        parts = FunctionCall(self.reference).perform(context)
        if isinstance(parts, Mapping):
            return [(str(name), value) for name, value in parts.items()]
        if isinstance(parts, str | bytes) or not isinstance(parts, Iterable):
            raise StepFailed(
                f"{self.reference} returned a {type(parts).__name__}. Return a list of values, or a dict by name."
            )
        return named(storable(list(parts), "the partition", MAX_PLAN_BYTES))
