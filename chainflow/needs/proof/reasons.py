"""Say why no job plans an instance."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from chainflow.calendars.description import describe
from chainflow.calendars.gaps import Gap, explain_gap
from chainflow.definitions.chain import Chain
from chainflow.definitions.timetable import Timetable
from chainflow.needs.chain_graph import ChainDependency, ChainGraph
from chainflow.needs.instances import FurtherParams
from chainflow.needs.job_params import JobParams
from chainflow.needs.planner import JobPlan
from chainflow.needs.proof.findings import file_and_line
from chainflow.needs.scheduled_dates import ScheduledDates

# How far from a business date the firing that would have it is looked for.
_MAX_LAG_DAYS = 70
_MOST_JOBS_NAMED = 3


class Reason(NamedTuple):
    """A reason has a clause for this date, and one that holds for all dates of its kind."""

    this_date: str
    such_dates: str
    # Sentences that lead from the instance to the schedule that leaves it out.
    steps: tuple[str, ...] = ()


def why_unplanned(graph: ChainGraph, chain: Chain, day: date, params: FurtherParams) -> Reason:
    """Explain why the chain has no planned instance with this date and these parameters."""
    steps, needed = [], chain.name
    while triggering := _unplanned_trigger(graph, chain, day, params):
        link, params = triggering
        steps.append(
            f"{chain.name} fires only on the dates of {link.other.name} ({file_and_line(link.position)})"
        )
        chain = link.other
    reasons = list(_own_reasons(graph, chain, day, params))[:_MOST_JOBS_NAMED]
    lead = f"{needed} takes its dates from {chain.name}, and " if steps else ""
    return Reason(
        lead + ", and ".join(each.this_date for each in reasons),
        ", and ".join(each.such_dates for each in reasons),
        (*steps, *(step for each in reasons for step in each.steps)),
    )


def _unplanned_trigger(
    graph: ChainGraph, chain: Chain, day: date, params: FurtherParams
) -> tuple[ChainDependency, FurtherParams] | None:
    """If the chain takes its dates from its needs alone, return one that lacks the date, with what it wants."""
    plans = [plan for plan in graph.planner.job_plans(chain, params) if plan.dates]
    if chain.spec.dates or not plans or not all(plan.job and plan.job.fires_on_needs for plan in plans):
        return None
    instance = graph.planner.possible_instances(chain, day, params)[0]
    links = [
        link for link in graph.links[chain] if link.bound.need.date == "same" and link.other is not chain
    ]
    for link in sorted(links, key=lambda link: link.bound.is_optional):
        wanted = link.bound.wanted_params(instance)
        if (dates := graph.planner.planned_dates(link.other, wanted)) and day not in dates:
            return link, wanted
    return None


def _own_reasons(graph: ChainGraph, chain: Chain, day: date, params: FurtherParams) -> Iterator[Reason]:
    planner, values = graph.planner, ", ".join(f"{name}={text}" for name, text in params)
    plans = [plan for plan in planner.job_plans(chain, params) if plan.dates]
    dates, declared = planner.planned_dates(chain, params), planner.declared_dates(chain)
    if dates and day not in dates and declared:
        gap = _gap(declared.timetable, day)
        step = f"the key 'dates' of {chain.name} is {declared.timetable.schedule.text} ({_place(chain, 'dates')})"
        yield Reason(
            f"{chain.name} does not run {gap.this_day}", f"{chain.name} does not run {gap.such_days}", (step,)
        )
    elif not plans or (dates and day in dates):
        yield Reason(f"no job of {chain.name} has {values}", f"no job of {chain.name} has those parameters")
    else:
        whole = f"{chain.name} with {values}" if params else chain.name
        for plan in plans:
            yield _job_reason(chain, plan, day, f"the job {plan.name}" if plans[1:] else whole)


def _job_reason(chain: Chain, plan: JobPlan, day: date, subject: str) -> Reason:
    if not isinstance(plan.dates, ScheduledDates) or (plan.job and plan.job.fires_on_needs):
        clause = f"{subject} fires only when all of its needs are planned"
        return Reason(clause, clause)
    timetable = plan.dates.timetable
    steps = (f"the job {plan.name} fires {_in_words(timetable)} ({_place(chain, 'jobs', str(plan.name))})",)
    if (firing := _firing_day(plan.params, timetable, day)) is None:
        source = f"{subject} takes its date from {plan.params.date_template}, which does not give"
        return Reason(f"{source} {day}", f"{source} them", steps)
    gap = _gap(timetable, firing)
    lag = "" if firing == day else f" would get that date from a firing on {firing}, and"
    return Reason(
        f"{subject}{lag} does not run {gap.this_day}", f"{subject} does not run {gap.such_days}", steps
    )


def _gap(timetable: Timetable, day: date) -> Gap:
    origin, end = timetable.origin, timetable.end and timetable.end.astimezone(timetable.origin.zone)
    if origin.is_start and day <= origin.local_anchor.date():
        start = origin.local_anchor
        return Gap(*[f"before its start, {start if start.time() != time() else start.date()}"] * 2)
    if end and (day > end.date() or (day == end.date() and end.time() != time(23, 59, 59))):
        return Gap(*[f"after its end, {end.date() if day > end.date() else end.replace(tzinfo=None)}"] * 2)
    return explain_gap(timetable.schedule, origin, day)


def _firing_day(params: JobParams, timetable: Timetable, day: date) -> date | None:
    """Return the nearest day on which a firing would have this business date."""
    shift = params.date_shift
    for distance in range(_MAX_LAG_DAYS):
        for firing in (day + timedelta(days=distance), day - timedelta(days=distance)):
            if shift:
                found = shift(firing)
            else:
                rendered = params.at_time(datetime.combine(firing, time(12), timetable.origin.zone))
                found = rendered[0] if rendered else date.min
            if found == day:
                return firing
    return None


@lru_cache(maxsize=64)
def _in_words(timetable: Timetable) -> str:
    words = describe(timetable.schedule, timetable.origin)
    return words[:1].lower() + words[1:]


def _place(chain: Chain, *path: str) -> str:
    return file_and_line(chain.document.key_position(path))
