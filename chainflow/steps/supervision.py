"""What a step that commits to a database needs from the process that it runs in."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple


class Commits(NamedTuple):
    """What would be left in the database if the attempt ended now."""

    # A sentence to add to its error.
    summary: str = ""
    may_retry: bool = True
    # All of its work is committed, so a timeout that lands now is too late.
    is_complete: bool = False


class Supervision:
    """This one is for work that nothing supervises. A host sets its own for each attempt."""

    told_to_stop = False

    def defer_stop(self) -> None:
        """From now on a stop raises no exception. The step looks at `told_to_stop`."""

    def cancellable(self) -> AbstractContextManager[None]:
        """Within it, a deferred stop cancels the query at its server."""
        return nullcontext()

    def report(self, commits: Commits) -> None:
        """Returns once the supervisor knows, so that it holds even if this process is killed."""


supervision = ContextVar("supervision", default=Supervision())  # noqa: B039
