"""A step that commits to a database uses these to defer a stop, and to report what it has committed."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple


class Commits(NamedTuple):
    """This says what would be left in the database if the attempt ended now."""

    # A sentence to add to its error.
    summary: str = ""
    may_retry: bool = True
    # All of its work is committed, so a timeout that lands now is too late.
    is_complete: bool = False


class Supervision:
    """This default does nothing, for work that nothing supervises. A host sets its own for each attempt."""

    told_to_stop = False

    def defer_stop(self) -> None:
        """Keep a stop from raising an exception from now on. The step checks `told_to_stop` instead."""

    def cancellable(self) -> AbstractContextManager[None]:
        """Return a context within which a deferred stop cancels the query at its server."""
        return nullcontext()

    def report(self, commits: Commits) -> None:
        """Tell the supervisor what is committed, and wait until it knows, in case this process is killed."""


supervision = ContextVar("supervision", default=Supervision())  # noqa: B039
