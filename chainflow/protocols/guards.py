"""Refuse an action once what its operator was shown has changed.

A mark is a short digest of one thing that was shown, and a guard is the marks of all of them, as text. Where the action
is carried out, the marks of what it touches are made again, and each must be in the guard. So whatever else was shown
is free to change.
"""

import hashlib
from collections.abc import Iterable

from chainflow.protocols.errors import Refused

_MARK_BYTES = 8


def mark(*facts: object) -> str:
    """Digest plain values. They must be written alike in every process, as sets and most objects are not."""
    return hashlib.blake2b(ascii(facts).encode(), digest_size=_MARK_BYTES).hexdigest()


def guard_of(marks: Iterable[str]) -> str:
    return ".".join(marks)


def marks_in(guard: str) -> list[str]:
    return guard.split(".")


def check_guard(guard: str | None, marks: Iterable[str], subject: str) -> None:
    """Raise Refused unless the guard has each of today's marks. With no guard, the marks are not even iterated."""
    if guard is not None and not set(marks_in(guard)).issuperset(marks):
        raise changed(subject)


def changed(subject: str) -> Refused:
    return Refused(
        f"{subject} has changed since you saw it, so nothing was done. Look at it again, and decide anew."
    )
