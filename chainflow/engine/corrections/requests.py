"""Make the request for an instance that a correction has found, and that nobody has named."""

from datetime import datetime, time

from chainflow.definitions.chain import Chain
from chainflow.engine.corrections.survey import Stored
from chainflow.engine.launch.open import RunRequest
from chainflow.needs.instances import InstanceRef
from chainflow.needs.resolver import NeedResolver
from chainflow.protocols.errors import Refused
from chainflow.protocols.wording import (
    start_chain,
)
from chainflow.workspace.files import Workspace


def request_for(
    ref: InstanceRef, stored: Stored, resolver: NeedResolver, workspace: Workspace, user: str, now: datetime
) -> RunRequest:
    """Ask for a run like the instance's last or, failing that, like its job's. Raises BadInput or Refused."""
    chain, instance, last = resolver.planner.find_chain(ref.chain), stored.instance, stored.last
    if last:
        name, planned = last.job_name if last.job_name in chain.spec.jobs else None, last.planned
    else:
        name = _planning_job(chain, ref, resolver)
        zone = workspace.zone(chain.spec.jobs[name] if name else None)
        planned = (resolver.planned_time(ref) or datetime.combine(ref.date, time.min, zone)).astimezone(zone)
    if instance is None:
        _refuse_unless_due(chain, ref, planned, resolver, now)
    job = chain.spec.jobs[name] if name else None
    known = last.params if last else {**stored.identity, str(chain.date_param): ref.date.isoformat()}
    given = (
        job.params_for(planned, {"date": ref.date.isoformat()} if job.fires_on_needs else None) if job else {}
    )
    return RunRequest(
        chain=chain,
        given=given | {param: text for param, text in known.items() if param in chain.spec.params},
        planned=planned,
        user=user,
        job=name,
        is_firing=bool(instance is None and job and (job.schedule or job.fires_on_needs)),
        instance_id=instance.id if instance else None,
    )


def _planning_job(chain: Chain, ref: InstanceRef, resolver: NeedResolver) -> str | None:
    plans = resolver.planner.job_plans(chain, ref.params)
    return next((plan.name for plan in plans if plan.dates is None or ref.date in plan.dates), None)


def _refuse_unless_due(
    chain: Chain, ref: InstanceRef, planned: datetime, resolver: NeedResolver, now: datetime
) -> None:
    """Refuse to run a date that may have no input: one that is still to come, or a holiday."""
    planner = resolver.planner
    if planner.planned_dates(chain, ref.params) and not planner.planned_instances(
        chain, ref.date, ref.params
    ):
        values = [(chain.date_param, ref.date), *ref.params]
        by_hand = start_chain(chain.name, {str(name): str(value) for name, value in values})
        raise Refused(f"no job plans it. To run it all the same: {by_hand}")
    if planned > now:
        raise Refused(f"it is not planned until {planned:%Y-%m-%d %H:%M %Z}")
