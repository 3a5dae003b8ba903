"""Decide which step gets the next free slot. The driver and the plan both ask here, so they agree on the order.

The step that must begin soonest for a deadline to be met goes first. Otherwise the jobs take turns, led by the one
that holds fewest slots, and so do the runs of a job.
"""

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, NamedTuple, Protocol, TypeVar

# The step whose turn it is lets so many urgent runs, or steps, go first. It then gets a slot, so that nothing starves.
MOST_RUNS_AHEAD, MOST_STEPS_AHEAD = 8, 64

_Request = TypeVar("_Request", bound=Hashable)
_Step = TypeVar("_Step")
_Asking = TypeVar("_Asking", contravariant=True)


class SlotGroup(NamedTuple):
    """The limits that the attempts of many runs may share."""

    # The job, or else the chain, whose fair share the slots come out of.
    job: str
    # None for this machine.
    queue: str | None
    pool: str | None


class Room(Protocol[_Asking]):
    """Tells the queue which slots are free."""

    def has_room(self, queue: str | None, pool: str | None) -> bool: ...

    def has_room_in_run(self, request: _Asking) -> bool: ...

    def taken_by_job(self, job: str) -> int: ...


@dataclass(eq=False)
class _Waiting(Generic[_Request, _Step]):
    """These are the steps of one run that want the same kind of slot, in the order in which they became ready."""

    request: _Request
    group: SlotGroup
    steps: deque[_Step] = field(default_factory=deque)
    latest_begin: float = math.inf


@dataclass(eq=False)
class _Lane(Generic[_Request, _Step]):
    """This holds all that waits for one queue and one pool, so that a full one costs nothing to pass over."""

    # For each job, the number of its turn and its runs. The one whose turn is next comes first.
    jobs: OrderedDict[str, tuple[int, OrderedDict[_Waiting[_Request, _Step], None]]] = field(
        default_factory=OrderedDict
    )
    # A heap. An entry whose run no longer waits is dropped when it comes to the top.
    urgent: list[tuple[float, int, _Waiting[_Request, _Step]]] = field(default_factory=list)
    # Those that have gone ahead of the step whose turn it is, once for each step.
    gone_ahead: list[_Request] = field(default_factory=list)


class SlotQueue(Generic[_Request, _Step]):
    """Holds the steps that wait for a slot. What it costs to pick one does not depend on how many wait."""

    def __init__(self, latest_begin: Callable[[_Request, _Step], float]) -> None:
        """`latest_begin` gives infinity for a step that no deadline depends on."""
        self._latest_begin = latest_begin
        self._waiting: dict[_Request, _Waiting[_Request, _Step]] = {}
        self._lanes: dict[tuple[str | None, str | None], _Lane[_Request, _Step]] = {}
        self._numbers = count()

    def add(self, request: _Request, group: SlotGroup, step: _Step) -> None:
        lane = self._lanes.get(group[1:]) or self._lanes.setdefault(group[1:], _Lane())
        if (waiting := self._waiting.get(request)) is None:
            waiting = self._waiting[request] = _Waiting(request, group)
            if group.job not in lane.jobs:
                lane.jobs[group.job] = next(self._numbers), OrderedDict()
            lane.jobs[group.job][1][waiting] = None
        waiting.steps.append(step)
        self._rank(lane, waiting, self._latest_begin(request, step))

    def rank_anew(self) -> None:
        """Ask again when each step must begin."""
        for lane in self._lanes.values():
            lane.urgent.clear()
        for request, waiting in self._waiting.items():
            waiting.latest_begin = math.inf
            latest_begin = min(self._latest_begin(request, step) for step in waiting.steps)
            self._rank(self._lanes[waiting.group[1:]], waiting, latest_begin)

    def take(self, room: Room[_Request]) -> tuple[_Request, _Step] | None:
        """Remove and return the step that is to have a slot, or None if there is room for none."""
        lanes = [lane for key, lane in self._lanes.items() if room.has_room(*key)]
        if not (in_turn := [found for lane in lanes if (found := _next_in_turn(lane, room))]):
            return None
        chosen = min(in_turn)[-1]
        lane = self._lanes[chosen.group[1:]]
        urgent = min(filter(None, (_most_urgent(each, room) for each in lanes)), default=None)
        if urgent and urgent[0] < chosen.latest_begin and _may_go_ahead(urgent[-1].request, lane.gone_ahead):
            chosen = urgent[-1]
            lane.gone_ahead.append(chosen.request)
        else:
            lane.gone_ahead.clear()
        step = chosen.steps.popleft()
        self._send_to_back(chosen)
        return chosen.request, step

    def discard(self, request: _Request) -> None:
        if waiting := self._waiting.get(request):
            waiting.steps.clear()
            self._remove(waiting)

    def _rank(
        self, lane: _Lane[_Request, _Step], waiting: _Waiting[_Request, _Step], latest_begin: float
    ) -> None:
        if latest_begin < waiting.latest_begin:
            waiting.latest_begin = latest_begin
            heapq.heappush(lane.urgent, (latest_begin, next(self._numbers), waiting))

    def _send_to_back(self, waiting: _Waiting[_Request, _Step]) -> None:
        jobs, job = self._lanes[waiting.group[1:]].jobs, waiting.group.job
        runs = jobs.pop(job)[1]
        jobs[job] = next(self._numbers), runs
        runs.move_to_end(waiting)
        if not waiting.steps:
            self._remove(waiting)

    def _remove(self, waiting: _Waiting[_Request, _Step]) -> None:
        group, jobs = waiting.group, self._lanes[waiting.group[1:]].jobs
        del self._waiting[waiting.request], jobs[group.job][1][waiting]
        if not jobs[group.job][1]:
            del jobs[group.job]
        if not jobs:
            del self._lanes[group[1:]]


def _may_go_ahead(request: _Request, gone_ahead: list[_Request]) -> bool:
    return len(gone_ahead) < MOST_STEPS_AHEAD and len({request, *gone_ahead}) <= MOST_RUNS_AHEAD


def _next_in_turn(
    lane: _Lane[_Request, _Step], room: Room[_Request]
) -> tuple[int, int, _Waiting[_Request, _Step]] | None:
    """Find the run whose turn it is. Only jobs that hold a slot are passed over, so the search is short."""
    best = None
    for job, (turn, runs) in lane.jobs.items():
        taken = room.taken_by_job(job)
        if best is None or taken < best[0]:
            if waiting := next((each for each in runs if room.has_room_in_run(each.request)), None):
                best = taken, turn, waiting
            if waiting and not taken:
                break
    return best


def _most_urgent(
    lane: _Lane[_Request, _Step], room: Room[_Request]
) -> tuple[float, int, _Waiting[_Request, _Step]] | None:
    heap, without_room = lane.urgent, []
    while heap and not (heap[0][-1].steps and room.has_room_in_run(heap[0][-1].request)):
        if (entry := heapq.heappop(heap))[-1].steps:
            without_room.append(entry)
    found = heap[0] if heap else None
    for entry in without_room:
        heapq.heappush(heap, entry)
    return found
