"""A scheduler holds the chains and jobs that it fires in these classes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from chainflow.definitions.chain import Chain
from chainflow.definitions.jobs import CatchUp, Job
from chainflow.definitions.timetable import Timetable
from chainflow.engine.launch.open import RunRequest
from chainflow.protocols.errors import BadInput

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver


@dataclass(frozen=True)
class LoadedJob:
    """This is a job together with its chain, time zone and timetable."""

    name: str
    chain: Chain
    zone: ZoneInfo
    # None if a trigger fires it.
    timetable: Timetable | None
    # Why its definition must not be fired.
    obstacle: str | None = None
    # For a chain with needs.
    resolver: "NeedResolver | None" = field(default=None, compare=False)

    @property
    def spec(self) -> Job:
        return self.chain.spec.jobs[self.name]

    @property
    def catch_up(self) -> CatchUp:
        return self.spec.catch_up or ("all" if self.chain.spec.serial or self.spec.trigger else "latest")

    @property
    def has_planned_times(self) -> bool:
        return self.timetable is not None or self.spec.fires_on_needs

    def next_planned_after(self, moment: datetime) -> datetime | None:
        if self.timetable:
            return self.timetable.next_after(moment)
        return next((planned for planned, _ in self.expected_firings(moment)), None)

    def expected_firings(self, after: datetime) -> Iterator[tuple[datetime, date]]:
        """Yield the planned times of a job with `trigger: needs`, as far as they are known, each with its date."""
        with suppress(BadInput):  # A schedule further up can no longer be read, which is reported as that.
            if self.resolver and self.spec.fires_on_needs:
                yield from self.resolver.expected_firings(self.chain, self.name, after)

    def format_time(self, moment: datetime) -> str:
        return f"{moment.astimezone(self.zone):%Y-%m-%d %H:%M:%S %Z}"

    def run_request(self, planned: datetime, trigger: Mapping[str, Any] | None = None) -> RunRequest:
        """Return the request that starts a firing. Raise BadInput if its parameters cannot be rendered."""
        planned = planned.astimezone(self.zone)
        return RunRequest(
            chain=self.chain,
            given=self.spec.params_for(planned, trigger),
            planned=planned,
            user="scheduler",
            job=self.name,
            is_firing=self.spec.fires_on_needs or not self._trigger_identifies,
            resolver=self.resolver,
        )

    @property
    def _trigger_identifies(self) -> bool:
        """Return whether the trigger identifies the instance. An event's key can; a file's path may come again."""
        spec, params = self.spec, self.chain.spec.params
        return spec.trigger is not None and any(
            params[name].identifying and (not spec.trigger.file or "sha256" in spec.params[name])
            for name in spec.params_from_trigger
        )


@dataclass(frozen=True)
class ActiveDefinitions:
    """These are the chains and jobs that a scheduler is using, by name."""

    chains: Mapping[str, Chain] = field(default_factory=dict)
    jobs: Mapping[str, LoadedJob] = field(default_factory=dict)
    resolver: "NeedResolver | None" = field(default=None, compare=False)

    def followers(self, job: str) -> list[LoadedJob]:
        """Return the jobs that this job's success triggers."""
        return self._triggered.get(("job", job.casefold()), [])

    def listeners(self, event: str, key: str) -> list[LoadedJob]:
        """Return the jobs that this event triggers."""
        listening = self._triggered.get(("event", event.casefold()), [])
        return [job for job in listening if job.spec.trigger and job.spec.trigger.key in (None, key)]

    @cached_property
    def _triggered(self) -> dict[tuple[str, str], list[LoadedJob]]:
        found: dict[tuple[str, str], list[LoadedJob]] = {}
        for job in self.jobs.values():
            for kind in ("job", "event") if job.spec.trigger else ():
                if name := getattr(job.spec.trigger, kind):
                    found.setdefault((kind, name.casefold()), []).append(job)
        return found
