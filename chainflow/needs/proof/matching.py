"""Resolve a need for many instances at once.

This gives what `BoundNeed.resolve` gives for one. Most chains of a workspace run on the same days, so each result is
kept under the dates that went into it, and is shared.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.needs.bound_need import MAX_INSTANCES, BoundNeed
from chainflow.needs.instances import FurtherParams, InstanceRef, further_param_names
from chainflow.needs.planned_dates import PlannedDates
from chainflow.needs.planner import DatePlanner
from chainflow.protocols.errors import BadInput

# Of a chain whose parameters must be rendered for each instance. Two years of one every 15 minutes are within it.
MAX_RENDERED_INSTANCES = 100_000

# This tells the instances of one chain apart. A `Keys` is sorted.
Key = tuple[date, FurtherParams]
Keys = tuple[Key, ...]


@dataclass(eq=False)
class Match:
    """A match pairs instances that have a need with the other chain's instances that they wait for."""

    # Those in the past are left out, and so is an instance that waits for none.
    targets: dict[Key, Keys] = field(default_factory=dict)
    # The instances for which the other chain plans nothing.
    unplanned: list[Key] = field(default_factory=list)
    # The instances for which the need cannot be worked out, with the reason.
    errors: dict[Key, str] = field(default_factory=dict)

    @cached_property
    def needed(self) -> frozenset[Key]:
        return frozenset().union(*self._distinct_targets.values())

    @cached_property
    def reach(self) -> int:
        """Return by how many days a target lies after its instance at most. It is negative if all lie before."""
        return max(((found[-1][0] - key[0]).days for key, found in self.targets.items()), default=-1)

    @cached_property
    def waiting_for(self) -> Mapping[Key, list[Key]]:
        """Return the reverse of `targets`."""
        waiting = defaultdict(list)
        for key, found in self.targets.items():
            for target in found:
                waiting[target].append(key)
        return dict(waiting)

    @property
    def _distinct_targets(self) -> dict[int, Keys]:
        """All dates of a month share one tuple for their need of that month."""
        return {id(found): found for found in self.targets.values()}


@dataclass(eq=False)
class _DateRanges:
    """These are the first and the last date that a need covers, for each instance."""

    by_key: dict[Key, tuple[date, date]] = field(default_factory=dict)
    errors: dict[Key, str] = field(default_factory=dict)

    @cached_property
    def span(self) -> tuple[date, date]:
        firsts, lasts = zip(*self.by_key.values(), strict=True)
        return min(firsts), max(lasts)


class Matcher:
    """Lists instances and matches needs. It can serve several versions of a workspace's chains."""

    def __init__(self) -> None:
        self._each_key: dict[Key, Key] = {}
        self._keys: dict[Hashable, Keys] = {}
        self._ranges: dict[Hashable, _DateRanges] = {}
        self._matches: dict[Hashable, Match] = {}

    def instances(
        self, planner: DatePlanner, chain: Chain, first: date, last: date, wanted: FurtherParams = ()
    ) -> Keys:
        """Return the planned instances in a span. If the dates are unknown, each counts. Raises BadInput."""
        dates = planner.planned_dates(chain, wanted)
        every = map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
        if not (days := tuple(dates.between(first, last) if dates else every)):
            return ()
        if not all(plan.params.are_fixed for plan in planner.job_plans(chain, wanted)):
            return self._shared(_rendered_instances(planner, chain, days, wanted))
        days_by_params = []
        for instance in planner.possible_instances(chain, first, wanted):
            own = planner.planned_dates(chain, instance.params)
            own_days = days if own is None or own is dates else tuple(own.between(first, last))
            days_by_params.append((own_days, instance.params))
        if (layout := tuple(days_by_params)) not in self._keys:
            self._keys[layout] = self._shared((day, params) for each, params in layout for day in each)
        return self._keys[layout]

    def match(self, planner: DatePlanner, bound: BoundNeed, keys: Keys, first_open: date) -> Match:
        """Match a need for these instances. The other chain's past ends before `first_open`. Raises BadInput."""
        groups, errors = _by_wanted_params(bound, keys)
        parts = [self._match(planner, bound, each, wanted, first_open) for wanted, each in groups.items()]
        return self.merged([*parts, Match(errors=errors)] if errors else parts)

    def merged(self, parts: Sequence[Match]) -> Match:
        if len(parts) == 1:
            return parts[0]
        if (whole := self._matches.get(tuple(parts))) is None:
            whole = self._matches[tuple(parts)] = Match()
            for part in parts:
                whole.targets |= part.targets
                whole.unplanned += part.unplanned
                whole.errors |= part.errors
        return whole

    def _shared(self, keys: Iterable[Key]) -> Keys:
        """Sort keys, and use one object for all that are equal. That halves the time of looking one up."""
        return tuple(sorted(self._each_key.setdefault(key, key) for key in keys))

    def _match(
        self, planner: DatePlanner, bound: BoundNeed, keys: Keys, wanted: FurtherParams, first_open: date
    ) -> Match:
        dates = planner.planned_dates(bound.other, wanted)
        if dates is None and bound.need.uses_planned_dates:
            return Match(errors=dict.fromkeys(keys, bound.unknown_dates_message))
        ranges = self._date_ranges(bound, keys, dates)
        theirs = self.instances(planner, bound.other, *ranges.span, wanted) if ranges.by_key else ()
        if (match := self._matches.get(inputs := (ranges, theirs, first_open))) is None:
            match = self._matches[inputs] = _look_up(*inputs)
        return match

    def _date_ranges(self, bound: BoundNeed, keys: Keys, dates: PlannedDates | None) -> _DateRanges:
        chain, first, last = bound.chain, keys[0][0], keys[-1][0]
        # Apart from our own instances, this is all that the ranges depend on.
        if dates and bound.need.date in ("latest", "previous"):
            context: Hashable = dates.previous(first), *dates.between(first, last)
        else:
            context = chain.date_param, *(chain.spec.params[name].type for name in further_param_names(chain))
        if (ranges := self._ranges.get(inputs := (keys, bound.need.date, context))) is None:
            ranges = self._ranges[inputs] = _DateRanges()
            for key in keys:
                try:
                    ranges.by_key[key] = bound.date_range(InstanceRef(chain.name, *key), dates)
                except BadInput as error:
                    ranges.errors[key] = str(error)
        return ranges


def _rendered_instances(
    planner: DatePlanner, chain: Chain, days: Sequence[date], wanted: FurtherParams
) -> Iterable[Key]:
    on_day = planner.planned_instances if planner.planned_dates(chain, wanted) else planner.possible_instances
    if days[1:] and len(on_day(chain, days[len(days) // 2], wanted)) * len(days) > MAX_RENDERED_INSTANCES:
        raise BadInput(
            f"{chain.name} has over {MAX_RENDERED_INSTANCES:,} instances up to {days[-1]}, the limit of the proof."
            " Give a shorter --horizon."
        )
    return ((day, each.params) for day in days for each in on_day(chain, day, wanted))


def _by_wanted_params(bound: BoundNeed, keys: Keys) -> tuple[dict[FurtherParams, Keys], dict[Key, str]]:
    """Group instances by the other chain's parameters that they want. The second result has those that fail."""
    if not (theirs := further_param_names(bound.other)):
        return {(): keys}, {}
    sees_date = bound.chain.date_param in set(theirs).union(
        *map(templates.names_used, bound.need.params.values())
    )
    known: dict[Hashable, FurtherParams] = {}
    groups, errors = defaultdict(list), {}
    for key in keys:
        try:
            if (seen := key if sees_date else key[1]) not in known:
                known[seen] = bound.wanted_params(InstanceRef(bound.chain.name, *key))
            groups[known[seen]].append(key)
        except BadInput as error:
            errors[key] = str(error)
    return {wanted: tuple(group) for wanted, group in groups.items()}, errors


def _look_up(ranges: _DateRanges, theirs: Keys, first_open: date) -> Match:
    match, days = Match(errors=dict(ranges.errors)), [day for day, _ in theirs]
    past = bisect_left(days, first_open)
    covered, count, found = None, 0, theirs
    for key, date_range in ranges.by_key.items():
        if date_range != covered:
            begin, end = bisect_left(days, date_range[0]), bisect_right(days, date_range[1])
            covered, count, found = date_range, end - begin, theirs[max(begin, past) : end]
        if count <= 0:
            match.unplanned.append(key)
        elif count > MAX_INSTANCES:
            match.errors[key] = f"that is over {MAX_INSTANCES:,} instances, the limit of one need."
        elif found:
            match.targets[key] = found
    return match
