"""Hold the steps that wait for a slot, so that those behind a full pool or queue cost a tick nothing."""

from collections import OrderedDict, deque
from collections.abc import Callable

from chainflow.engine.handlers.concurrency import SlotGroup, SlotRequest
from chainflow.engine.state.run import LiveRun


class ReadySteps:
    """Lets the groups take turns, and the runs within each group."""

    def __init__(self) -> None:
        self.groups: dict[SlotGroup, OrderedDict[SlotRequest, deque[str]]] = {}
        self._of_run: dict[LiveRun, set[SlotRequest]] = {}

    def add(self, request: SlotRequest, step: str) -> None:
        if request.group not in self.groups:
            self.groups[request.group] = OrderedDict()
        self.groups[request.group].setdefault(request, deque()).append(step)
        self._of_run.setdefault(request.run, set()).add(request)

    def first(self, group: SlotGroup, has_room: Callable[[SlotRequest], bool]) -> SlotRequest | None:
        """Return the request whose turn it is, of those that have room."""
        return next(filter(has_room, self.groups.get(group, ())), None)

    def take(self, request: SlotRequest) -> str:
        """Remove and return the request's next step, and send the request and its group to the back."""
        requests = self.groups.pop(request.group)
        step = requests[request].popleft()
        if requests[request]:
            requests.move_to_end(request)
        else:
            del requests[request]
        if requests:
            self.groups[request.group] = requests
        return step

    def discard(self, run: LiveRun) -> None:
        for request in self._of_run.pop(run, ()):
            if (requests := self.groups.get(request.group)) and requests.pop(request, None) and not requests:
                del self.groups[request.group]
