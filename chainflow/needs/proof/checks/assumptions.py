"""Report what the proof has had to take on trust: dates that are unknown, and jobs that are disabled."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date

from chainflow.analysis.findings import Severity
from chainflow.calendars.expression import SUB_DAILY
from chainflow.calendars.model import Schedule
from chainflow.calendars.recurrence import Recurrence
from chainflow.definitions.chain import Chain
from chainflow.definitions.need_checks import need_position
from chainflow.needs.chain_graph import ChainDependency, ChainGraph
from chainflow.needs.instances import further_param_names
from chainflow.needs.planner import DatePlanner
from chainflow.needs.proof.checks.unplanned import has_all_params
from chainflow.needs.proof.findings import NeedFinding, dates_of, more_dates, other_chains_line, run_name
from chainflow.needs.proof.instance_graph import InstanceGraph
from chainflow.needs.proof.matching import Key
from chainflow.protocols.errors import InvalidDefinition, Position, listing

_ADD_DATES = "like dates: FREQ=DAILY"
_SECONDS_A_DAY = 86400


def broken_needs(graph: ChainGraph, reported_invalid: Collection[str]) -> Iterator[NeedFinding]:
    """Yield a note for each need on an invalid chain, unless that chain's own errors are being shown."""
    reported = {name.casefold() for name in reported_invalid}
    for chain, number, error in graph.broken:
        if (name := chain.spec.needs[number].chain).casefold() not in reported:
            first = error.problems[0] if isinstance(error, InvalidDefinition) else None
            why = f"{first.position}: {first.message}" if first else error
            message = f"this need is not proved, as {name} is invalid: {why}"
            yield _note(chain, need_position(chain, number, ["chain"]), message)


def unproved_needs(graph: InstanceGraph, scope: Collection[Chain]) -> Iterator[NeedFinding]:
    for chain, links in graph.chains.links.items():
        yield from _own_dates(graph, chain) if chain in scope else ()
        yield from _unanchored_jobs(chain)
        for link in links:
            yield from _other_dates(graph, link)


def _own_dates(graph: InstanceGraph, chain: Chain) -> Iterator[NeedFinding]:
    planner, position = graph.planner, chain.document.key_position(["needs"])
    if not _is_triggered(chain):
        if planner.planned_dates(chain) is None:
            message = f"these needs are not proved, as no schedule tells the dates of {chain.name}."
            yield _note(chain, position, f"{message} To have them proved, add those, {_ADD_DATES}")
    elif planner.planned_dates(chain) and not graph.instances[chain]:
        same = [link.other for link in graph.chains.links[chain] if link.bound.need.date == "same"]
        span = graph.horizon.today, graph.horizon.last
        if same[1:] and all(
            (dates := planner.planned_dates(other)) and dates.between(*span) for other in same
        ):
            names = listing([other.name for other in same])
            yield _note(
                chain,
                position,
                f"{chain.name} does not fire up to {span[1]}: {names} have no date in common.",
            )


def _other_dates(graph: InstanceGraph, link: ChainDependency) -> Iterator[NeedFinding]:
    match, other = graph.matches[link], link.other
    if reason := graph.unfollowed.get(link):
        yield _note(link.chain, link.position, f"this need is not proved: {reason}")
    elif keys := [key for key in match.errors if not has_all_params(link, key)]:
        message = f"this need is not proved, as it uses a parameter of {link.chain.name} that no job plans."
        yield _note(link.chain, link.position, message, dates_of(keys))
    # A chain that its needs trigger lacks dates because one of those does, which has a note of its own.
    elif other is not link.chain and not _is_triggered(other) and _has_unknown_dates(graph, link):
        message = (
            f"this need is not proved, as no schedule tells on which dates {other.name} runs."
            f" To have it proved, add them to {other.file}, {_ADD_DATES}"
        )
        yield _note(link.chain, link.position, message, dates_of(match.targets))


def _has_unknown_dates(graph: InstanceGraph, link: ChainDependency) -> bool:
    wanted = (
        {params for _, params in graph.matches[link].needed} if further_param_names(link.other) else set()
    )
    return any(graph.planner.planned_dates(link.other, params) is None for params in wanted or [()])


def _unanchored_jobs(chain: Chain) -> Iterator[NeedFinding]:
    for name, job in chain.spec.jobs.items():
        if job.schedule and not (job.start or chain.spec.dates) and _counts_days_from_anchor(job.schedule):
            message = (
                f"the INTERVAL of {name} counts from when a scheduler first saw it, so the proof, which counts from"
                " today, may have other dates. Give the job a 'start'."
            )
            yield _note(chain, chain.document.value_position(["jobs", name, "schedule"]), message)


def _counts_days_from_anchor(schedule: Schedule) -> bool:
    if isinstance(schedule, Recurrence) and (interval := schedule.expression.interval) > 1:
        return SUB_DAILY.get(schedule.expression.frequency, _SECONDS_A_DAY) * interval > _SECONDS_A_DAY
    return any(_counts_days_from_anchor(used.schedule) for used in schedule.uses if used.start is None)


def _is_triggered(chain: Chain) -> bool:
    return not chain.spec.dates and any(job.fires_on_needs for job in chain.spec.jobs.values())


def _note(chain: Chain, position: Position, message: str, dates: Sequence[date] = ()) -> NeedFinding:
    return NeedFinding(
        code="need-unproved",
        severity=Severity.NOTE,
        chain=chain,
        position=position,
        message=message,
        dates=dates,
    )


def disabled_needs(graph: InstanceGraph) -> Iterator[NeedFinding]:
    """Yield a warning for each need on instances that nothing starts, unless its own chain is disabled too."""
    for link, match in graph.matches.items():
        chain, other = link.chain, link.other
        jobs = [name for name, job in other.spec.jobs.items() if not job.enabled]
        if _is_disabled(chain) or (other.spec.enabled and not jobs):
            continue
        idle = (
            match.needed
            if _is_disabled(other)
            else set(_of_disabled_jobs(graph.planner, other, match.needed))
        )
        keys = sorted(key for key, targets in match.targets.items() if not idle.isdisjoint(targets))
        if not (keys or (_is_disabled(other) and not graph.instances[chain])):
            continue
        cause = f"{other.name} is disabled"
        if other.spec.enabled:
            cause = (
                f"the jobs {listing(jobs)} of {other.name} are"
                if jobs[1:]
                else f"the job {jobs[0]} of {other.name} is"
            )
            cause += " disabled"
        subject, dates = run_name((chain, keys[0])) if keys else chain.name, dates_of(keys)
        waiting = graph.waiting_behind([(chain, key) for key in keys])
        yield NeedFinding(
            code="need-disabled",
            severity=Severity.WARNING,
            chain=chain,
            position=link.position,
            message=f"{subject} will wait, because {cause} in {other.file}."
            + (f" {more_dates(dates)}" if dates else ""),
            dates=dates,
            story=list(other_chains_line("Waiting behind it", waiting, named=[chain])),
            links=[link],
        )


def _is_disabled(chain: Chain) -> bool:
    jobs = chain.spec.jobs.values()
    return not chain.spec.enabled or (bool(jobs) and not any(job.enabled for job in jobs))


def _of_disabled_jobs(planner: DatePlanner, chain: Chain, keys: Iterable[Key]) -> Iterator[Key]:
    """Yield the instances that only disabled jobs would start."""
    for day, params in keys:
        plans = planner.job_plans(chain, params)
        jobs = [plan.job for plan in plans if plan.job and (plan.dates is None or day in plan.dates)]
        if jobs and not any(job.enabled for job in jobs):
            yield day, params
