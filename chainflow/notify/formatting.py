"""Put a plain-text message into the format that a service reads, within the length that it takes."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from apprise import NotifyFormat
from apprise.conversion import convert_between

from chainflow.protocols.text import shortened

_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all|room)\b)|(?<=<)@")
# For the markup or the counter that Apprise adds to a title.
_TITLE_MARGIN = 16
# Matrix takes far less than it declares, since it sends the text twice and counts bytes.
_MAX_LENGTH = 12_000
_MIN_LENGTH = len("...")


def escaped(service: Any, title: str, body: str) -> dict[str, Any]:
    """Return the arguments of `service.notify`. Not every service escapes what it is told is text."""
    body_format = service.resolve_format(NotifyFormat.TEXT)
    if service.title_maxlen <= 0:  # The title becomes the body's first line.
        title = convert_between(NotifyFormat.TEXT, body_format, title)
    body = convert_between(NotifyFormat.TEXT, body_format, body)
    return {"title": title, "body": body, "body_format": body_format}


def with_key(service: Any, title: str, body: str, key: str) -> tuple[str, str]:
    """Return a title and a body that ends with the key, both cut so that the service need cut nothing."""
    # Chat services ring everybody for these words even in plain text, unless a zero-width space parts them.
    title, body = (_MENTION.sub("@\u200b", text) for text in (title, body))
    footer = f"\n\nKey: {key}"
    if service.body_max_line_count:
        body, footer = " ".join(body.split()), footer[1:]
    room = min(service.body_maxlen, _MAX_LENGTH) - _length(service, footer)
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        room -= _TITLE_MARGIN
        title_room = max(room // 2, room - _length(service, body))
        title = _cut(title, lambda text: _length(service, text) > title_room)
        room -= _length(service, title)
    return title, _cut(body, lambda text: _length(service, text) > room) + footer


def _length(service: Any, text: str) -> int:
    """Return the text's length once escaped. Apprise measures it before and after the service's own rewriting."""
    body_format = service.resolve_format(NotifyFormat.TEXT)
    converted = convert_between(NotifyFormat.TEXT, body_format, text)
    return max(len(converted), len(service.dialect_convert(converted, body_format)))


def _cut(text: str, is_too_long: Callable[[str], bool]) -> str:
    if not is_too_long(text):
        return text
    lengths = range(_MIN_LENGTH, len(text))
    fitting = bisect_right(lengths, False, key=lambda most: is_too_long(shortened(text, most)))
    return shortened(text, _MIN_LENGTH + max(fitting - 1, 0))
