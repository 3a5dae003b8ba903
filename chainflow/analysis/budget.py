"""Limit the time that an analysis may take."""

from collections.abc import Callable

# It returns the seconds that remain, and is called again and again as the work goes on.
TimeLeft = Callable[[], float]


class OutOfBudget(Exception):
    """A question was left open because time or space ran out. The message says which."""

    def __init__(self, reason: str = "the time allowed for the proof ran out") -> None:
        super().__init__(reason)
