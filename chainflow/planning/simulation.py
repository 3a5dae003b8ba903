"""Play the expected runs forward together, through their needs, their jobs' turns and the slots that they share."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from chainflow.planning.expected import Capacity, ExpectedRun, runs_that_trigger
from chainflow.planning.latest import LatestTimes
from chainflow.planning.network import WHOLE_RUN
from chainflow.planning.slot_queue import SlotGroup, SlotQueue


class _Request(NamedTuple):
    """These are the limits that an activity counts against."""

    course: "Course"
    scope: str | None
    group: SlotGroup


class Course:
    """This is how one run goes in a simulation. What never happens has no time."""

    def __init__(self, run: ExpectedRun, order: int) -> None:
        self.run, self.order, self.activities = run, order, run.network.activities
        # When it starts or, if it has, the present.
        self.start: float | None = None
        self.is_over = False
        # The run whose end it last waited for: one that it needs, or one of its job.
        self.released_by: Course | None = None
        # The run of its job that it was skipped for, or is left waiting for.
        self.behind: Course | None = None
        self.is_skipped = False
        # The need that was not met in time.
        self.timed_out: Course | None = None
        # All these are by the place of an activity.
        self.ends: dict[int, float] = {}
        self.follows: dict[int, int] = {}
        self.got_slot_from: dict[int, tuple[Course, int]] = {}
        self.held: list[int] = []
        self.queued: dict[int, tuple[_Request, float]] = {}
        self.working: dict[int, _Request] = {}

    def end_of(self, goal: str = WHOLE_RUN) -> float | None:
        found = self.run.network.goals.get(goal)
        end = self.ends.get(found.activity) if found else None
        return None if found is None or end is None else end + found.likely


def simulate(
    runs: Sequence[ExpectedRun],
    capacity: Capacity,
    latest: Mapping[ExpectedRun, LatestTimes],
    now: float,
    *,
    at_best: bool,
) -> dict[ExpectedRun, Course]:
    """Play the runs. Whatever is held stays so or, `at_best`, goes on at once and takes no time."""
    return _Simulation(runs, capacity, latest, now, at_best).play()


class _Load:
    """Counts the slots that are taken."""

    def __init__(self, capacity: Capacity) -> None:
        self._slots, self._pools = capacity.slots, capacity.pools
        self._by_queue: Counter[str | None] = Counter()
        self._by_pool: Counter[str | None] = Counter()
        self._by_job: Counter[str] = Counter()
        self._by_scope: Counter[tuple[Course, str | None]] = Counter()

    def count(self, request: _Request, change: int) -> None:
        course, scope, (job, queue, pool) = request
        self._by_queue[queue] += change
        self._by_pool[pool] += change
        self._by_job[job] += change
        self._by_scope[course, scope] += change

    def has_room(self, queue: str | None, pool: str | None) -> bool:
        in_pool = self._pools.get(pool or "", math.inf)
        return self._by_queue[queue] < self._slots.get(queue, 0) and self._by_pool[pool] < in_pool

    def has_room_in_run(self, request: _Request) -> bool:
        limit = request.scope is not None and request.course.run.network.limits.get(request.scope)
        return not limit or self._by_scope[request[:2]] < limit

    def taken_by_job(self, job: str) -> int:
        return self._by_job.get(job, 0)


class _Simulation:
    def __init__(
        self,
        runs: Sequence[ExpectedRun],
        capacity: Capacity,
        latest: Mapping[ExpectedRun, LatestTimes],
        now: float,
        at_best: bool,
    ) -> None:
        self._capacity, self._latest, self._now, self._at_best = capacity, latest, now, at_best
        in_order = sorted(
            runs, key=lambda run: (run.planned or now, run.job or run.chain, run.run_id or math.inf)
        )
        self._courses = {run: Course(run, order) for order, run in enumerate(in_order)}
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = count()
        self._keeping_slots = runs_that_trigger(latest)
        self._load = _Load(capacity)
        self._queue: SlotQueue[_Request, int] = SlotQueue(self._latest_begin)
        # What has become ready at this moment, what has freed a slot, and what a job has fired in answer.
        self._arrived: list[tuple[int, int, _Request]] = []
        self._freed: list[tuple[Course, int, SlotGroup]] = []
        self._fired: dict[Course, None] = {}
        self._dependents: defaultdict[Course, list[Course]] = defaultdict(list)
        # How many things each run still waits for: its needs, and its time.
        self._awaited = {course: len(run.needs) + 1 for run, course in self._courses.items()}
        # For each activity of a run that has started, how many it still waits for, and those that wait for it.
        self._unmet: dict[Course, list[int]] = {}
        self._next: dict[Course, list[list[int]]] = {}
        # By job: its live runs, a heap of those that wait for their turn, and its deferred firings.
        self._live: defaultdict[str | None, dict[Course, None]] = defaultdict(dict)
        self._in_line: defaultdict[str | None, list[tuple[int, Course]]] = defaultdict(list)
        self._deferred: defaultdict[str | None, list[Course]] = defaultdict(list)

    def play(self) -> dict[ExpectedRun, Course]:
        for run, course in self._courses.items():
            for needed in run.needs:
                self._dependents[self._courses[needed]].append(course)
            if run.started is not None:
                self._live[run.job][course] = None
            if self._at_best or not run.hold:
                self._at(max(self._now, run.not_before), self._on_time, course)
        events = self._events
        while events:
            self._now = events[0][0]
            while events and events[0][0] <= self._now:
                *_, happen, arguments = heapq.heappop(events)
                happen(*arguments)
            self._fill_slots()
            # Followers are fired last, since their leader's job has to be seen to first.
            for course in [each for each in self._fired if each.run.trigger != "job"] or list(self._fired):
                del self._fired[course]
                self._at(self._now, self._begin_activities, course)
        for job, in_line in self._in_line.items():
            for _, course in in_line:
                course.behind = next(iter(self._live[job]))
        return self._courses

    def _at(self, moment: float, happen: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._events, (moment, next(self._numbers), happen, arguments))

    def _on_time(self, course: Course) -> None:
        if not course.run.trigger:
            self._fire(course)
        self._on_met(course, None)

    def _on_met(self, course: Course, needed: Course | None) -> None:
        run = course.run
        if needed and (expires := run.needs[needed.run]) is not None and expires <= self._now:
            course.timed_out = needed
            return
        self._awaited[course] -= 1
        if self._awaited[course]:
            return
        if run.trigger:
            self._fire(course)
        course.released_by = needed
        self._at(self._now + run.delay, self._take_turn, course)

    def _fire(self, course: Course) -> None:
        run = course.run
        if run.run_id or run.overlap.policy == "allow" or not self._live[run.job]:
            return
        deferred = self._deferred[run.job]
        if run.overlap.is_replaced and deferred:
            self._skip_if_deferred(deferred[0])
        deferred.append(course)
        if run.overlap.policy == "skip":
            self._skip_if_deferred(course)
        elif run.overlap.most_delay:
            self._at(self._now + run.overlap.most_delay, self._skip_if_deferred, course)

    def _skip_if_deferred(self, course: Course) -> None:
        if course in (deferred := self._deferred[course.run.job]):
            deferred.remove(course)
            course.is_skipped, course.behind = True, next(iter(self._live[course.run.job]))

    def _take_turn(self, course: Course) -> None:
        run = course.run
        if course.is_skipped:
            return
        if run.started is None and run.overlap.policy != "allow" and not self._has_turn(run):
            heapq.heappush(self._in_line[run.job], (course.order, course))
        else:
            self._start(course)

    def _has_turn(self, run: ExpectedRun) -> bool:
        return len(self._live[run.job]) < run.overlap.most_live

    def _start(self, course: Course) -> None:
        course.start = self._now
        self._live[course.run.job][course] = None
        run, ended = course.run, course.released_by
        # A job is fired after the slot of the run before it has gone to another, unless that is kept for an urgent one.
        is_fired = ended and not run.run_id and (run.trigger or ended.run.job == run.job)
        if ended and is_fired and ended.run not in self._keeping_slots:
            self._fired[course] = None
        else:
            self._begin_activities(course)

    def _begin_activities(self, course: Course) -> None:
        self._unmet[course] = [len(activity.after) for activity in course.activities]
        following = self._next[course] = [[] for _ in course.activities]
        for place, activity in enumerate(course.activities):
            for earlier in activity.after:
                following[earlier].append(place)
            if not activity.after:
                self._at(self._now + activity.delay, self._on_ready, course, place)
        if not course.activities:
            self._end_run(course)

    def _on_ready(self, course: Course, place: int) -> None:
        activity, run = course.activities[place], course.run
        if course.is_over:
            return
        if (use := activity.slot) is None:
            self._begin(course, place)
            return
        group = SlotGroup(run.job or run.chain, self._capacity.queue_of(run, use), use.pool)
        request = _Request(course, use.scope, group)
        if activity.is_working:
            self._take_slot(request, place)
        else:
            course.queued[place] = request, self._now
            self._arrived.append((course.order, place, request))

    def _fill_slots(self) -> None:
        if not (self._arrived or self._freed):
            return
        for _, place, request in sorted(self._arrived):
            if not request.course.is_over:
                self._queue.add(request, request.group, place)
        while taken := self._queue.take(self._load):
            request, place = taken
            if request.course.queued.pop(place)[1] < self._now and self._freed:
                same_pool = (each for each in self._freed if each[2].pool == request.group.pool)
                request.course.got_slot_from[place] = next(same_pool, self._freed[0])[:2]
            self._take_slot(request, place)
        self._arrived.clear()
        self._freed.clear()

    def _take_slot(self, request: _Request, place: int) -> None:
        request.course.working[place] = request
        self._load.count(request, +1)
        self._begin(request.course, place)

    def _free_slot(self, course: Course, place: int) -> None:
        if request := course.working.pop(place, None):
            self._load.count(request, -1)
            self._freed.append((course, place, request.group))

    def _begin(self, course: Course, place: int) -> None:
        activity = course.activities[place]
        if activity.hold and not self._at_best:
            course.held.append(place)
        else:
            self._at(self._now + activity.seconds, self._on_end, course, place)

    def _on_end(self, course: Course, place: int) -> None:
        if course.is_over:
            return
        course.ends[place] = self._now
        self._free_slot(course, place)
        goal, unmet = course.run.network.goals.get(WHOLE_RUN), self._unmet[course]
        if place == goal.activity if goal else len(course.ends) == len(unmet):
            self._end_run(course)
            return
        for later in self._next[course][place]:
            unmet[later] -= 1
            if not unmet[later]:
                course.follows[later] = place
                self._at(self._now + course.activities[later].delay, self._on_ready, course, later)

    def _end_run(self, course: Course) -> None:
        course.is_over = True
        for place in list(course.working):
            self._free_slot(course, place)
        for request, _ in course.queued.values():
            self._queue.discard(request)
        if course.end_of() is not None:
            for dependent in self._dependents[course]:
                self._on_met(dependent, course)
        self._pass_turn(course)

    def _pass_turn(self, ended: Course) -> None:
        job = ended.run.job
        live, in_line = self._live[job], self._in_line[job]
        del live[ended]
        while in_line and self._has_turn(in_line[0][1].run):
            _, course = heapq.heappop(in_line)
            if not course.is_skipped:
                course.released_by = ended
                self._start(course)
        self._deferred[job] = [each for each in self._deferred[job] if live and each.start is None]

    def _latest_begin(self, request: _Request, place: int) -> float:
        latest = self._latest.get(request.course.run)
        return latest.begin_of(request.course.activities[place].step) if latest else math.inf
