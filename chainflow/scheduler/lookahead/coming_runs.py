"""Turn firings that have no run yet into expected runs, and say what keeps one from ever being fired."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from chainflow.needs.instances import InstanceRef
from chainflow.planning.expected import ExpectedRun
from chainflow.planning.network import Hold, HoldKind
from chainflow.scheduler.lookahead.networks import Networks
from chainflow.scheduler.lookahead.outlines import ChainOutline, FiringOutline
from chainflow.scheduler.lookahead.timetables import Timetables
from chainflow.store.queries import catalog, job_needs
from chainflow.store.queries.jobs import JobRecord

# Of one job, and of all together. Each job has at least its next two.
MOST_FIRINGS, _MOST_IN_ALL = 300, 10_000
# A job with `trigger: needs` fires after its planned time. It is looked for this far back.
_LOOK_BACK = 86_400


class ComingRuns:
    """Describes what the jobs are going to start."""

    def __init__(
        self,
        tx: Connection,
        timetables: Timetables,
        networks: Networks,
        jobs: Mapping[str, JobRecord],
        running_since: datetime,
        now: datetime,
    ) -> None:
        self._tx, self._timetables, self._networks, self._jobs = tx, timetables, networks, jobs
        self._running_since, self._now = running_since, now.timestamp()
        self._switches = catalog.overrides(tx, "chain")

    def firings_between(self, after: float, until: float) -> Iterator[FiringOutline]:
        """Yield what the jobs fire in a span. One that begins now includes the firings that are overdue."""
        due = [job for job in self._jobs.values() if job.is_planned and self._may_fire_by(job, until)]
        for job in due:
            most = max(2, min(MOST_FIRINGS, _MOST_IN_ALL // len(due)))
            found = self._firings_of(job, after, until, most + 1)
            if job.max_runs is not None:
                del found[job.max_runs - job.firings_run :]
            if found and self._why_not_fired(job, found[0]):
                del found[1:]
            if len(found) > most:
                self._timetables.cut_short.add(job.name)
            yield from found[:most]

    def is_coming(self, firing: FiringOutline) -> bool:
        """Tell whether a firing's job has yet to get to it."""
        job, outline = self._jobs.get(firing.job or ""), self._timetables.job(firing.job)
        if not (job and outline and job.is_planned):
            return False
        if outline.fired_by != "needs":
            first = job.next_planned_at.timestamp() if job.fired_until and job.next_planned_at else self._now
            return (firing.planned or 0) >= first
        day = firing.instance.date if firing.instance else None
        is_ahead = (firing.planned or 0) > self._now
        return is_ahead or not (day and job_needs.fired_between(self._tx, job.name, day, day))

    def describe(self, firing: FiringOutline) -> ExpectedRun:
        """Describe a firing that is coming, or that waits in its job's queue."""
        run, job = self._unfired(firing), self._jobs[firing.job or ""]
        if outline := self._timetables.job(job.name):
            run.overlap = outline.overlap
        run.not_before = 0 if run.trigger else firing.planned or 0
        run.hold = self._why_not_fired(job, firing)
        return run

    def describe_missing(self, firing: FiringOutline) -> ExpectedRun:
        """Describe a firing that has no run, and that no job is going to make."""
        run, job = self._unfired(firing), self._jobs.get(firing.job or "")
        run.state, run.not_before = "missing", firing.planned or 0
        if job is None:
            run.hold = Hold(
                HoldKind.OUTSIDE, "has not been started, and no schedule starts it", self._start(firing)
            )
        else:
            local = firing.planned and datetime.fromtimestamp(firing.planned, ZoneInfo(firing.zone))
            when = f", though it was planned for {local:%Y-%m-%d %H:%M %Z}" if local else ""
            run.hold = self._why_not_fired(job, firing) or Hold(
                HoldKind.FAULT, f"has not run{when}", self._start(firing)
            )
        return run

    def describe_unplanned(self, instance: InstanceRef, zone: str) -> ExpectedRun:
        """Describe an instance that is needed, and that has neither a run nor a planned firing."""
        firing = FiringOutline(instance.chain, None, None, zone, instance)
        run, outline = self.describe_missing(firing), self._timetables.chain(instance.chain)
        if outline is None:
            run.hold = Hold(HoldKind.FAULT, "has not run, and its chain cannot be read", ("validate",))
        elif outline.jobs and all(
            name in self._jobs and job.fired_by in ("schedule", "needs") for name, job in outline.jobs.items()
        ):
            run.hold = Hold(HoldKind.FAULT, "has not run, and no job plans it", self._start(firing))
        return run

    def _may_fire_by(self, job: JobRecord, until: float) -> bool:
        if not job.schedule:
            return bool((outline := self._timetables.job(job.name)) and outline.fired_by == "needs")
        return job.next_planned_at is not None and job.next_planned_at.timestamp() <= until

    def _firings_of(self, job: JobRecord, after: float, until: float, most: int) -> list[FiringOutline]:
        if not job.schedule:
            since = max(after - _LOOK_BACK, job.anchor.timestamp()) if after <= self._now else after
            return list(filter(self.is_coming, self._timetables.firings_between(job, since, until, most)))
        assert job.next_planned_at is not None
        first, overdue = job.next_planned_at.timestamp(), []
        if job.fired_until and first <= self._now and after <= self._now:
            overdue = self._timetables.overdue_firings(job, job.next_planned_at, self._running_since)
        return overdue + self._timetables.firings_between(job, max(after, first - 0.001), until, most)

    def _unfired(self, firing: FiringOutline) -> ExpectedRun:
        run = ExpectedRun(
            chain=firing.chain,
            instance=firing.instance,
            job=firing.job,
            planned=firing.planned,
            zone=firing.zone,
            params=firing.params,
        )
        if (outline := self._timetables.job(firing.job)) and outline.fired_by in ("needs", "job"):
            run.trigger = "needs" if outline.fired_by == "needs" else "job"
        if (job := self._jobs.get(firing.job or "")) and job.is_planned:
            run.deadlines = {step: due for step, due in firing.deadlines.items() if due > self._now}
        if chain := self._timetables.chain(firing.chain):
            run.network = self._networks.of_new_run(firing.chain, chain.digest, firing.planned, firing.zone)
        return run

    def _why_not_fired(self, job: JobRecord, firing: FiringOutline) -> Hold | None:
        chain, since = self._timetables.chain(job.chain_name), firing.planned or 0
        if state := job.inactive_state:
            remedy = (
                ("enable", "job", job.name)
                if since > self._now and state != "COMPLETED"
                else self._start(firing)
            )
            return Hold(HoldKind.FAULT, f"is not fired, since its job {job.name} is {state}", remedy, since)
        if chain and not self._is_enabled(job.chain_name, chain):
            remedy = ("enable", "chain", job.chain_name)
            return Hold(HoldKind.FAULT, "is not fired, since its chain is disabled", remedy, since)
        if problem := job.obstacle or firing.problem:
            return Hold(HoldKind.FAULT, f"is not fired: {problem.rstrip('.')}", ("validate",), since)
        return None

    def _is_enabled(self, name: str, chain: ChainOutline) -> bool:
        return self._switches.get(name, chain.is_enabled)

    def _start(self, firing: FiringOutline) -> tuple[str, ...]:
        """Return the words of the command that starts the firing's work by hand."""
        chain, instance = self._timetables.chain(firing.chain), firing.instance
        given = (
            {str(chain.date_param): str(instance.date), **dict(instance.params)} if chain and instance else {}
        )
        options = (word for name, text in given.items() for word in ("-p", f"{name}={text}"))
        return "run", firing.job or firing.chain, *options
