"""Find out why a run never finishes in a simulation: follow what it waits for, up to the root cause."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from chainflow.needs.components import strong_components
from chainflow.planning.expected import ExpectedRun
from chainflow.planning.network import WHOLE_RUN, Hold, HoldKind
from chainflow.planning.simulation import Course

_WILL_NOT_SUCCEED = Hold(HoldKind.OUTSIDE, "does not succeed if the steps that are left end as usual")
_IN_A_CIRCLE = Hold(HoldKind.FAULT, "is in a circle of runs that wait for one another", ("validate",))


class RootCause(NamedTuple):
    """This is a hold, with the run that has it."""

    run: ExpectedRun
    hold: Hold
    # The place of its activity. None if it holds the run as a whole.
    activity: int | None = None

    def describe(self, seen_from: ExpectedRun | None = None) -> str:
        return f"{'it' if self.run is seen_from else self.run} {self.hold.text}"


class RootCauseFinder:
    """Explains the runs of one simulation, in which whatever was held stayed so."""

    def __init__(self, courses: Mapping[ExpectedRun, Course]) -> None:
        self._courses = courses
        # The steps of unknown duration that never gave their slots back, by pool and by queue.
        self._in_slots: defaultdict[tuple[str, str | None], list[RootCause]] = defaultdict(list)
        for course in courses.values():
            for place, request in course.working.items():
                for key in (("pool", request.group.pool), ("queue", request.group.queue)):
                    self._in_slots[key] += self._held(course, [place])
        self._found: dict[Course, RootCause] = {}
        unfinished = (course for course in courses.values() if course.end_of() is None)
        for group in strong_components(unfinished, self._awaited):
            is_circle = len(group) > 1 or group[0] in self._awaited(group[0])
            for course in group:
                self._found[course] = RootCause(course.run, _IN_A_CIRCLE) if is_circle else self._root(course)

    def find(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> RootCause | None:
        """Return the gravest reason for which a goal is not reached, or None if it is."""
        course = self._courses[run]
        if course.end_of(goal) is not None:
            return None
        if goal and course.start is not None:
            return self._within(course, goal)
        return self._found.get(course)

    def _awaited(self, course: Course) -> list[Course]:
        if course.start is not None or course.timed_out or course.run.hold:
            return []
        others = [self._courses[needed] for needed in course.run.needs] + [course.behind]
        return [other for other in others if other and other.end_of() is None]

    def _root(self, course: Course) -> RootCause:
        run = course.run
        if run.hold:
            return RootCause(run, run.hold)
        if course.start is not None:
            return self._within(course, WHOLE_RUN)
        if above := [self._found[other] for other in self._awaited(course)]:
            return max(above, key=lambda each: (each.hold.kind, -each.hold.since))
        if course.timed_out:
            return RootCause(run, Hold(HoldKind.OUTSIDE, f"times out before {course.timed_out.run} is done"))
        other = course.behind.run if course.behind else "another run"
        return RootCause(
            run, Hold(HoldKind.OUTSIDE, f"is going to be skipped, since {other} will not have ended")
        )

    def _within(self, course: Course, goal: str) -> RootCause:
        run = course.run
        if goal not in run.network.goals:
            unreached = _WILL_NOT_SUCCEED._replace(text=f"does not get to {goal} if its steps end as usual")
            return RootCause(run, unreached if goal else _WILL_NOT_SUCCEED)
        on_the_way = set(run.network.leading_to(goal))
        found = self._held(course, [place for place in course.held if place in on_the_way])
        for place, (request, _) in course.queued.items():
            if place in on_the_way:
                _, queue, pool = request.group
                no_worker = Hold(
                    HoldKind.FAULT, f"has no worker for the queue {queue}", ("worker", "-q", str(queue))
                )
                in_slots = self._held(course, list(course.working))
                in_slots = (
                    in_slots or (pool and self._in_slots["pool", pool]) or self._in_slots["queue", queue]
                )
                found.append(in_slots[0] if in_slots else RootCause(run, no_worker, place))
        return max(found, key=lambda each: each.hold.kind, default=RootCause(run, _WILL_NOT_SUCCEED))

    def _held(self, course: Course, places: list[int]) -> list[RootCause]:
        holds = ((place, course.activities[place].hold) for place in places)
        return [RootCause(course.run, hold, place) for place, hold in holds if hold]
