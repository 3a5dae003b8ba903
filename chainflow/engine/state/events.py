"""What can happen to a run as a whole. Whatever must follow from an event is done in the same transaction."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class RunStarted:
    pass


@dataclass(frozen=True)
class RunRecovered:
    """Another driver has taken the run over from a dead one."""

    reason: str


@dataclass(frozen=True)
class RunHandedBack:
    """A scheduler that is stopping has left the run for the next one."""

    reason: str


@dataclass(frozen=True)
class FactUnreadable:
    """A rule's outside fact could not be worked out, so that rule does not fire."""

    reason: str


@dataclass(frozen=True)
class WaitPollFailed:
    """The query or the server of a `wait` step has begun to fail. The step goes on waiting."""

    reason: str


@dataclass(frozen=True)
class RuleKeepsFailing:
    """A rule has been unable to fire for so long that the run is as good as stalled."""

    reason: str
    since: datetime


@dataclass(frozen=True)
class RunStalled:
    reason: str
    at: datetime


@dataclass(frozen=True)
class RunEnded:
    reason: str


@dataclass(frozen=True)
class InstanceSucceeded:
    pass


RunEvent = (
    RunStarted
    | RunRecovered
    | RunHandedBack
    | FactUnreadable
    | WaitPollFailed
    | RuleKeepsFailing
    | RunStalled
    | RunEnded
    | InstanceSucceeded
)
