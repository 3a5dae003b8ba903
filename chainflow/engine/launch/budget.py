"""Limit the time that a proof may take, since it reads no clock itself."""

import time
from collections.abc import Callable
from typing import NamedTuple

_SECONDS_FOR_CHECKS = 10
# A larger chain is a generated one, in which trying every order of the steps can take minutes.
_MOST_STEPS_BY_HAND = 300


class Budgets(NamedTuple):
    """The seconds that each chain gets: for its verdict, fix and properties, and then for the further checks."""

    proof: float = 60
    checks: float | None = None

    def start_checks(self) -> Callable[[], float]:
        return countdown(_SECONDS_FOR_CHECKS if self.checks is None else self.checks)

    def allows_every_check(self, steps: int) -> bool:
        return self.checks is not None or steps <= _MOST_STEPS_BY_HAND


def countdown(seconds: float) -> Callable[[], float]:
    deadline = time.monotonic() + seconds
    return lambda: deadline - time.monotonic()
