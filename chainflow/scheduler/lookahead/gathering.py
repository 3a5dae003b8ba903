"""Gather the runs of a plan, and link each to those that it waits for."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from functools import cached_property
from itertools import pairwise

from sqlalchemy import Connection

from chainflow.needs.instances import InstanceRef
from chainflow.planning.expected import ExpectedRun
from chainflow.planning.network import Hold, HoldKind
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import RunState
from chainflow.scheduler.lookahead.coming_runs import ComingRuns
from chainflow.scheduler.lookahead.outlines import FiringOutline, NeedOutline
from chainflow.scheduler.lookahead.stored_runs import StoredRuns
from chainflow.scheduler.lookahead.timetables import Timetables
from chainflow.store.queries import dated_instances, lookahead, runs
from chainflow.store.queries.dated_instances import DatedInstance, InstanceLookup
from chainflow.store.queries.deadlines import DeadlineRecord
from chainflow.store.queries.jobs import JobRecord
from chainflow.store.queries.lookahead import ChainExtent

# Needs are followed until there are so many runs.
MOST_RUNS = 20_000
# Instances that have never run can lead back for ever, each needing the one before.
_MOST_STEPS_BACK = 31
_TOO_FAR = Hold(HoldKind.UNKNOWN_DURATION, "needs more runs than a plan can follow")


class Gathering:
    """Collects expected runs. There is one for each instance, however often it is found."""

    def __init__(
        self,
        tx: Connection,
        timetables: Timetables,
        stored: StoredRuns,
        coming: ComingRuns,
        jobs: Mapping[str, JobRecord],
        extents: Mapping[str, ChainExtent],
        now: datetime,
    ) -> None:
        self._tx, self._timetables, self._stored, self._coming = tx, timetables, stored, coming
        self._jobs, self._extents, self._now = jobs, extents, now.timestamp()
        self.runs: list[ExpectedRun] = []
        self.by_id: dict[int, ExpectedRun] = {}
        self._by_date: defaultdict[tuple[str, date], list[ExpectedRun]] = defaultdict(list)
        self._by_firing: dict[tuple[str | None, float | None], ExpectedRun] = {}
        self._instances: dict[InstanceRef, DatedInstance | None] = {}
        self._steps_back: dict[ExpectedRun, int] = {}

    def add_stored(self, found: Iterable[RunRecord]) -> None:
        for run in self._stored.describe([run for run in found if run.id not in self.by_id]):
            self._add(run)

    def add_firing(self, firing: FiringOutline, *, is_queued: bool = False) -> ExpectedRun | None:
        """Add a firing that is to come or that waits, unless its work has been done."""
        known = self._known(firing)
        if known and not is_queued:
            # A firing restarts an instance that has failed.
            if (
                known.hold
                and known.state in (RunState.FAILED, RunState.STOPPED)
                and (firing.planned or 0) > self._now
            ):
                coming = self._coming.describe(firing)
                if not (coming.hold or coming.trigger):
                    known.hold, known.not_before, known.state = None, coming.not_before, "restarting"
            return known
        if firing.instance and (
            known or ((stored := self._stored_instance(firing.instance)) and stored.outcome)
        ):
            return known
        run = self._add(self._coming.describe(firing))
        run.state = "deferred" if is_queued else run.state
        return run

    def add_deadline(self, deadline: DeadlineRecord) -> None:
        """Add the firing that has this deadline, and no run."""
        job, outline = self._jobs.get(deadline.job_name or ""), self._timetables.chain(deadline.chain_name)
        if not (job and outline and job.name in outline.jobs):
            return
        day = deadline.params.get(outline.date_param or "")
        trigger = {"date": day} if outline.jobs[job.name].fired_by == "needs" else None
        firing = self._timetables.firing(job, deadline.planned_at.timestamp(), trigger)
        run = self._by_firing.get((job.name, firing.planned)) if not trigger else None
        if (run := run or self._find_or_add(firing)) and not run.run_id:
            run.deadlines[deadline.step_name] = deadline.due_at.timestamp()
            self._stored.deadlines[run, deadline.step_name] = deadline

    def add_date(self, chain: str, day: date) -> list[DatedInstance]:
        """Add all that a chain has or plans for a business date. Return the instances that have succeeded."""
        is_recent = (extent := self._extents.get(chain)) is None or (extent.last_date or date.min) >= day
        stored = dated_instances.between(self._tx, chain, day, day) if is_recent else []
        unfinished = [each.last_run_id for each in stored if each.last_run_id and not each.outcome]
        self.add_stored(lookahead.runs_with_ids(self._tx, unfinished))
        for firing in self._timetables.firings_for(chain, day):
            self._find_or_add(firing)
        return [each for each in stored if each.outcome == RunState.SUCCEEDED]

    def add_downstream(self) -> None:
        """Add what the runs so far are going to trigger, and what needs them for the same date."""
        pending, seen = deque(self.runs), set()
        while pending and len(self.runs) < MOST_RUNS:
            run, count = pending.popleft(), len(self.runs)
            for job in self._followers.get((run.job or "").casefold(), ()):
                self._add_follower(run, job)
            for chain in self._dependents.get(run.chain.casefold(), ()) if run.date else ():
                if (chain, run.date) not in seen:
                    seen.add((chain, run.date))
                    self._add_dependents(run, chain)
            pending += self.runs[count:]

    def link(self) -> None:
        """Have each run wait for what it needs and for its turn in a serial chain, adding those that are missing."""
        serial = (name for name in {run.chain for run in self.runs} if self._is_serial(name))
        self.add_stored(lookahead.oldest_unfinished_runs(self._tx, sorted(serial)))
        for run in self.runs:  # It grows meanwhile.
            if run.started is None and not (
                run.state == "missing" and run.hold and run.hold.kind is HoldKind.FAULT
            ):
                self._link_needs(run)
        by_chain = defaultdict(list)
        for run in self.runs:
            if self._is_serial(run.chain) and (run.run_id or not run.hold):
                by_chain[run.chain].append(run)
        for in_line in by_chain.values():
            for earlier, later in pairwise(sorted(in_line, key=self._place_in_line)):
                if later.started is None:
                    later.needs.setdefault(earlier, None)

    def _add(self, run: ExpectedRun) -> ExpectedRun:
        self.runs.append(run)
        if run.run_id:
            self.by_id[run.run_id] = run
        if run.instance:
            self._by_date[run.instance[:2]].append(run)
        self._by_firing[run.job, run.planned] = run
        return run

    def _known(self, firing: FiringOutline) -> ExpectedRun | None:
        return (
            self._find(firing.instance)
            if firing.instance
            else self._by_firing.get((firing.job, firing.planned))
        )

    def _find(self, instance: InstanceRef) -> ExpectedRun | None:
        found = self._by_date.get(instance[:2], ())
        return next(
            (run for run in reversed(found) if run.instance and instance.matches(dict(run.instance.params))),
            None,
        )

    def _find_or_add(self, firing: FiringOutline) -> ExpectedRun | None:
        """Return the run that does a firing's work, whether or not the firing is to come. None if it is done."""
        if known := self._known(firing):
            return known
        if firing.instance and (stored := self._stored_instance(firing.instance)):
            return self._of_stored_instance(firing, stored)
        is_coming = self._coming.is_coming(firing)
        return self._add((self._coming.describe if is_coming else self._coming.describe_missing)(firing))

    def _stored_instance(self, instance: InstanceRef) -> DatedInstance | None:
        if instance not in self._instances:
            self._look_up([instance])
        return self._instances[instance]

    def _look_up(self, wanted: Sequence[InstanceRef]) -> None:
        def may_exist(instance: InstanceRef) -> bool:
            extent = self._extents.get(instance.chain)
            return extent is None or (extent.last_date or date.min) >= instance.date

        new = [each for each in wanted if each not in self._instances]
        lookup = InstanceLookup(self._tx, list(filter(may_exist, new)))
        self._instances |= {each: lookup.current(each) for each in new}

    def _of_stored_instance(self, firing: FiringOutline, stored: DatedInstance) -> ExpectedRun | None:
        if stored.outcome == RunState.SUCCEEDED:
            return None
        if not stored.outcome and (last := runs.get(self._tx, stored.last_run_id or 0)):
            self.add_stored([last])
            return self.by_id[last.id]
        run = self._coming.describe_missing(firing)
        again = ("restart", str(stored.last_run_id), "--again") if stored.last_run_id else ()
        run.hold, run.deadlines = Hold(HoldKind.FAULT, "was abandoned", again), {}
        return self._add(run)

    def _add_follower(self, leader: ExpectedRun, job: JobRecord) -> None:
        trigger = {"job": leader.job, "run": 0, "params": dict(leader.params), "exit_status": "COMPLETED"}
        firing = self._timetables.firing(job, leader.planned or self._now, trigger)
        if (known := self._known(firing)) and known.state == "missing":
            vars(known).update(vars(self._coming.describe(firing)))
        run = self.add_firing(firing)
        if run and not run.run_id and run.trigger and run is not leader:
            run.needs[leader] = None

    def _add_dependents(self, needed: ExpectedRun, chain: str) -> None:
        outline = self._timetables.chain(chain)
        if not (outline and needed.date) or (
            len(outline.jobs) == 1 and (chain, needed.date) in self._by_date
        ):
            return
        for firing in self._timetables.firings_for(chain, needed.date):
            if firing.job and firing.planned is None and needed.planned:
                # No schedule is behind it, so it takes the planned time of the run that meets its need.
                firing = self._timetables.firing(
                    self._jobs[firing.job], needed.planned, {"date": str(needed.date)}
                )
            is_new = firing.instance and not (self._known(firing) or self._stored_instance(firing.instance))
            if is_new and self._coming.is_coming(firing):
                self.add_firing(firing)

    def _link_needs(self, run: ExpectedRun) -> None:
        needs, steps_back = self._needs_of(run), self._steps_back.get(run, 0)
        if needs and (len(self.runs) >= MOST_RUNS or steps_back > _MOST_STEPS_BACK):
            run.hold = run.hold or _TOO_FAR
            return
        self._look_up([need.needed for need, _ in needs if not (need.problem or self._find(need.needed))])
        for need, expires in needs:
            if need.problem:
                text = f"cannot work out its need of {need.needed.chain}: {need.problem.rstrip('.')}"
                run.hold = run.hold or Hold(HoldKind.FAULT, text, ("validate",), run.planned or 0)
            elif not self._is_earliest(run, need) and (other := self._needed_run(need.needed, run.zone)):
                run.needs[other] = expires
                is_back = bool(run.date and need.needed.date < run.date and (other.planned or 0) <= self._now)
                self._steps_back.setdefault(other, steps_back + (is_back and not other.run_id))
        if run.trigger == "needs" and run.state == "planned" and not run.needs and self._is_passed_over(run):
            firing = FiringOutline(run.chain, run.job, run.planned, run.zone, run.instance)
            run.state, run.hold = "missing", self._coming.describe_missing(firing).hold

    def _is_passed_over(self, run: ExpectedRun) -> bool:
        """Tell whether the needs were all met before a scheduler first saw the job, so that it never fires."""
        job = self._jobs[run.job or ""]
        is_about_to_fire = job.next_check_at and job.next_check_at.timestamp() <= self._now
        return not job.fired_until or ((run.planned or 0) < job.anchor.timestamp() and not is_about_to_fire)

    def _needs_of(self, run: ExpectedRun) -> list[tuple[NeedOutline, float | None]]:
        """Return each need that may be unmet, with the moment at which it times out."""
        if run.run_id and not self._stored.records[run].ended_at:
            return [
                (
                    NeedOutline(need.needed, problem=need.problem),
                    need.expires_at.timestamp() if need.expires_at else None,
                )
                for need in self._stored.missing_needs[run]
            ]
        outline = self._timetables.chain(run.chain)
        if not (run.instance and outline and outline.has_needs):
            return []
        # A run that is fired by its needs never waits for them.
        queued = None if run.trigger or run.hold else max(run.not_before, self._now)
        has_started = bool(run.run_id and self._stored.records[run].started_at)
        needs = self._timetables.needs(run.instance)
        # One that had started may have gone without a need, so only a redo further up holds its restart.
        needs = [need for need in needs if not has_started or self._is_being_redone(need.needed)]
        return [(need, queued + need.timeout if queued and need.timeout else None) for need in needs]

    def _is_being_redone(self, instance: InstanceRef) -> bool:
        return bool((run := self._find(instance)) and run.run_id and not run.hold)

    def _is_earliest(self, run: ExpectedRun, need: NeedOutline) -> bool:
        if not (need.is_own_previous and run.instance) or self._find(need.needed):
            return False
        is_coming = any(
            map(self._coming.is_coming, self._timetables.firings_for(run.chain, need.needed.date))
        )
        return not (is_coming or dated_instances.has_earlier(self._tx, run.instance))

    def _needed_run(self, instance: InstanceRef, zone: str) -> ExpectedRun | None:
        if known := self._find(instance):
            return known
        if stored := self._stored_instance(instance):
            return self._of_stored_instance(FiringOutline(instance.chain, None, None, zone, instance), stored)
        planned = self._timetables.firings_for(instance.chain, instance.date)
        matching = [
            each for each in planned if each.instance and instance.matches(dict(each.instance.params))
        ]
        if matching:
            return self._find_or_add(max(matching, key=self._coming.is_coming))
        return self._add(self._coming.describe_unplanned(instance, zone))

    def _is_serial(self, chain: str) -> bool:
        return bool((outline := self._timetables.chain(chain)) and outline.is_serial)

    def _place_in_line(self, run: ExpectedRun) -> tuple[bool, date, float, float]:
        outline, record = self._timetables.chain(run.chain), self._stored.records.get(run)
        day = run.date if outline and outline.has_needs else None
        return (
            run.started is None,
            day or date.min,
            record.instance_id if record else float("inf"),
            run.planned or 0,
        )

    @cached_property
    def _followers(self) -> dict[str, list[JobRecord]]:
        found = defaultdict(list)
        for job in self._jobs.values():
            if (
                job.fired_by
                and job.is_planned
                and (outline := self._timetables.job(job.name))
                and outline.leader
            ):
                found[outline.leader].append(job)
        return found

    @cached_property
    def _dependents(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for chain in dict.fromkeys(job.chain_name for job in self._jobs.values()):
            outline = self._timetables.chain(chain)
            for needed in outline.same_date_needs if outline else ():
                found[needed].append(chain)
        return found
