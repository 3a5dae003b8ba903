"""Define what a plan is made from: the runs that are expected, and the slots that they share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from chainflow.needs.instances import InstanceRef
from chainflow.planning.network import Activity, Hold, HoldKind, Network, SlotUse

NO_WORK = Network((), {})


class OverlapPolicy(NamedTuple):
    """Says what a firing does while another run of its job is live."""

    policy: Literal["wait", "skip", "allow"] = "allow"
    # A later firing takes its place while it waits.
    is_replaced: bool = False
    most_delay: float | None = None
    # It waits only while so many are live, as in a correction.
    most_live: int = 1


_NO_FINISH = "has no known finish"


@dataclass(eq=False, kw_only=True)
class ExpectedRun:
    """This is a run that is live, that has to be restarted, or that is yet to be fired."""

    chain: str
    network: Network = NO_WORK
    instance: InstanceRef | None = None
    job: str | None = None
    planned: float | None = None
    zone: str = "UTC"
    params: Mapping[str, str] = field(default_factory=dict)
    # For people, like "waiting".
    state: str = "planned"
    run_id: int | None = None
    started: float | None = None
    not_before: float = 0
    # The runs that must succeed first, each with the moment at which the need of it times out.
    needs: dict["ExpectedRun", float | None] = field(default_factory=dict)
    overlap: OverlapPolicy = field(default_factory=OverlapPolicy)
    # Set if it is fired by the success of what it needs, or of another job, and not by the clock.
    trigger: Literal["needs", "job"] | None = None
    # Its driver, unless that is a scheduler.
    driver: str | None = None
    # What keeps it from starting, or from going on.
    hold: Hold | None = None
    # By step, and under WHOLE_RUN.
    deadlines: dict[str, float] = field(default_factory=dict)
    # It starts this much later than it could.
    delay: float = 0
    # Whoever asked for the plan may not see its chain.
    is_hidden: bool = False

    def __str__(self) -> str:
        if self.is_hidden:
            return "a run of another chain"
        return f"{self.instance or self.chain}" + (f" (run {self.run_id})" if self.run_id else "")

    @property
    def date(self) -> date | None:
        return self.instance.date if self.instance else None

    def hide(self) -> None:
        """Keep its times, on which others depend, but not its name or what holds it up."""
        self.is_hidden = True
        self.hold = self.hold and self.hold._replace(text=_NO_FINISH, remedy=())
        self.hide_steps(lambda _step: True)

    def hide_steps(self, is_hidden: Callable[[str], bool]) -> None:
        """Leave out what holds some of its steps up, but not that something does."""
        activities = tuple(
            each._replace(hold=each.hold._replace(text=_NO_FINISH, remedy=()))
            if each.hold and is_hidden(each.step)
            else each
            for each in self.network.activities
        )
        self.network = self.network._replace(activities=activities)

    def put_off(self, seconds: float) -> None:
        """Suppose that the run starts or goes on this much later, and that whatever holds it up is over by then."""
        activities = [each._replace(hold=_if_unknown(each.hold)) for each in self.network.activities]
        goals, self.hold = self.network.goals, _if_unknown(self.hold)
        if self.started is None:
            self.delay = seconds
        else:
            activities = [each if each.after else _put_off(each, seconds) for each in activities]
            goals = {name: goal._replace(seconds=goal.seconds + seconds) for name, goal in goals.items()}
        self.network = self.network._replace(activities=tuple(activities), goals=goals)


@dataclass(frozen=True)
class Capacity:
    """Says how many steps may work at once."""

    # Under None for the schedulers, and by its id for any other driver. With workers, by queue instead.
    slots: Mapping[str | None, int]
    pools: Mapping[str, int] = field(default_factory=dict)
    # Set if steps run on workers: the queue of those that name none.
    default_queue: str | None = None

    def queue_of(self, run: ExpectedRun, use: SlotUse) -> str | None:
        """Return the key of the slots that an activity takes one of."""
        return (use.queue or self.default_queue) if self.default_queue else run.driver


def runs_that_trigger(runs: Iterable[ExpectedRun]) -> set[ExpectedRun]:
    """Return the runs whose success may have one of these fired."""
    return {needed for run in runs if run.trigger and not run.run_id for needed in run.needs}


def _if_unknown(hold: Hold | None) -> Hold | None:
    return hold if hold and hold.kind is HoldKind.UNKNOWN_DURATION else None


def _put_off(activity: Activity, seconds: float) -> Activity:
    if activity.is_working:
        return activity._replace(seconds=activity.seconds + seconds)
    return activity._replace(delay=activity.delay + seconds)
