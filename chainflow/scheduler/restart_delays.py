"""Let the delay before a job's automatic restart keep its length when the clock is set."""

from datetime import timedelta

from chainflow.scheduler.tick import SchedulerTick
from chainflow.store.queries import firings, jobs, runs


def move_restarts(step: timedelta, tick: SchedulerTick) -> None:
    """Move each restart with the clock. Several schedulers may see the same step, and only the first moves it."""
    for name in jobs.with_restart_planned(tick.tx):
        job = tick.active.jobs.get(name)
        for firing in firings.waiting(tick.tx, name) if job else ():
            failed = runs.get(tick.tx, firing.run_id) if firing.run_id else None
            if job and firing.due_at and failed and failed.ended_at:
                delay = job.spec.delay_before_restart(firing.restarts)
                if firing.due_at == failed.ended_at + delay:
                    firing.due_at += step
                firing.due_at = min(firing.due_at, tick.now + delay)
                firings.save(tick.tx, firing)
        jobs.mark_due(tick.tx, name)
