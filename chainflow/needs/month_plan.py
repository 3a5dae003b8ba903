"""Sum up what one chain plans for one month, in plain values that can be kept as JSON."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, NamedTuple

from chainflow.needs.instances import InstanceRef, further_param_names

if TYPE_CHECKING:
    from chainflow.definitions.chain import Chain
    from chainflow.needs.resolver import NeedResolver

# The day of the month, the further parameters, and the timestamp from which it should have started.
PlannedEntry = tuple[int, Sequence[tuple[str, str]], float]


class MonthPlan(NamedTuple):
    """This is what a chain with a business date plans for a month."""

    further_params: Sequence[str] = ()
    needed_chains: Sequence[str] = ()
    # A job of it with `trigger: needs`.
    needs_job: str | None = None
    # None if its planned dates are unknown.
    instances: Sequence[PlannedEntry] | None = None
    # Why they are, if that is a mistake in a file.
    problem: str | None = None


def plan_month(resolver: "NeedResolver", chain: "Chain", month: int) -> MonthPlan:
    """Work out the plan for a month, as `month_of` numbers it. Raises BadInput."""
    planner, jobs = resolver.planner, chain.spec.jobs
    needs_job = next((name for name, job in jobs.items() if job.fires_on_needs), None)
    plan = MonthPlan(further_param_names(chain), [need.chain for need in chain.spec.needs], needs_job)
    if (dates := planner.planned_dates(chain)) is None:
        return plan
    is_timed = needs_job or any(job.schedule for job in jobs.values())

    def expected_from(instance: InstanceRef) -> datetime:
        """Where `dates` names only a day, the instance has all of that day to start."""
        planned = resolver.planned_time(instance)
        if planned and (is_timed or planned.time() != time()):
            return planned
        return datetime.combine(instance.date + timedelta(days=1), time(), planner.zone_of(None))

    planned = (each for day in dates.in_month(month) for each in planner.planned_instances(chain, day))
    return plan._replace(
        instances=[(each.date.day, each.params, expected_from(each).timestamp()) for each in planned]
    )
