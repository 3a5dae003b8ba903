"""Report, once, that a run has lasted longer than its job's `max_run_duration`."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import takewhile

from sqlalchemy import Connection

from chainflow.engine.runtime.clock import Periodic
from chainflow.protocols.formats import write_duration
from chainflow.scheduler.action_queue import SchedulerAction
from chainflow.scheduler.active_definitions import ActiveDefinitions
from chainflow.scheduler.tick import SchedulerTick
from chainflow.store.queries import audit_log, runs


class OverrunMonitor:
    """Reads the live runs only when a new one can have overrun, so that runs which wait cost nothing."""

    def __init__(self, active: ActiveDefinitions) -> None:
        limits = ((name, job.spec.max_run_duration) for name, job in active.jobs.items())
        self._limits = {name: limit for name, limit in limits if limit}
        # A run that has yet to start cannot overrun sooner than the shortest limit.
        self._reading = Periodic(min(self._limits.values(), default=timedelta()))
        # When each run overruns, the soonest first. Those that are known to have been reported are left out.
        self._ends: dict[int, datetime] = {}
        self._reported: set[int] = set()

    def poll(self, tx: Connection, now: datetime) -> Iterator[SchedulerAction]:
        if self._limits and self._reading.is_due(now):
            self._read(tx)
            self._reading.mark_done(now)
        for run_id in list(takewhile(lambda each: self._ends[each] < now, self._ends)):
            if _is_unreported(tx, run_id):
                yield SchedulerAction(f"the overrun of run {run_id}", partial(_report_overrun, run_id))
            else:
                del self._ends[run_id]
                self._reported.add(run_id)

    def _read(self, tx: Connection) -> None:
        started = runs.started_for_jobs(tx)
        ends = sorted((at + self._limits[job], run_id) for run_id, job, at in started if job in self._limits)
        self._reported.intersection_update(run_id for _, run_id in ends)
        self._ends = {run_id: end for end, run_id in ends if run_id not in self._reported}


def _is_unreported(tx: Connection, run_id: int) -> bool:
    return not audit_log.has_overrun(tx, run_id) and bool((run := runs.get(tx, run_id)) and not run.ended_at)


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
