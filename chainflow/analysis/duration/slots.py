"""Bound the time that steps wait for a slot, under a chain's `max_parallel`, its pools and its partitions' own limits.

A step waits only while one of its limits is reached. Nothing here assumes an order in which waiting steps get a slot.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from chainflow.analysis.duration.latest import LatestStepTimes
from chainflow.analysis.duration.limits import Millis, StepLimits
from chainflow.definitions.partitions import MAX_PARTS

# Stands where a pool's name would, for the chain's `max_parallel`.
RUN = ""
# In a larger chain, a step is taken to compete even with those that come after it, which is quicker to work out.
_MOST_STEPS_COMPARED = 2000


class Demand(NamedTuple):
    """A step has at most so many attempts of this length, and so many of them at once."""

    length: Millis
    attempts: int
    at_once: int


# For each pool and for RUN: how many steps have each demand.
Demands = Mapping[str, Counter[Demand]]


def demand_of(step: StepLimits, *, less_one_part: bool = False) -> Demand:
    parts = int(min(step.parts, MAX_PARTS)) - less_one_part
    planning = step.is_planned and not less_one_part
    attempts = (parts + planning) * (len(step.retry_delays) + 1)
    return Demand(step.attempt, attempts, int(min(parts, step.parts_at_once)))


def time_full(demands: Counter[Demand], slots: float) -> Millis:
    """Return for how long these demands can keep all of the slots taken.

    They cannot for longer than their work lasts, nor than it does in the slot that gets the fewest attempts. The
    same holds for the other slots if the longest attempts are given some for good.
    """
    left = sorted(
        (Demand(d.length, d.attempts * n, d.at_once * n) for d, n in demands.items() if n), reverse=True
    )
    if sum(demand.at_once for demand in left) < slots:
        return 0
    shortest = math.inf
    while slots > 0:
        fewest, longest_share = sum(demand.attempts for demand in left) // slots, 0.0
        for length, attempts, _ in left:
            if taken := min(attempts, fewest):
                longest_share, fewest = longest_share + taken * length, fewest - taken
        shortest = min(shortest, longest_share, _work(Counter(left)) / slots)
        slots -= left.pop(0).at_once
    return shortest if shortest == math.inf else math.ceil(shortest)


class SlotWaits:
    """This bounds the waits of the steps that can start in `order`.

    `sizes` has the slots of each pool and of RUN, `demands` what each step asks of them with the chain nested in it,
    and `outside` what the chains around this one may ask of the pools meanwhile.
    """

    def __init__(
        self,
        order: LatestStepTimes,
        limits: Mapping[str, StepLimits],
        sizes: Mapping[str, int],
        demands: Mapping[str, Demands],
        outside: Demands,
    ) -> None:
        self.order, self._limits, self._demands, self._outside = order, limits, demands, outside
        self._totals: defaultdict[str, Counter[Demand]] = defaultdict(Counter)
        # The steps that have a demand so many times, with a bit for each.
        self._alike: defaultdict[str, defaultdict[tuple[Demand, int], int]] = defaultdict(
            lambda: defaultdict(int)
        )
        for step in order.begins:
            for name, asked in demands[step].items():
                self._totals[name].update(asked)
                for each in asked.items():
                    self._alike[name][each] |= order.bits[step]
        for name, asked in outside.items():
            self._totals[name].update(asked)
        # Those that can be reached while a step waits.
        self.sizes = {name: size for name, size in sizes.items() if self._most_at_once(name, sizes) > size}
        self._waits: dict[tuple[str, str], Millis] = {}

    def of(self, step: str, *, except_for: str | None = None) -> Millis:
        """Return how long all the attempts of a step, or of its last part, can wait together."""
        limits = self._limits[step]
        shared = [name for name in (RUN, limits.pool) if limits.takes_slot and name in self.sizes]
        waits = [self._wait_for(step, str(name)) for name in shared if name != except_for]
        if all(limits.parts_at_once < self.sizes[str(name)] for name in shared):
            waits.append(time_full(Counter([demand_of(limits, less_one_part=True)]), limits.parts_at_once))
        return sum(waits)

    def share_of_work(self, name: str) -> Millis:
        """Return how long the slots of this limit would take for all the work, if it were spread evenly."""
        return _work(self._totals[name]) / self.sizes[name]

    def share_of_step(self, name: str, step: str) -> Millis:
        """Return what the attempts of this step, or of one of its parts, add to `share_of_work`."""
        limits = self._limits[step]
        is_limited = limits.takes_slot and name in (RUN, limits.pool)
        return limits.attempt * (len(limits.retry_delays) + 1) / self.sizes[name] if is_limited else 0

    def competing_with(self, step: str, name: str) -> Counter[Demand]:
        """Return the demands on a limit of all else that can be active together with the step."""
        apart = self.order.begins[step].after | self.order.bits[step] | self._later.get(step, 0)
        found = Counter(self._outside.get(name, ()))
        for (demand, times), steps in self._alike[name].items():
            found[demand] += times * (steps & ~apart).bit_count()
        return +found

    def _wait_for(self, step: str, name: str) -> Millis:
        if (step, name) not in self._waits:
            others = self.competing_with(step, name)
            others[demand_of(self._limits[step], less_one_part=True)] += 1
            self._waits[step, name] = time_full(others, self.sizes[name])
        return self._waits[step, name]

    def _most_at_once(self, name: str, sizes: Mapping[str, int]) -> int:
        """Count the attempts that could want these slots at once, and that the other limits would let have them."""
        by_pool: Counter[str | None] = Counter()
        for step in self.order.begins:
            if (limits := self._limits[step]).takes_slot:
                by_pool[limits.pool] += demand_of(limits).at_once
        if name == RUN:
            return sum(
                min(count, sizes.get(pool, count) if pool else count) for pool, count in by_pool.items()
            )
        own, total = by_pool[name], sum(d.at_once * n for d, n in self._totals[name].items())
        # Of two equal limits on the same steps, one must count.
        return total - own + min(own, sizes.get(RUN, own) + 1)

    @cached_property
    def _later(self) -> dict[str, int]:
        """Return, for each step, those that start only after it has completed."""
        steps, begins = list(self.order.bits), self.order.begins
        if len(steps) > _MOST_STEPS_COMPARED:
            return {}
        rows = [f"{begins[step].after if step in begins else 0:0{len(steps)}b}" for step in reversed(steps)]
        columns = (int("".join(column), 2) for column in zip(*rows, strict=True))
        return dict(zip(reversed(steps), columns, strict=True))


def _work(demands: Counter[Demand]) -> Millis:
    return sum(d.length * d.attempts * count for d, count in demands.items() if d.attempts and count)
