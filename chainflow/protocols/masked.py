"""Represent text that shows `***` in place of its secrets, and keeps a reference to each so that it can be restored."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

# The only key of a stored JSON value that has Masked text in it, or needs wrapping for another reason.
WRAPPER = "$masked"


class SecretRef(NamedTuple):
    """A reference to one secret in a text."""

    # A reference like ${NAME}, or words that say which URL the password is written in.
    source: str
    # How the text spelled the secret: as it is, quoted for a URL, or one line of it.
    spelling: str
    # A salted, slow hash, which tells whether the source still holds the same secret.
    fingerprint: str


class Masked(str):
    """A string that prints with its secrets masked. Only the type marks it, so a user's text cannot pass for one."""

    pieces: tuple[str | SecretRef, ...]
    # For an exit status that the chain file names: that name, in upper case.
    named_as: str | None

    def __new__(cls, shown: str, pieces: tuple[str | SecretRef, ...], named_as: str | None = None) -> Self:
        text = super().__new__(cls, shown)
        text.pieces, text.named_as = pieces, named_as
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return Masked, (str(self), self.pieces, self.named_as)

    # Two keys that look alike once they are masked must stay two keys.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Masked) and self.pieces == other.pieces

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.pieces)

    def upper(self) -> str:
        """Return `named_as` if it is set, so that rules can match a named exit status without needing the secret."""
        return self.named_as or super().upper()


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value in which each text, keys included, has been changed."""
    match value:
        case str():
            return change(value)
        case list() | tuple():
            return [map_texts(item, change) for item in value]
        case dict():
            return {map_texts(key, change): map_texts(item, change) for key, item in value.items()}
    return value


def shown(value: Any) -> Any:
    """Return the value with ordinary `***` text, and none of the references."""
    return map_texts(value, str) if has_masked(value) else value


def has_masked(value: Any) -> bool:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Masked):
            return True
        if isinstance(item, dict):
            pending += item
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
    return False


def to_json(value: Any) -> Any:
    """Return the value as the store keeps it. It is wrapped only if it would not read back otherwise."""
    # SQLite turns JSON that is just a number into a number of its own, so 2.0 into 2, and a long one into a float.
    is_inexact = type(value) is float or (type(value) is int and value.bit_length() > 63)
    return {WRAPPER: _encoded(value)} if is_inexact or _is_wrapped(value) or has_masked(value) else value


def from_json(stored: Any) -> Any:
    return _decoded(stored[WRAPPER]) if _is_wrapped(stored) else stored


def _is_wrapped(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and WRAPPER in value


def _encoded(value: Any) -> Any:
    match value:
        case Masked():
            return {"shown": str(value), "pieces": value.pieces, "named_as": value.named_as}
        case list() | tuple():
            return [_encoded(item) for item in value]
        case dict():
            return {"pairs": [[_encoded(key), _encoded(item)] for key, item in value.items()]}
    return value


def _decoded(stored: Any) -> Any:
    match stored:
        case {"shown": text, "pieces": pieces, "named_as": named_as}:
            return Masked(text, tuple(p if isinstance(p, str) else SecretRef(*p) for p in pieces), named_as)
        case {"pairs": pairs}:
            return {_decoded(key): _decoded(item) for key, item in pairs}
        case list():
            return [_decoded(item) for item in stored]
    return stored
