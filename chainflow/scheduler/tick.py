"""Process a job in one transaction, so that each firing starts once, whichever scheduler comes first."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from chainflow.definitions.notifications import JobEvent
from chainflow.engine.deadlines.registration import register_firing_deadlines
from chainflow.engine.launch.open import PreparedRun, RunRequest, open_run, prepare
from chainflow.notify.events import publish_job_event
from chainflow.notify.notice import command_line
from chainflow.protocols.environment import AT_ONCE
from chainflow.protocols.errors import BadInput, Refused, counted
from chainflow.protocols.records import LogEntry, RunOptions, RunRecord
from chainflow.protocols.states import REJECTED, RunState
from chainflow.scheduler import followers, skip_policy
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.catalog_sync import timing_of
from chainflow.scheduler.needs_trigger import NeedsTrigger
from chainflow.scheduler.rewind import keep_only_made
from chainflow.scheduler.skip_policy import Defer, Overlap, Skip, decide_restart, decide_start
from chainflow.store.queries import approvals, audit_log, catalog, firings, instances, jobs, runs
from chainflow.store.queries.firings import Firing
from chainflow.store.queries.jobs import JobRecord

# How many of a job's waiting firings are looked at in one go.
QUEUE_HEAD = 50
# Of many overdue firings, only the latest few need each raise an alert of its own.
_MOST_DEADLINES = 10


@dataclass
class SchedulerTick:
    """A tick is one transaction of a scheduler, with what the scheduler must do once it is committed."""

    tx: Connection
    now: datetime
    active: ActiveDefinitions
    running_since: datetime
    opened: list[RunRecord] = field(default_factory=list)
    # How each of them that is a restart was planned, by its id.
    restarts: dict[int, PreparedRun] = field(default_factory=dict)
    # The jobs that have more to do at once.
    pending: list[str] = field(default_factory=list)
    log_entries: list[LogEntry] = field(default_factory=list)
    outbox_changed: bool = False

    def process_job(self, name: str) -> None:
        """Process the job, if it is due."""
        job = self.active.jobs.get(name)
        record = jobs.get(self.tx, name) if job else None
        if job and record and record.next_check_at and record.next_check_at <= self.now:
            _JobProcessor(self, job, record).process()

    def queue_firing(self, job: LoadedJob, firing: Firing) -> None:
        """Queue a firing that a trigger has brought."""
        if record := jobs.get(self.tx, job.name):
            _JobProcessor(self, job, record).receive(firing)
            self.pending.append(job.name)

    def notify(self, event: JobEvent, job: LoadedJob, reason: str, **about: Any) -> None:
        self.outbox_changed |= publish_job_event(
            self.tx, event, job.chain, job.name, reason, now=self.now, **about
        )


class _JobProcessor:
    """A processor moves one job's firings along during one tick."""

    def __init__(self, tick: SchedulerTick, job: LoadedJob, record: JobRecord) -> None:
        self._tick, self._tx, self._now = tick, tick.tx, tick.now
        self._job, self._record = job, record
        self._log: list[LogEntry] = []

    def process(self) -> None:
        """Handle the job's ended runs, queue the firings that have come due, and start those that may."""
        record = self._record
        for run_id in jobs.take_ended_runs(self._tx, record.name):
            if run := runs.get(self._tx, run_id):
                self._handle_ended_run(run)
        self._queue_scheduled()
        if self._job.spec.fires_on_needs:
            self._queue_met_dates()
        decide_at = self._start_waiting()
        if not record.is_planned:
            record.next_planned_at = None
        record.next_check_at = min(filter(None, [decide_at, record.next_planned_at]), default=None)
        if record.next_check_at and record.next_check_at <= self._now:
            self._tick.pending.append(record.name)
        # With the timing that was planned by: if another scheduler has newer files, our reload must plan again.
        jobs.save(self._tx, [replace(record, **timing_of(self._job))])
        self._write_log_and_notify()

    def receive(self, firing: Firing) -> None:
        if self._record.inactive_state:
            self._skip_while_inactive(firing)
            self._write_log()
        else:
            self._queue([firing])
            jobs.mark_due(self._tx, self._job.name)
            self._write_log_and_notify()

    def _handle_ended_run(self, run: RunRecord) -> None:
        """Trigger the jobs that follow a success. After a failure, plan a restart or count it."""
        name = self._job.name
        if run.job_name != name:
            self._trigger(followers.after_tied_run(self._tx, name, self._followers, run, run.ended_at))
        elif run.state is RunState.SUCCEEDED:
            self._record.failures_in_a_row = 0
            self._trigger(followers.after_own_run(self._tx, name, self._followers, run))
        elif run.state is RunState.FAILED and (firing := firings.of_run(self._tx, name, run.id)):
            may_restart = firing.restarts < self._job.spec.restarts
            steps = runs.steps_of(self._tx, run.id) if may_restart else []
            if unsafe := next((s for s in steps if s.unsafe_to_repeat and not s.kept_from), None):
                why = (
                    "was rejected"
                    if unsafe.error_code == REJECTED and unsafe.name in self._job.chain.approvals
                    else "may have committed a part of its work"
                )
                self._add_log("NOT_RESTARTED", f"{unsafe.name} {why}", firing)
                may_restart = False
            if may_restart:
                firing.restarts += 1
                delay = self._job.spec.delay_before_restart(firing.restarts)
                firing.due_at = min(run.ended_at or self._now, self._now) + delay
                firings.save(self._tx, firing)
            else:
                self._count_failure(firing, f"run {run.id}, {run.reason}")

    @property
    def _followers(self) -> list[LoadedJob]:
        return self._tick.active.followers(self._job.name)

    def _trigger(self, new: followers.FollowerFirings) -> None:
        for follower, firing in new:
            self._tick.queue_firing(follower, firing)

    def _count_failure(self, firing: Firing, cause: str) -> None:
        job, record, most = self._job, self._record, self._job.spec.max_failures
        record.failures_in_a_row += 1
        if most and record.failures_in_a_row >= most and not record.broken:
            record.broken = (
                f"{counted(record.failures_in_a_row, 'firing')} failed in a row. The last: {cause}"
            )
            self._add_log("BROKEN", record.broken, firing)
            key = f"{firing.planned_at} {firing.cause} {firing.run_id}"
            planned = firing.planned_at.astimezone(job.zone)
            self._tick.notify("broken", job, record.broken, key=key, planned=planned, run_id=firing.run_id)

    def _queue_scheduled(self) -> None:
        """Queue the times on the schedule that have come, and record those that `catch_up` skips."""
        job, record, first = self._job, self._record, self._record.next_planned_at
        if not record.is_planned or job.timetable is None or first is None or first > self._now:
            return
        overdue = skip_policy.apply_catch_up(job, first, self._now, self._tick.running_since)
        record.fired_until, record.next_planned_at = overdue.until, job.timetable.next_after(overdue.until)
        # There are some only if the clock has once been past these times.
        done = {
            f.planned_at: f
            for f in keep_only_made(self._tx, job.name, first)
            if f.planned_at <= overdue.until
        }
        reasons = {time: why for time, why in overdue.skipped if time not in done}
        missed = [Firing(job_name=job.name, planned_at=time, due_at=None) for time in reasons]
        firings.add(self._tx, missed)
        self._register_deadlines(missed)
        for firing in missed:
            self._add_log("SKIPPED", reasons[firing.planned_at], firing)
        for firing in done.values():
            self._pass_over(firing)
        due = [time for time in overdue.to_run if time not in done]
        self._queue([Firing(job_name=job.name, planned_at=time, due_at=time) for time in due])

    def _pass_over(self, early: Firing) -> None:
        """Count a firing that was made early now that its time has come, and say that it is not made again."""
        self._record.firings_run += 1
        time = f"{early.planned_at.astimezone(self._job.zone):%Y-%m-%dT%H:%M:%S}"
        redo = command_line("backfill", self._job.name, "--from", time, "--to", time, "--again")
        reason = (
            f"it was made early, as run {early.run_id}, while the clock was ahead. To make it again: {redo}"
        )
        self._add_log("SKIPPED", reason, replace(early, run_id=None))

    def _queue_met_dates(self) -> None:
        """Queue the dates whose needs have become met. A deadline counts from the planned time, met or not."""
        trigger = NeedsTrigger(self._tx, self._job, self._record, self._now)
        self._register_deadlines(trigger.take_expected())
        for firing in trigger.take_firings():
            if self._record.inactive_state:
                self._skip_while_inactive(firing)
            else:
                self._queue([firing])

    def _skip_while_inactive(self, firing: Firing) -> None:
        firings.add(self._tx, [replace(firing, due_at=None)])
        self._add_log("SKIPPED", f"the job is {self._record.inactive_state}", firing)

    def _queue(self, new: list[Firing]) -> None:
        if new and self._job.catch_up != "all" and (self._record.waiting or new[0].cause):
            reason = f"a later firing came while it waited, and catch_up is {self._job.catch_up}"
            for firing in firings.waiting(self._tx, self._job.name):
                if not firing.run_id:
                    self._skip(firing, reason)
        firings.add(self._tx, new)
        self._register_deadlines(new)

    def _register_deadlines(self, new: list[Firing]) -> None:
        """Register the firings' deadlines, which count whether or not they ever run."""
        job = self._job
        for firing in new[-_MOST_DEADLINES:]:
            if job.spec.fires_on_needs and firing.planned_at < self._record.anchor:
                continue  # An old date, which was never expected of this job.
            planned = firing.planned_at.astimezone(job.zone)
            register_firing_deadlines(self._tx, job.chain, job.name, planned, firing.details)

    def _start_waiting(self) -> datetime | None:
        """Start, skip or defer each waiting firing. Return when the deferred ones must be checked again."""
        job, record, deferred = self._job, self._record, []
        queue = firings.waiting(self._tx, job.name, QUEUE_HEAD)
        record.restart_at, restarting = None, None
        live = jobs.live_runs(self._tx, job.name) if queue and job.spec.overlap != "allow" else []
        obstacle = self._obstacle() if queue else None
        for firing in queue:
            decision = self._decide(firing, obstacle, live, restarting)
            if isinstance(decision, Skip):
                self._skip(firing, decision.reason)
            elif isinstance(decision, Defer):
                deferred.append(decision)
                if firing.run_id and not restarting:
                    record.restart_at, restarting = firing.due_at, Overlap(decision.reason, firing.planned_at)
            elif (run := self._open_run(firing)) and not run.waits_for:
                live.append(run)
        self._record_waiting_reason(deferred, len(deferred) - bool(restarting), obstacle)
        has_more = len(queue) == QUEUE_HEAD and len(deferred) < QUEUE_HEAD
        return AT_ONCE if has_more else min(filter(None, (each.until for each in deferred)), default=None)

    def _decide(
        self, firing: Firing, obstacle: str | None, live: list[RunRecord], restarting: Overlap | None
    ) -> Skip | Defer | None:
        job, state = self._job, self._record.inactive_state
        # A job that has reached max_runs still restarts its last firing.
        is_inactive = state and not (firing.run_id and state == "COMPLETED")
        blocked = f"the job is {state}" if is_inactive else obstacle
        if firing.run_id is None:
            return decide_start(job, firing, blocked, restarting or _overlap_with(live), self._now)
        if self._was_restarted_or_abandoned(firing):
            return Skip(f"run {firing.run_id} was not restarted: somebody has restarted or abandoned it")
        # A run that a serial chain holds back is waiting for this very restart.
        started = [run for run in live if run.started_at or run.restart_of]
        return decide_restart(job, firing, blocked, _overlap_with(started), self._now)

    def _record_waiting_reason(self, deferred: list[Defer], held: int, obstacle: str | None) -> None:
        amount = f"{held} or more firings" if len(deferred) == QUEUE_HEAD else counted(held, "firing")
        note = (f"{amount} waiting: " if held else "") + deferred[0].reason if deferred else None
        if note and note != self._record.waiting and deferred[0].reason == obstacle:
            self._add_log("BLOCKED", note)
        self._record.waiting = note

    def _obstacle(self) -> str | None:
        chain = self._job.chain
        if catalog.is_enabled(self._tx, "chain", chain.name, default=chain.spec.enabled):
            return self._job.obstacle
        return f"its chain {chain.name} is disabled"

    def _was_restarted_or_abandoned(self, firing: Firing) -> bool:
        failed = runs.get(self._tx, firing.run_id or 0)
        if failed is None or instances.get(self._tx, failed.instance_id).outcome:
            return True
        return runs.latest(self._tx, instance_id=failed.instance_id)[0].id != failed.id

    def _open_run(self, firing: Firing) -> RunRecord | None:
        try:
            prepared = prepare(self._tx, self._run_request(firing), self._now)
            run = open_run(self._tx, prepared, self._now)
        except (BadInput, Refused) as refusal:
            prefix = f"run {firing.run_id} was not restarted: " if firing.run_id else ""
            self._skip(firing, f"{prefix}{refusal}")
            if firing.run_id or isinstance(refusal, BadInput):
                self._count_failure(firing, str(refusal))
            else:
                self._leave_to_other_run(firing)
            return None
        if sender := (firing.details or {}).get("sent_by"):
            approvals.add_starter(self._tx, run.instance_id, sender)
        if firing.run_id is None:
            self._record.firings_run += 1
            if self._record.is_completed:
                self._add_log("COMPLETED", f"it has reached max_runs, {self._record.max_runs}")
        firings.save(self._tx, replace(firing, run_id=run.id, due_at=None))
        self._tick.opened.append(run)
        if prepared.previous:
            self._tick.restarts[run.id] = prepared
        return run

    def _leave_to_other_run(self, skipped: Firing) -> None:
        other = followers.tie_to_instance(self._tx, self._job, skipped)
        if other and other.state is RunState.SUCCEEDED:
            name = self._job.name
            self._trigger(followers.after_tied_run(self._tx, name, self._followers, other, skipped.due_at))

    def _run_request(self, firing: Firing) -> RunRequest:
        request = self._job.run_request(firing.planned_at, firing.details)
        if self._job.spec.overlap != "allow":
            request = replace(request, options=RunOptions(turn="job"))
        if failed := runs.get(self._tx, firing.run_id) if firing.run_id else None:
            given = {name: text for name, text in failed.params.items() if name in request.chain.spec.params}
            reason = f"automatic restart {firing.restarts} of {self._job.spec.restarts}"
            return replace(
                request, given={**request.given, **given}, instance_id=failed.instance_id, reason=reason
            )
        return replace(request, reason=f"triggered by {firing.cause}") if firing.cause else request

    def _skip(self, firing: Firing, reason: str) -> None:
        firings.save(self._tx, replace(firing, due_at=None))
        self._add_log("NOT_RESTARTED" if firing.run_id else "SKIPPED", reason, firing)

    def _add_log(self, operation: str, info: str, firing: Firing | None = None) -> None:
        job = self._job
        entry = LogEntry(at=self._now, operation=operation, job_name=job.name, chain_name=job.chain.name)
        if firing:
            info = f"{firing.cause}: {info}" if firing.cause and operation == "SKIPPED" else info
            entry = replace(entry, run_id=firing.run_id, planned_at=firing.planned_at)
        self._log.append(replace(entry, info=info))

    def _write_log(self) -> None:
        audit_log.write(self._tx, self._log)
        self._tick.log_entries += self._log

    def _write_log_and_notify(self) -> None:
        """Write the log, and send one message for all the firings that were skipped together."""
        self._write_log()
        missed = [
            (entry.planned_at, entry.info)
            for entry in self._log
            if entry.operation == "SKIPPED" and entry.planned_at
        ]
        # That a job is BROKEN has been said once, and is not said again at each of its times.
        if not missed or self._record.broken:
            return
        job, (last, why) = self._job, missed[-1]
        reason = f"The firing of {job.format_time(last)} did not run: {why}"
        if others := len(missed) - 1:
            first = job.format_time(missed[0][0])
            reason += f"\n{counted(others, 'other firing')} did not run either, from {first} on."
        self._tick.notify(
            "missed", job, reason, key=f"{last} {why} {self._now}", planned=last.astimezone(job.zone)
        )


def _overlap_with(live: list[RunRecord]) -> Overlap | None:
    return Overlap(f"run {live[0].id} has not ended", live[0].created_at) if live else None
