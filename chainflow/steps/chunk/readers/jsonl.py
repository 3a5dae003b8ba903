"""Read a file of JSON Lines."""

import json
from typing import Any

from chainflow.protocols.errors import StepFailed
from chainflow.steps.chunk.errors import BadItem
from chainflow.steps.chunk.items import InputChunk, ItemOrigin, Items
from chainflow.steps.chunk.readers.lines import LineReader
from chainflow.steps.chunk.values.encoding import parse_float


class JsonLinesReader(LineReader):
    """Reads one JSON object from each line that is not blank."""

    def open(self, position: Any) -> None:
        super().open(position)
        if position is not None:
            self._lines.resume(position)
            return
        first = self._lines.buffered[0].strip() if self._lines.fill(1) else ""
        if first.startswith("[") or first == "{":
            raise StepFailed(
                f"{self._lines.name} is one JSON document, not JSON Lines. Write one object on each line."
            )

    def read(self, size: int) -> InputChunk:
        lines, before = self._lines, self._lines.consumed
        objects: list[Any] = []
        numbers: list[int] = []
        errors: list[tuple[int, Exception]] = []
        start = 0
        while (wanted := size - len(objects) - len(errors)) > 0:
            has_more = lines.fill(start + wanted)
            for index, line in enumerate(lines.buffered[start:], start):
                try:
                    if not line.isspace():
                        objects.append(_parse_object(line))
                        numbers.append(index)
                except BadItem as error:
                    errors.append((index, error))
            if not has_more:
                break
            start += wanted
        taken = lines.consume(len(lines.buffered))

        def origin(index: int) -> ItemOrigin:
            return ItemOrigin(lines.name, before + index + 1, taken[index].strip())

        unreadable = [(origin(index), error) for index, error in errors]
        items = Items(objects, numbers)
        return InputChunk(items, origin, lines.position(), lines.bytes_consumed, lines.size, unreadable)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


_decode = json.JSONDecoder(parse_float=parse_float, parse_constant=_refuse_constant).decode


def _parse_object(line: str) -> dict[str, Any]:
    try:
        found = _decode(line)
    except json.JSONDecodeError as error:
        raise BadItem(f"this is not JSON, at character {error.pos + 1}: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise BadItem(f"this is not JSON: {error}.") from None
    if not isinstance(found, dict):
        raise BadItem('a line must hold a JSON object, like {"id": 1}.')
    return found
