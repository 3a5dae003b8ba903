"""Describe what is left of a run as a network of activities, in which each waits for some earlier ones."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

# Stands where a step's name would, for the run as a whole.
WHOLE_RUN = ""


class HoldKind(IntEnum):
    """The reasons for which nobody can say when something ends, the gravest last."""

    UNKNOWN_DURATION = 1
    # A file, an event, a query or an approval, which may come at any time.
    OUTSIDE = 2
    # Something has gone wrong, and a person must act.
    FAULT = 3


class Hold(NamedTuple):
    """Says why a run, or one of its activities, has no predictable end."""

    kind: HoldKind
    # It follows the run's name in a sentence: "is paused at approve".
    text: str
    # The words of a command that would help, after "chainflow".
    remedy: tuple[str, ...] = ()
    # Until then, nothing has gone wrong yet.
    since: float = 0


class SlotUse(NamedTuple):
    """Says which limits an activity counts against, besides that of its driver."""

    pool: str | None = None
    queue: str | None = None
    # The run, or the nested run, whose `max_parallel` applies: a key of the network's `limits`.
    scope: str | None = None


class Activity(NamedTuple):
    """This is a step or a share of one or, with no seconds and no slot, a point at which others meet."""

    # Of the outermost run. It is empty for a point that belongs to no step.
    step: str = ""
    seconds: float = 0
    # The places in the network of those that it waits for, and how long it waits after the last of them.
    after: tuple[int, ...] = ()
    delay: float = 0
    slot: SlotUse | None = None
    is_working: bool = False
    hold: Hold | None = None


class Goal(NamedTuple):
    """This is the end of a run, or of one of its steps."""

    activity: int
    # How long it takes to get there, if no other run is in the way.
    seconds: float
    # From the end of the activity to the two ends of the predicted range, and to its likely value.
    low: float = 0
    likely: float = 0
    high: float = 0


class Network(NamedTuple):
    """Holds the activities of a run. Each comes after those that it waits for."""

    activities: tuple[Activity, ...]
    # By step. One that the run is not going to reach is missing, as is WHOLE_RUN if it is not going to succeed.
    goals: dict[str, Goal]
    limits: Mapping[str, int] = {}
    # What the durations rest on, and on how many successful runs.
    sources: tuple[str, ...] = ()
    runs: int = 0

    def earliest_begins(self) -> list[float]:
        """Return when each activity can begin, counted from the start, if it never waits for a slot."""
        begins: list[float] = []
        ends: list[float] = []
        for activity in self.activities:
            begins.append(max(map(ends.__getitem__, activity.after), default=0) + activity.delay)
            ends.append(begins[-1] + activity.seconds)
        return begins

    def latest_begins(self, latest_ends: Mapping[str, float]) -> list[float]:
        """Return when each activity must begin, for the goals to be reached by these moments."""
        activities, earliest = self.activities, self.earliest_begins()
        latest = [math.inf] * len(activities)
        for name, moment in latest_ends.items():
            if goal := self.goals.get(name):
                # The time that the run's steps wait for one another's slots may all be still to come.
                queueing = goal.seconds - earliest[goal.activity] - activities[goal.activity].seconds
                latest[goal.activity] = min(latest[goal.activity], moment - queueing)
        for place in reversed(range(len(activities))):
            activity = activities[place]
            latest[place] -= activity.seconds
            for earlier in activity.after:
                latest[earlier] = min(latest[earlier], latest[place] - activity.delay)
        return latest

    def leading_to(self, goal: str) -> list[int]:
        """Return the places of the activities that a goal waits for, directly or not."""
        return [place for place, begin in enumerate(self.latest_begins({goal: 0})) if begin < math.inf]
