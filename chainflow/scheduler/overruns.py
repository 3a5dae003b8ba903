"""Report, once, that a run has lasted longer than its job's `max_run_duration`."""

from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from chainflow.protocols.formats import write_duration
from chainflow.scheduler.active_definitions import ActiveDefinitions
from chainflow.scheduler.tick import SchedulerTick
from chainflow.scheduler.triggers import SchedulerAction
from chainflow.store.queries import audit_log, runs


class OverrunMonitor:
    """Reads the live runs only when one of them can have overrun, so that runs which wait cost nothing."""

    def __init__(self, active: ActiveDefinitions) -> None:
        limits = ((name, job.spec.max_run_duration) for name, job in active.jobs.items())
        self._limits = {name: limit for name, limit in limits if limit}
        self._reported: set[int] = set()
        self._quiet: tuple[datetime, datetime] | None = None

    def poll(self, tx: Connection, now: datetime) -> list[SchedulerAction]:
        if not self._limits or (self._quiet and self._quiet[0] <= now < self._quiet[1]):
            return []
        started = runs.started_for_jobs(tx)
        ends = {run_id: at + self._limits[job] for run_id, job, at in started if job in self._limits}
        late = {run_id for run_id, end in ends.items() if end < now}
        # A run that has yet to start cannot overrun sooner than the shortest limit.
        self._quiet = now, min([now + min(self._limits.values()), *(e for e in ends.values() if e >= now)])
        new, self._reported = late - self._reported, late
        return [partial(_report_overrun, run_id) for run_id in sorted(new)]


def _report_overrun(run_id: int, tick: SchedulerTick) -> None:
    """Log and send that the run has exceeded its job's max_run_duration, unless that has been done."""
    tx, now, run = tick.tx, tick.now, runs.get(tick.tx, run_id)
    job = tick.active.jobs.get(run.job_name or "") if run else None
    if run is None or job is None or job.spec.max_run_duration is None or audit_log.has_overrun(tx, run.id):
        return
    limit = write_duration(job.spec.max_run_duration)
    reason = f"run {run.id} has lasted longer than max_run_duration, {limit}"
    tick.log_entries.append(run.entry(now, "OVERRAN", info=reason))
    audit_log.write(tx, tick.log_entries[-1:])
    tick.notify("overran", job, reason, key=str(run.id), planned=run.planned, run_id=run.id)
