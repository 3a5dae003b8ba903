"""Fire a job with `trigger: needs` once for each date whose needs become met."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import islice, takewhile

from sqlalchemy import Connection

from chainflow.engine.needs import requirements
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import RunState
from chainflow.scheduler.active_definitions import LoadedJob
from chainflow.scheduler.skip_policy import MOST_AT_ONCE
from chainflow.store.queries import dated_instances, job_needs, runs
from chainflow.store.queries.dated_instances import DatedInstance, InstanceLookup
from chainflow.store.queries.firings import Firing
from chainflow.store.queries.jobs import JobRecord
from chainflow.store.queries.run_needs import NeedRecord


class NeedsTrigger:
    """Works out the firings of one such job, during one tick."""

    def __init__(self, tx: Connection, job: LoadedJob, record: JobRecord, now: datetime) -> None:
        assert job.resolver is not None
        self._tx, self._job, self._record, self._now = tx, job, record, now
        self._resolver = job.resolver

    def take_expected(self) -> list[Firing]:
        """Move the job past the planned times that have come, and return the firings that are expected for them."""
        record = self._record
        if not record.is_planned or (record.next_planned_at and record.next_planned_at > self._now):
            return []
        since = record.next_planned_at - timedelta(seconds=1) if record.next_planned_at else self._now
        due = list(takewhile(lambda pair: pair[0] <= self._now, self._job.expected_firings(since)))
        record.fired_until, record.next_planned_at = self._now, self._job.next_planned_after(self._now)
        return [self._firing(day, planned, None) for planned, day in due]

    def take_firings(self) -> list[Firing]:
        """Return a firing for each date whose needs have become met, in order, and record that it has had one."""
        tx, name = self._tx, self._job.name
        if not (candidates := self._candidates()):
            return []
        done = job_needs.fired_between(tx, name, min(candidates), max(candidates))
        fired_at: dict[date, datetime | None] = {}
        firings = []
        for day in sorted(candidates.keys() - done):
            if self._is_seen_to(day):
                fired_at[day] = self._now
            elif self._is_ours(day) and (needs := self._met_needs(day)):
                for each in [*self._earlier_dates(day, fired_at), day]:
                    fired_at[each] = self._now
                    firings.append(self._firing(each, self._planned_time(each, needs), candidates[day]))
            else:
                fired_at[day] = None
        job_needs.put_dates(tx, name, fired_at)
        return firings

    def _candidates(self) -> dict[date, datetime]:
        """Return the dates whose needs may have become met, each with the moment of that."""
        job = self._job
        candidates = job_needs.dates_to_check(self._tx, job.name)
        for success in job_needs.take_successes(self._tx, job.name):
            with suppress(BadInput):  # Its schedule can no longer be read, which is reported as that.
                dates = self._resolver.dates_that_need(job.chain, job.name, success.chain, success.date)
                # Without `dates`, a date is the job's only once a need of the same date is met.
                if dates and not job.chain.spec.dates:
                    found = self._same_date_instances(dates[0], dates[-1])
                    succeeded = {each.business_date for each in found if each.outcome == RunState.SUCCEEDED}
                    dates = [day for day in dates if day in succeeded]
                candidates |= {day: max(success.at, candidates.get(day, success.at)) for day in dates}
        return candidates

    def _is_ours(self, day: date) -> bool:
        with suppress(BadInput):
            declared = self._resolver.planner.declared_dates(self._job.chain)
            return declared is None or day in declared
        return False

    def _is_seen_to(self, day: date) -> bool:
        """Tell whether somebody else has started the date's instance, and it has not failed."""
        wanted = self._resolver.instance_of_job(self._job.chain, self._job.name, day)
        if (instance := InstanceLookup(self._tx, [wanted]).current(wanted)) is None:
            return False
        last = runs.get(self._tx, instance.last_run_id or 0)
        return bool(instance.outcome or (last and not last.ended_at))

    def _met_needs(self, day: date) -> list[NeedRecord]:
        """Return the date's needs if they are all met."""
        chain = self._job.chain
        instance = self._resolver.instance_of_job(chain, self._job.name, day)
        needs = requirements.look_up(
            self._tx, requirements.resolve(self._tx, self._resolver, chain, instance, self._now)
        )
        return [] if any(need.is_missing for need in needs) else needs

    def _earlier_dates(self, day: date, fired_at: dict[date, datetime | None]) -> list[date]:
        """Return the dates that a serial chain must not pass over. Their runs are opened now, and wait."""
        if not self._job.chain.spec.serial:
            return []
        just_fired = (each for each, at in fired_at.items() if at)
        last = max(just_fired, default=date.min)
        last = max(last, job_needs.last_fired_before(self._tx, self._job.name, day) or date.min)
        # Those that were planned since the job was first seen, and those that have been begun further up since then.
        since = self._record.anchor
        if last > date.min:
            instance = self._resolver.instance_of_job(self._job.chain, self._job.name, last)
            since = max(since, self._resolver.planned_time(instance) or since)
        planned = takewhile(lambda each: each < day, (each for _, each in self._job.expected_firings(since)))
        dates = set(islice(planned, MOST_AT_ONCE))
        for each in self._same_date_instances(last, day):
            run = None if each.outcome else runs.get(self._tx, each.last_run_id or 0)
            if run and each.business_date and run.created_at >= self._record.anchor:
                dates.add(each.business_date)
        return [
            each
            for each in sorted(dates)
            if last < each < day and self._is_ours(each) and not self._is_seen_to(each)
        ]

    def _same_date_instances(self, first: date, last: date) -> Iterator[DatedInstance]:
        chain = self._job.chain
        for index, need in enumerate(chain.spec.needs):
            with suppress(BadInput):
                if need.date == "same":
                    yield from dated_instances.between(
                        self._tx, self._resolver.bind(chain, index).other.name, first, last
                    )

    def _planned_time(self, day: date, needs: list[NeedRecord]) -> datetime:
        """Return the latest planned time among the needs: by their schedules, or else by the runs that met them."""
        instance = self._resolver.instance_of_job(self._job.chain, self._job.name, day)
        if planned := self._resolver.planned_time(instance):
            return planned
        found = (runs.get(self._tx, need.met_by or 0) for need in needs)
        return max((run.planned_at for run in found if run), default=self._now)

    def _firing(self, day: date, planned: datetime, due_at: datetime | None) -> Firing:
        cause, details = f"the needs of {day}", {"date": day.isoformat()}
        return Firing(
            job_name=self._job.name, planned_at=planned, cause=cause, details=details, due_at=due_at
        )
