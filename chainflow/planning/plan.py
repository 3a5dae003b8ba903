"""Answer questions about a set of expected runs. Each answer is worked out when it is first asked for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from chainflow.needs.components import strong_components
from chainflow.planning.expected import Capacity, ExpectedRun
from chainflow.planning.latest import LatestTimes, latest_times
from chainflow.planning.network import WHOLE_RUN
from chainflow.planning.root_causes import RootCause, RootCauseFinder
from chainflow.planning.simulation import Course, simulate

# A deadline that was missed longer ago than this no longer hurries anything.
URGENT_FOR = 86_400
# Deadlines whose slack differs by less than this are equally tight.
_SAME_SLACK = 0.001


class LatestMoment(NamedTuple):
    """This is the moment by which something must happen."""

    at: float
    # A run whose duration is unknown, and that leaves the true moment earlier by that much.
    unknown: ExpectedRun | None


class PlanModel:
    """Predicts the runs as things stand and, where something holds them up, as they would go if it ended now."""

    def __init__(self, runs: Sequence[ExpectedRun], capacity: Capacity, now: float) -> None:
        self.runs, self.capacity, self.now = runs, capacity, now
        self._latest_by_due: dict[float, dict[ExpectedRun, LatestTimes]] = {}

    @cached_property
    def latest(self) -> dict[ExpectedRun, LatestTimes]:
        """Return the latest times of the runs that a deadline depends on."""
        return self._latest_for(self.now - URGENT_FOR, math.inf)

    @cached_property
    def courses(self) -> dict[ExpectedRun, Course]:
        return simulate(self.runs, self.capacity, self.latest, self.now, at_best=False)

    @cached_property
    def at_best(self) -> dict[ExpectedRun, Course]:
        if all(course.end_of() is not None for course in self.courses.values()):
            return self.courses
        return simulate(self.runs, self.capacity, self.latest, self.now, at_best=True)

    def start(self, run: ExpectedRun) -> float | None:
        return self.courses[run].start if run.started is None else run.started

    def finish(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> float | None:
        return self.courses[run].end_of(goal)

    def finish_at_best(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> float | None:
        """Return the finish or, if there is none, the one that the run would have if nothing held it from now on."""
        return self._course_to(run, goal).end_of(goal)

    def root_cause(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> RootCause | None:
        """Return why the run, or its step, has no finish."""
        return None if self.finish(run, goal) is not None else self._root_causes.find(run, goal)

    def finish_range(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> tuple[float, float, float] | None:
        """Return the earliest, the likely and the latest finish or, with none, those that are possible at best."""
        course = self._course_to(run, goal)
        if (likely := course.end_of(goal)) is None:
            return None
        below, above = (
            self._margins[run] if course.released_by or course.got_slot_from or run.needs else (0, 0)
        )
        _, _, low, middle, high = run.network.goals[goal]
        return max(self.now, likely - below + low - middle), likely, likely + above + high - middle

    def latest_start(self, run: ExpectedRun) -> float | None:
        """Return the last moment at which the run can start or, if it is held up on its way, go on."""
        latest, cause = self.latest.get(run), self.root_cause(run)
        if latest is None or latest.unknown:
            return None
        if run.started is None or run.hold:
            return latest.start
        if (slack := self.slack(run)) is not None:
            return run.started + slack
        place = cause.activity if cause and cause.run is run else None
        return latest.start if place is None or latest.begins[place] == math.inf else latest.begins[place]

    def slack(self, run: ExpectedRun) -> float | None:
        """Return by how much the run can be delayed, with every deadline at or below it still met."""
        if (latest := self.latest.get(run)) is None or latest.unknown:
            return None
        finishes = [
            (end, self.finish(run, goal)) for goal, end in latest.ends.items() if goal in run.network.goals
        ]
        slacks = [end - finish for end, finish in finishes if finish is not None]
        return min(slacks) if slacks and len(slacks) == len(finishes) else None

    def overruns(self, run: ExpectedRun, limits: Mapping[str, float]) -> bool:
        """Tell whether the run gets to one of these goals too late, even if nothing holds it from now on."""
        return any((self.finish_at_best(run, goal) or 0) > limit for goal, limit in limits.items())

    def go_on_by(self, run: ExpectedRun, goal: str, due: float, cause: RootCause) -> LatestMoment | None:
        """Return when what holds a run up must go on, for one of its deadlines. None if that would not be enough."""
        if (finish := self.at_best[run].end_of(goal)) is None:
            return None
        latest = self._latest_of(cause.run, run, goal, due)
        if (
            latest
            and (at := latest.start if cause.activity is None else latest.begins[cause.activity]) < math.inf
        ):
            return LatestMoment(at, latest.unknown)
        # It is in the way by its slot or by its turn, and not by a need.
        own = self.latest.get(run)
        return LatestMoment(self.now + due - finish, own.unknown if own else None)

    def finish_by(self, needed: ExpectedRun, run: ExpectedRun, goal: str, due: float) -> LatestMoment | None:
        """Return when a run further up must finish, for one of the deadlines of `run`."""
        latest = self._latest_of(needed, run, goal, due)
        return (
            LatestMoment(latest.ends[WHOLE_RUN], latest.unknown)
            if latest and WHOLE_RUN in latest.ends
            else None
        )

    def steps_to(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> list[str]:
        """Return the steps of a run that decide when it gets to the goal, in order."""
        course, steps = self._course_to(run, goal), []
        place = found.activity if (found := run.network.goals.get(goal)) else None
        while place is not None:
            steps.append(course.activities[place].step)
            holder, other = course.got_slot_from.get(place, (None, None))
            place = other if holder is course else course.follows.get(place)
        return [step for step in dict.fromkeys(reversed(steps)) if step]

    def runs_to(self, run: ExpectedRun, goal: str = WHOLE_RUN) -> list[ExpectedRun]:
        """Return the runs that decide when this one gets to the goal, in order, and lastly itself."""
        return list(dict.fromkeys(self._back_from(run, goal)))[::-1]

    def critical_paths(self, among: Sequence[ExpectedRun]) -> list[list[ExpectedRun]]:
        """Return the paths to the tightest deadline and to each that is lost. With none, that to the last finish."""
        goals = [
            (due - finish, run, goal)
            for run in among
            for goal, due in run.deadlines.items()
            if (finish := self.finish_at_best(run, goal)) is not None and due > self.now - URGENT_FOR
        ]
        limit = max(0, min((slack for slack, _, _ in goals), default=0) + _SAME_SLACK)
        if not goals:
            goals = [(-finish, run, WHOLE_RUN) for run in among if (finish := self.finish(run)) is not None]
            limit = min((order for order, _, _ in goals), default=0) + _SAME_SLACK
        tightest = sorted((each for each in goals if each[0] < limit), key=lambda each: each[0])
        return [self.runs_to(run, goal) for _, run, goal in tightest]

    @cached_property
    def _root_causes(self) -> RootCauseFinder:
        return RootCauseFinder(self.courses)

    def _course_to(self, run: ExpectedRun, goal: str) -> Course:
        return self.at_best[run] if self.finish(run, goal) is None else self.courses[run]

    def _back_from(self, run: ExpectedRun, goal: str) -> Iterator[ExpectedRun]:
        course: Course | None = self._course_to(run, goal)
        cause = self.root_cause(run, goal)
        while course:
            yield course.run
            found = course.run.network.goals.get(goal)
            place, goal = found.activity if found else None, WHOLE_RUN
            while place is not None:
                if place in course.got_slot_from:
                    course, place = course.got_slot_from[place]
                    yield course.run
                else:
                    place = course.follows.get(place)
            # What holds a run up decides its finish, even if there would be time to spare once that goes on.
            held_by = (each for each in course.run.needs if cause and self.root_cause(each) == cause)
            course = self.at_best[needed] if (needed := next(held_by, None)) else course.released_by

    def _latest_for(self, first: float, last: float) -> dict[ExpectedRun, LatestTimes]:
        """Return the latest times by the deadlines that fall in a span."""
        every = (
            (run, {goal: due for goal, due in run.deadlines.items() if first <= due <= last})
            for run in self._with_deadlines
        )
        return latest_times({run: deadlines for run, deadlines in every if deadlines}, self.capacity)

    @cached_property
    def _with_deadlines(self) -> list[ExpectedRun]:
        return [run for run in self.runs if run.deadlines]

    def _latest_of(self, needed: ExpectedRun, run: ExpectedRun, goal: str, due: float) -> LatestTimes | None:
        if needed is run:
            return latest_times({run: {goal: due}}, self.capacity)[run]
        # With the others that are due then, since they may well want the same slots.
        if due not in self._latest_by_due:
            self._latest_by_due[due] = self._latest_for(due, due)
        return self._latest_by_due[due].get(needed)

    @cached_property
    def _margins(self) -> dict[ExpectedRun, tuple[float, float]]:
        """Return by how much each run may get going earlier and later, by the ranges of those that it waits for."""

        def awaited(run: ExpectedRun) -> list[ExpectedRun]:
            course = self._course_to(run, WHOLE_RUN)
            others = [course.released_by, *(holder for holder, _ in course.got_slot_from.values())]
            return [*run.needs, *(other.run for other in others if other and other is not course)]

        margins: dict[ExpectedRun, tuple[float, float]] = {}
        for group in strong_components(self.runs, awaited):
            for run in group:
                start = self._course_to(run, WHOLE_RUN).start or self.now
                earliest, latest = max(self.now, run.not_before), start
                for other in awaited(run):
                    end = self.finish_at_best(other)
                    if other in margins and end is not None:
                        (below, above), goal = margins[other], other.network.goals[WHOLE_RUN]
                        earliest = max(earliest, min(end, start) - below + goal.low)
                        latest = max(latest, min(end, start) + above + goal.high)
                margins[run] = max(0, start - earliest), latest - start
        return margins
