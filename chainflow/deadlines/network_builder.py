"""Turn the projection of a run into a network, which a plan can play beside other runs without their rules."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from chainflow.deadlines.estimates import Estimate
from chainflow.deadlines.projection import ProjectedRule, Projection, RunPosition
from chainflow.definitions.chain import Chain
from chainflow.planning.network import WHOLE_RUN, Activity, Goal, Hold, HoldKind, Network, SlotUse
from chainflow.rules.syntax import Otherwise, Start, step_tests

_MAX_CONDITION = 120


class StepShape(NamedTuple):
    """This is what a network needs to know of a step, besides how long it takes."""

    # How many slots it takes at once.
    slots: int = 0
    # What holds it before it begins, while it is under way, and before the rules see its result.
    before: Hold | None = None
    during: Hold | None = None
    after: Hold | None = None
    # The run that a `chain` step stands for.
    nested: Network | None = None


class NetworkBuilder:
    """Builds one network. Each step waits for those that its rule named and that had ended when the rule fired."""

    def __init__(
        self,
        chain: Chain,
        projection: Projection,
        position: RunPosition,
        shape_of: Callable[[str], StepShape],
    ) -> None:
        self._chain, self._projection, self._position, self._shape_of = chain, projection, position, shape_of
        self._activities: list[Activity] = []
        self._limits: dict[str, int] = {}
        self._rank = {step: rank for rank, step in enumerate(projection.ends)}
        # The place of the activity that ends each step, and of those that each rule waits for.
        self._last_of: dict[str, int] = {}
        self._stopped: dict[str, int] = {}
        self._awaited: dict[ProjectedRule, tuple[int, ...]] = {}
        self._has_started = position.has_started

    def build(self, estimates: Mapping[str, Estimate | None], max_parallel: int | None) -> Network:
        """Return the network, stretched so that it ends when the run is estimated to. `estimates` are by goal."""
        projection, whole = self._projection, estimates.get(WHOLE_RUN)
        for step in projection.begins:
            self._add_step(step)
        stretch = whole.likely / projection.end if whole and projection.end else 1
        goals = {}
        for name, estimate in estimates.items():
            if estimate:
                place = self._end_of(name) if name else self._join(self._after(projection.ended_by))
                end = stretch * (projection.ends[name] if name else projection.end or 0)
                goals[name] = Goal(place, estimate.likely, *(bound - end for bound in estimate))
        activities = (
            self._activities if stretch == 1 else (_stretched(each, stretch) for each in self._activities)
        )
        return Network(tuple(activities), goals, self._limits | ({"": max_parallel} if max_parallel else {}))

    def _add_step(self, step: str) -> None:
        projection, shape = self._projection, self._shape_of(step)
        cause = projection.started_by.get(step)
        after, delay = self._after(cause), self._position.waiting.get(step, 0)
        if cause and isinstance(cause.rule.action, Start) and step not in self._chain.rule_set.skipped:
            delay = cause.rule.action.delay.total_seconds()
        if shape.before:
            after = (self._add(Activity(step, after=after, hold=shape.before)),)
        seconds = projection.ends.get(step, projection.until) - projection.begins[step]
        if shape.nested:
            last = self._add_nested(Activity(step, seconds, after, delay), shape.nested)
        else:
            definition, is_working = self._chain.steps[step], step in self._position.working
            # The run's own limit is in the duration of a partitioned step already, so one share counts against it.
            uses: list[SlotUse | None] = [
                SlotUse(definition.pool, definition.queue, None if n else "") for n in range(shape.slots)
            ]
            shares = (
                Activity(step, seconds, after, delay, use, is_working, shape.during) for use in uses or [None]
            )
            last = self._join(map(self._add, shares))
        self._last_of[step] = (
            self._add(Activity(step, after=(last,), hold=shape.after)) if shape.after else last
        )

    def _add_nested(self, whole: Activity, nested: Network) -> int:
        goal, first, prefix = nested.goals[WHOLE_RUN], len(self._activities), f"{whole.step}."
        stretch = whole.seconds / goal.seconds if goal.seconds else 1
        self._limits |= {prefix + scope: limit for scope, limit in nested.limits.items()}
        for each in (_stretched(each, stretch) for each in nested.activities):
            use = each.slot
            self._add(
                each._replace(
                    step=whole.step,
                    after=tuple(first + place for place in each.after) or whole.after,
                    delay=each.delay + (0 if each.after else whole.delay),
                    slot=use._replace(scope=prefix + use.scope) if use and use.scope is not None else use,
                )
            )
        return first + goal.activity

    def _after(self, cause: ProjectedRule | None) -> tuple[int, ...]:
        if cause is None:
            return ()
        if cause not in self._awaited:
            condition = cause.rule.condition
            named = (
                self._rank if isinstance(condition, Otherwise) else [t.step for t in step_tests(condition)]
            )
            ended = [step for step in named if self._rank.get(step, cause.ended) < cause.ended]
            places = tuple(map(self._end_of, dict.fromkeys(filter(None, [*ended, cause.last]))))
            if cause.is_polled:
                verb = "polls" if self._has_started and not places else "is going to poll"
                text = f"{verb} until {cause.rule.condition_text[:_MAX_CONDITION]} (line {cause.rule.line})"
                places = (self._add(Activity(after=places, hold=Hold(HoldKind.OUTSIDE, text))),)
            # A rule that joins many steps may also start many.
            self._awaited[cause] = (self._join(places),) if places else ()
        return self._awaited[cause]

    def _end_of(self, step: str) -> int:
        if (cause := self._projection.stopped_by.get(step)) is None:
            return self._last_of[step]
        if step not in self._stopped:
            self._stopped[step] = self._add(Activity(step, after=self._after(cause)))
        return self._stopped[step]

    def _join(self, places: Iterable[int]) -> int:
        every = tuple(places)
        return every[0] if len(every) == 1 else self._add(Activity(after=every))

    def _add(self, activity: Activity) -> int:
        self._activities.append(activity)
        return len(self._activities) - 1


def _stretched(activity: Activity, factor: float) -> Activity:
    return activity._replace(seconds=activity.seconds * factor, delay=activity.delay * factor)
