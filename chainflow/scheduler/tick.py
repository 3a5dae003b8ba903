"""Do all that one job calls for, in one transaction: so each firing starts once, whichever scheduler comes first."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from sqlalchemy import Connection

from chainflow.engine.deadlines.registration import register_firing_deadlines
from chainflow.engine.launch.open import PreparedRun, RunRequest, open_run, prepare
from chainflow.notify.events import publish_job_event
from chainflow.protocols.errors import BadInput, Refused, counted
from chainflow.protocols.records import LogEntry, RunRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler import skip_policy
from chainflow.scheduler.active_definitions import ActiveDefinitions, LoadedJob
from chainflow.scheduler.catalog_sync import timing_of
from chainflow.scheduler.skip_policy import Busy, Defer, Skip
from chainflow.store.queries import audit_log, catalog, firings, instances, jobs, runs
from chainflow.store.queries.firings import Firing
from chainflow.store.queries.jobs import JobRecord

# How many of a job's waiting firings are looked at in one go.
QUEUE_HEAD = 50
# Of many overdue firings, only the latest few need each raise an alert of its own.
_MOST_WATCHED = 10


@dataclass
class SchedulerTick:
    """One transaction, and what the scheduler must follow up once it is committed."""

    tx: Connection
    now: datetime
    catalog: ActiveDefinitions
    watched_since: datetime
    opened: list[RunRecord] = field(default_factory=list)
    # How each of them that is a restart was planned, by its id.
    restarts: dict[int, PreparedRun] = field(default_factory=dict)
    # The jobs that have more to do at once.
    pending: list[str] = field(default_factory=list)
    log_entries: list[LogEntry] = field(default_factory=list)
    outbox_changed: bool = False

    def process_job(self, name: str) -> None:
        job = self.catalog.jobs.get(name)
        if (
            job
            and (record := jobs.get(self.tx, name))
            and record.next_check_at
            and record.next_check_at <= self.now
        ):
            _Visit(self, job, record).make()

    def queue_firing(self, job: LoadedJob, firing: Firing) -> None:
        """Queue a firing that a trigger has brought."""
        if record := jobs.get(self.tx, job.name):
            _Visit(self, job, record).receive(firing)
            self.pending.append(job.name)


class _Visit:
    def __init__(self, round_: SchedulerTick, job: LoadedJob, record: JobRecord) -> None:
        self._round, self._tx, self._now = round_, round_.tx, round_.now
        self._job, self._record = job, record
        self._log: list[LogEntry] = []

    def make(self) -> None:
        record = self._record
        for run_id in jobs.take_ended_runs(self._tx, record.name):
            if run := runs.get(self._tx, run_id):
                self._settle(run)
        self._collect()
        decide_at = self._start_waiting()
        if not record.is_planned:
            record.next_planned_at = None
        record.next_check_at = min(filter(None, [decide_at, record.next_planned_at]), default=None)
        if record.next_check_at and record.next_check_at <= self._now:
            self._round.pending.append(record.name)
        # With the timing that was planned by: if another scheduler has newer files, our reload must plan again.
        jobs.save(self._tx, [replace(record, **timing_of(self._job))])
        self._report()

    def receive(self, firing: Firing) -> None:
        if self._record.inactive_state:
            firings.add(self._tx, [replace(firing, due_at=None)])
            self._note("SKIPPED", f"the job is {self._record.inactive_state}", firing)
            self._write_log()
        else:
            self._queue([firing])
            jobs.mark_due(self._tx, self._job.name, self._now)
            self._report()

    def _settle(self, run: RunRecord) -> None:
        if run.state is RunState.SUCCEEDED:
            self._record.failures_in_a_row = 0
            for follower in self._round.catalog.followers(self._job.name):
                self._round.queue_firing(follower, _following(follower, run))
        elif run.state is RunState.FAILED and (firing := firings.of_run(self._tx, run.id)):
            may_restart = firing.restarts < self._job.spec.restarts
            steps = runs.steps_of(self._tx, run.id) if may_restart else []
            if unsafe := [step.name for step in steps if step.unsafe_to_repeat and not step.kept_from]:
                self._note("NOT_RESTARTED", f"{unsafe[0]} may have committed a part of its work", firing)
                may_restart = False
            if may_restart:
                firing.restarts += 1
                firing.due_at = (run.ended_at or self._now) + self._job.spec.delay_before_restart(
                    firing.restarts
                )
                firings.save(self._tx, firing)
            else:
                self._count_failure(firing, f"run {run.id}, {run.reason}")

    def _count_failure(self, firing: Firing, cause: str) -> None:
        record, most = self._record, self._job.spec.max_failures
        record.failures_in_a_row += 1
        if most and record.failures_in_a_row >= most and not record.broken:
            record.broken = (
                f"{counted(record.failures_in_a_row, 'firing')} failed in a row. The last: {cause}"
            )
            self._note("BROKEN", record.broken, firing)
            self._round.outbox_changed |= publish_job_event(
                *(self._tx, "broken", self._job.chain, record.name, record.broken),
                key=f"{firing.planned_at} {firing.cause} {firing.run_id}",
                now=self._now,
                planned=firing.planned_at.astimezone(self._job.zone),
                run_id=firing.run_id,
            )

    def _collect(self) -> None:
        """Queue the times on the schedule that have come."""
        job, record, first = self._job, self._record, self._record.next_planned_at
        if not record.is_planned or job.timetable is None or first is None or first > self._now:
            return
        owed = skip_policy.apply_catch_up(job, first, self._now, self._round.watched_since)
        record.fired_until, record.next_planned_at = owed.until, job.timetable.next_after(owed.until)
        # There are some only if the clock was set back, and the job then removed and added again.
        done = firings.planned_since(self._tx, job.name, first)
        missed = [
            (Firing(job_name=job.name, planned_at=t, due_at=None), why)
            for t, why in owed.skipped
            if t not in done
        ]
        firings.add(self._tx, [firing for firing, _ in missed])
        self._expect([firing for firing, _ in missed])
        for firing, why in missed:
            self._note("SKIPPED", why, firing)
        self._queue([Firing(job_name=job.name, planned_at=t, due_at=t) for t in owed.to_run if t not in done])

    def _queue(self, new: list[Firing]) -> None:
        if new and self._job.catch_up != "all" and (self._record.waiting or new[0].cause):
            for firing in firings.waiting(self._tx, self._job.name):
                if not firing.run_id:
                    self._skip(
                        firing, f"a later firing came while it waited, and catch_up is {self._job.catch_up}"
                    )
        firings.add(self._tx, new)
        self._expect(new)

    def _expect(self, new: list[Firing]) -> None:
        """Their deadlines are watched whether or not they ever run."""
        job = self._job
        for firing in new[-_MOST_WATCHED:]:
            register_firing_deadlines(
                self._tx, job.chain, job.name, firing.planned_at.astimezone(job.zone), firing.details
            )

    def _start_waiting(self) -> datetime | None:
        """Returns when those that still wait must be looked at again."""
        job, record, waits = self._job, self._record, []
        queue = firings.waiting(self._tx, job.name, QUEUE_HEAD)
        record.restart_at, restarting = None, None
        live = jobs.live_runs(self._tx, job.name) if queue and job.spec.overlap != "allow" else []
        obstacle = self._obstacle() if queue else None
        for firing in queue:
            if firing.run_id is None:
                busy = restarting or _busy_with(live)
                verdict = skip_policy.decide_start(
                    job, firing, record.inactive_state, obstacle, busy, self._now
                )
            elif self._is_in_other_hands(firing):
                verdict = Skip(
                    f"run {firing.run_id} was not restarted: somebody has restarted or abandoned it"
                )
            else:
                # A run that a serial chain holds back is waiting for this very restart.
                busy = _busy_with([run for run in live if run.started_at or run.restart_of])
                verdict = skip_policy.decide_restart(
                    job, firing, record.inactive_state, obstacle, busy, self._now
                )
            if isinstance(verdict, Skip):
                self._skip(firing, verdict.reason)
            elif isinstance(verdict, Defer):
                waits.append(verdict)
                if firing.run_id and not restarting:
                    record.restart_at, restarting = firing.due_at, Busy(verdict.reason, firing.planned_at)
            elif run := self._open(firing):
                live.append(run)
        self._note_waits(waits, len(waits) - bool(restarting), obstacle)
        has_more = len(queue) == QUEUE_HEAD and len(waits) < QUEUE_HEAD
        return self._now if has_more else min(filter(None, (wait.until for wait in waits)), default=None)

    def _note_waits(self, waits: list[Defer], held: int, obstacle: str | None) -> None:
        amount = f"{held} or more firings" if len(waits) == QUEUE_HEAD else counted(held, "firing")
        note = (f"{amount} waiting: " if held else "") + waits[0].reason if waits else None
        if note and note != self._record.waiting and waits[0].reason == obstacle:
            self._note("BLOCKED", note)
        self._record.waiting = note

    def _obstacle(self) -> str | None:
        chain = self._job.chain
        if catalog.is_enabled(self._tx, "chain", chain.name, default=chain.spec.enabled):
            return self._job.obstacle
        return f"its chain {chain.name} is disabled"

    def _is_in_other_hands(self, firing: Firing) -> bool:
        failed = runs.get(self._tx, firing.run_id or 0)
        if failed is None or instances.get(self._tx, failed.instance_id).outcome:
            return True
        return runs.latest(self._tx, instance_id=failed.instance_id)[0].id != failed.id

    def _open(self, firing: Firing) -> RunRecord | None:
        try:
            opening = prepare(self._tx, self._launch(firing), self._now)
            run = open_run(self._tx, opening, self._now)
        except (BadInput, Refused) as refusal:
            self._skip(
                firing, f"run {firing.run_id} was not restarted: {refusal}" if firing.run_id else str(refusal)
            )
            if firing.run_id or isinstance(refusal, BadInput):
                self._count_failure(firing, str(refusal))
            return None
        if firing.run_id is None:
            self._record.firings_run += 1
            if self._record.is_completed:
                self._note("COMPLETED", f"it has reached max_runs, {self._record.max_runs}")
        firings.save(self._tx, replace(firing, run_id=run.id, due_at=None))
        self._round.opened.append(run)
        if opening.previous:
            self._round.restarts[run.id] = opening
        return run

    def _launch(self, firing: Firing) -> RunRequest:
        launch = self._job.run_request(firing.planned_at, firing.details)
        if failed := runs.get(self._tx, firing.run_id) if firing.run_id else None:
            given = {name: text for name, text in failed.params.items() if name in launch.chain.spec.params}
            reason = f"automatic restart {firing.restarts} of {self._job.spec.restarts}"
            return replace(
                launch, given={**launch.given, **given}, instance_id=failed.instance_id, reason=reason
            )
        return replace(launch, reason=f"triggered by {firing.cause}") if firing.cause else launch

    def _skip(self, firing: Firing, reason: str) -> None:
        firings.save(self._tx, replace(firing, due_at=None))
        self._note("NOT_RESTARTED" if firing.run_id else "SKIPPED", reason, firing)

    def _note(self, operation: str, info: str, firing: Firing | None = None) -> None:
        self._log.append(
            LogEntry(
                at=self._now,
                operation=operation,
                job_name=self._job.name,
                chain_name=self._job.chain.name,
                run_id=firing.run_id if firing else None,
                planned_at=firing.planned_at if firing else None,
                info=f"{firing.cause}: {info}"
                if firing and firing.cause and operation == "SKIPPED"
                else info,
            )
        )

    def _write_log(self) -> None:
        audit_log.write(self._tx, self._log)
        self._round.log_entries += self._log

    def _report(self) -> None:
        """One message for all the firings that were skipped together."""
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
        first = job.format_time(missed[0][0])
        others = f"{counted(len(missed) - 1, 'other firing')} did not run either, from {first} on."
        reason = f"The firing of {job.format_time(last)} did not run: {why}" + (
            f"\n{others}" if missed[1:] else ""
        )
        self._round.outbox_changed |= publish_job_event(
            *(self._tx, "missed", job.chain, job.name, reason),
            key=f"{last} {why}",
            now=self._now,
            planned=last.astimezone(job.zone),
        )


def _busy_with(live: list[RunRecord]) -> Busy | None:
    return Busy(f"run {live[0].id} has not ended", live[0].created_at) if live else None


def _following(follower: LoadedJob, run: RunRecord) -> Firing:
    """It keeps the planned time of the run that it follows, and with it the business date."""
    return Firing(
        job_name=follower.name,
        planned_at=run.planned_at,
        cause=f"run {run.id} of {run.job_name}",
        details={"job": run.job_name, "run": run.id, "params": run.params, "exit_status": run.exit_status},
        due_at=run.ended_at,
    )
