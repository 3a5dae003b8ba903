"""Find the runs that cannot start before their deadline, or before a need's timeout, even if no run takes time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chainflow.analysis.findings import Severity
from chainflow.definitions.chain import Chain
from chainflow.needs.chain_graph import ChainDependency
from chainflow.needs.proof.due_times import DueTimes
from chainflow.needs.proof.findings import (
    NeedEdit,
    NeedFinding,
    dates_of,
    file_and_line,
    hop_lines,
    more_dates,
    other_chains_line,
    run_name,
)
from chainflow.needs.proof.instance_graph import Hop, InstanceGraph, Node, instance_of
from chainflow.needs.proof.matching import Key
from chainflow.needs.proof.ordering import GroupOrder
from chainflow.needs.proof.start_times import NEVER, UNKNOWN, StartTimes
from chainflow.protocols.errors import listing
from chainflow.protocols.formats import write_duration


class _Miss(NamedTuple):
    """This is the first deadline that passes before an instance can start."""

    due: float
    planned: float
    job: str
    step: str | None


def late_runs(
    graph: InstanceGraph, orders: Sequence[GroupOrder], scope: Collection[Chain]
) -> Iterator[NeedFinding]:
    """Yield the findings about the deadlines and the timeouts of the chains in `scope`."""
    timed = [chain for chain in scope if _has_time_limit(chain)]
    involved = graph.chains.upstream(timed)
    check = _LateRuns(graph, StartTimes(graph, [order for order in orders if order.group[0] in involved]))
    yield from check.missed_deadlines(timed)
    for link in (link for chain in timed for link in graph.chains.links[chain]):
        yield from check.expired_timeout(link)


def _has_time_limit(chain: Chain) -> bool:
    return any(need.timeout for need in chain.spec.needs) or any(map(chain.deadlines, chain.spec.jobs))


class _LateRuns:
    def __init__(self, graph: InstanceGraph, times: StartTimes) -> None:
        self._graph, self._times, self._due_times = graph, times, DueTimes()
        self._misses: dict[Chain, dict[Key, _Miss]] = {}

    def missed_deadlines(self, chains: Collection[Chain]) -> Iterator[NeedFinding]:
        """Yield a finding for each need that makes a run late, unless it does so through a run that is late itself."""
        self._misses = {chain: misses for chain in chains if (misses := self._misses_of(chain))}
        if not self._misses:
            return
        times = self._times
        # How long each instance is held up by one that has a finding already.
        between = self._graph.chains.upstream(self._misses) & self._graph.chains.downstream(self._misses)
        reported = {chain: dict.fromkeys(times.earliest[chain], UNKNOWN) for chain in between}
        for chain, misses in self._misses.items():
            reported[chain] |= {key: times.earliest[chain][key] for key in misses}
        times.pass_on(reported)
        for chain, misses in self._misses.items():
            links, late = self._graph.chains.links[chain], defaultdict(list)
            for key in sorted(misses):
                start = times.earliest[chain][key]
                if all(times.latest_among(reported, link, key) < start for link in links):
                    late[
                        next(each for each in links if times.latest_among(times.earliest, each, key) == start)
                    ].append(key)
            yield from (self._too_late(link, keys) for link, keys in late.items())

    def expired_timeout(self, link: ChainDependency) -> Iterator[NeedFinding]:
        """Yield a warning if runs must wait longer than the need's timeout. A run that needs trigger never waits."""
        chain, timeout, times = link.chain, link.bound.need.timeout, self._times
        if timeout is None:
            return
        waits = {
            key: (wait, job)
            for job, firings in times.firings[chain].items()
            if chain.spec.jobs[job].schedule
            for key, planned in firings.items()
            if key[0] <= self._graph.horizon.last
            if timeout.total_seconds()
            < (wait := times.latest_among(times.earliest, link, key) - planned)
            < NEVER
        }
        if not waits:
            return
        key, dates = min(waits), dates_of(waits)
        hops, zone = self._way_to_cause(link, key), self._zone(chain, waits[key][1])
        yield NeedFinding(
            code="need-timeout",
            severity=Severity.WARNING,
            chain=chain,
            position=link.position,
            message=f"{run_name((chain, key))} will fail with 124 after waiting {write_duration(timeout)}, because"
            f" {self._cause(hops, zone)}. {more_dates(dates)}",
            dates=dates,
            story=[
                "Why it waits:",
                *hop_lines(hops),
                f"The longest wait is {_span(max(waits.values())[0])}, plus the time that these runs take.",
            ],
            links=[hop.link for hop in hops],
        )

    def _misses_of(self, chain: Chain) -> dict[Key, _Miss]:
        earliest, last = self._times.earliest[chain], self._graph.horizon.last
        misses: dict[Key, _Miss] = {}
        for job, firings in self._times.firings[chain].items():
            held_up = [
                (key, planned)
                for key, planned in firings.items()
                if UNKNOWN < planned < earliest[key] < NEVER and key[0] <= last
            ]
            for step, deadline in chain.deadlines(job).items() if held_up else ():
                due_of = self._due_times.function_for(deadline, self._zone(chain, job))
                for key, planned in held_up:
                    if (due := due_of(planned)) < (misses[key].due if key in misses else earliest[key]):
                        misses[key] = _Miss(due, planned, job, step)
        return misses

    def _too_late(self, link: ChainDependency, keys: Sequence[Key]) -> NeedFinding:
        chain, earliest, dates = link.chain, self._times.earliest, dates_of(keys)
        node, miss, hops = (chain, keys[0]), self._misses[chain][keys[0]], self._way_to_cause(link, keys[0])
        zone, start = self._zone(chain, miss.job), earliest[chain][keys[0]]
        what = f"the deadline of its step '{miss.step}'" if miss.step else "its deadline"
        longest = max(earliest[chain][key] - self._misses[chain][key].planned for key in keys)
        behind = self._graph.waiting_behind(
            [node], lambda each: earliest.get(each[0], {}).get(each[1]) == start
        )
        also_late = (each for each in behind if each[1] in self._misses.get(each[0], ()))
        effect = f"{chain.name} then needs the date of {link.other.name} before its own"
        return NeedFinding(
            code="need-too-late",
            severity=Severity.ERROR,
            chain=chain,
            position=link.position,
            message=f"{run_name(node)} cannot meet {what}, {_clock(miss.due, zone)}, because"
            f" {self._cause(hops, zone)}. {more_dates(dates)}",
            dates=dates,
            story=[
                f"It is planned for {_clock(miss.planned, zone)}, and the deadline is set at {_place(chain, miss)}.",
                "Why it waits:",
                *hop_lines(hops),
                *other_chains_line("Late because of it", also_late, named=[chain]),
                f"Start {hops[-1].link.other.name} earlier, or allow for a wait of up to {_span(longest)}"
                " plus the time that these runs take.",
            ],
            links=[hop.link for hop in hops],
            blamed=frozenset([link.id]),
            fixes=[NeedEdit(link, "date", "previous", effect)]
            if link.bound.need.date in ("same", "latest")
            else [],
        )

    def _way_to_cause(self, link: ChainDependency, key: Key) -> list[Hop]:
        """Follow a link, and then the runs that hold each one up, to the run that is simply planned so late."""
        planned, earliest = self._times.planned, self._times.earliest
        start = self._times.latest_among(earliest, link, key)
        hops: list[Hop] = []
        node: Node = link.chain, key
        while not hops or planned[node[0]][node[1]] < start or self._is_triggered(node):
            onward = self._graph.hops_from(node, None if hops else [link])
            hops.append(next(hop for hop in onward if earliest[hop.target[0]][hop.target[1]] == start))
            node = hops[-1].target
        return hops

    def _is_triggered(self, node: Node) -> bool:
        chain, key = node
        return any(
            key in keys and chain.spec.jobs[job].fires_on_needs
            for job, keys in self._times.firings[chain].items()
        )

    def _cause(self, hops: Sequence[Hop], zone: ZoneInfo) -> str:
        chain, key = cause = hops[-1].target
        between = list(dict.fromkeys(hop.target[0].name for hop in hops[:-1]))
        through = f", through {listing(between, most=3)}," if between else ""
        start = _clock(self._times.planned[chain][key], zone)
        return f"it waits{through} for {instance_of(cause)}, which is not planned to start until {start}"

    def _zone(self, chain: Chain, job: str) -> ZoneInfo:
        return self._graph.planner.zone_of(chain.spec.jobs[job])


def _place(chain: Chain, miss: _Miss) -> str:
    of_run = ["jobs", miss.job] if chain.spec.jobs[miss.job].deadline else []
    owner = ["steps", miss.step] if miss.step else of_run
    return file_and_line(chain.document.key_position([*owner, "deadline"]))


def _clock(timestamp: float, zone: ZoneInfo) -> str:
    moment = datetime.fromtimestamp(timestamp, zone)
    return f"{moment:%Y-%m-%d %H:%M}{f':{moment:%S}' if moment.second else ''} {moment:%Z}"


def _span(seconds: float) -> str:
    return write_duration(timedelta(seconds=seconds))
