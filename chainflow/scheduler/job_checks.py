"""Find what is wrong with a job although its file is valid."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from chainflow.analysis.findings import ChainFinding, Severity
from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import Job
from chainflow.definitions.params import bind, derived_from_planned
from chainflow.definitions.timetable import Timetable
from chainflow.engine.launch.identity import describe, identify
from chainflow.protocols.errors import BadInput, suggest
from chainflow.workspace.files import Workspace

_FIRINGS_COMPARED = 30


def job_findings(workspace: Workspace, chain: Chain, now: datetime) -> Iterator[ChainFinding]:
    """Yield the warnings and errors about the chain's jobs."""

    def job_named(wanted: str) -> Job | None:
        if beside := [job for name, job in chain.spec.jobs.items() if name.casefold() == wanted]:
            return beside[0]
        found = workspace.find_job(wanted)
        return workspace.chain(found[0]).spec.jobs[found[1]] if found else None

    for name, job in chain.spec.jobs.items():
        zone, key = workspace.zone(job), ("jobs", name)
        if shared := shared_identity_warning(chain, name, zone, now):
            yield ChainFinding("shared-identity", Severity.WARNING, 0, shared, key=key)
        if refusal := _refused_params(chain, job, zone, now):
            yield ChainFinding("bad-params", Severity.ERROR, 0, refusal, key=key)
        with suppress(BadInput):  # The other job's file has its own report.
            if error := trigger_error(name, job, job_named, workspace.job_names):
                yield ChainFinding("bad-trigger", Severity.ERROR, 0, error, key=(*key, "trigger", "job"))


def _refused_params(chain: Chain, job: Job, zone: ZoneInfo, now: datetime) -> str | None:
    """Return why the next firing would be skipped, if its parameters cannot be worked out."""
    next_time = Timetable.of(job.schedule, job, zone, now).next_after(now) if job.schedule else None
    if next_time is None:
        return None
    planned = next_time.astimezone(zone)
    try:
        bind(chain.spec.params, job.params_for(planned), planned)
    except BadInput as error:
        return f"the firing of {planned:%Y-%m-%d %H:%M:%S} would not run: {error}"
    return None


def shared_identity_warning(chain: Chain, name: str, zone: ZoneInfo, now: datetime) -> str | None:
    """Return a warning if two firings in a row would be one instance, so that the second does nothing."""
    job, params = chain.spec.jobs[name], chain.spec.params
    dated = [param for param in sorted(derived_from_planned(params, job.params)) if params[param].identifying]
    if not dated or job.fires_on_needs or any(params[param].identifying for param in job.params_from_trigger):
        return None
    if job.schedule:
        times = list(islice(Timetable.of(job.schedule, job, zone, now).after(now), _FIRINGS_COMPARED))
    else:
        noon = now.astimezone(zone).replace(hour=12, minute=0, second=0, microsecond=0)
        times = [] if job.trigger and job.trigger.job else [noon, noon + timedelta(minutes=1)]
    with suppress(BadInput):  # The firing itself will say so.
        local = [time.astimezone(zone) for time in times]
        identities = ((t, identify(chain, bind(params, job.params_for(t), t), (name, t))) for t in local)
        for (first, one), (second, other) in pairwise(identities):
            if one.key == other.key:
                return (
                    f"firings of {name} at {first:%Y-%m-%d %H:%M:%S} and {second:%Y-%m-%d %H:%M:%S} would both be"
                    f" {describe(chain.name, one.values)}, so the second is skipped if the first succeeds. To run"
                    f" both, mark '{dated[0]}' with 'identifying: false', or add a parameter that differs."
                )
    return None


def trigger_error(
    name: str, job: Job, job_named: Callable[[str], Job | None], names: Callable[[], Iterable[str]]
) -> str | None:
    """Return an error if the job's trigger names no job, or forms a circle. `job_named` gets case-folded names."""
    path, upstream = [name], job.trigger and job.trigger.job
    if upstream and job_named(upstream.casefold()) is None:
        return f"there is no job '{upstream}' to trigger it. {suggest(upstream, set(names()) - {name}, 'other jobs')}"
    while upstream and upstream.casefold() not in map(str.casefold, path):
        path.append(upstream)
        before = job_named(upstream.casefold())
        upstream = before.trigger.job if before and before.trigger else None
    if upstream and upstream.casefold() == name.casefold():
        circle = " after ".join([*path, name])
        return f"jobs cannot trigger one another in a circle: {circle}. Give one of them a schedule."
    return None
