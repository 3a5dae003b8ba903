"""Jobs: when they fire, in words and in dates, and the firings that did not run."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from chainflow.api.admin.views import read_view
from chainflow.api.chains.detail import listed
from chainflow.api.context import open_store
from chainflow.calendars.description import describe
from chainflow.protocols.errors import BadInput
from chainflow.protocols.records import LogEntry
from chainflow.scheduler.catalog_sync import load_job
from chainflow.scheduler.timetable import Timetable
from chainflow.store.queries import audit_log, jobs
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

COMING_FIRINGS = 8
MOST_LOG_ENTRIES = 30


@dataclass(frozen=True)
class JobDetail:
    # Its row in the view `jobs`.
    listed: dict[str, Any]
    # None if a trigger fires it, or its file cannot be read.
    timetable: Timetable | None
    # What the log says of it outside any run, the newest first.
    notes: list[LogEntry]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.listed["timezone"])

    @property
    def words(self) -> str:
        if self.timetable:
            return describe(self.timetable.schedule, self.timetable.origin)
        return str(self.listed["repeat_interval"] or f"on each {self.listed['fired_by']}")

    @property
    def coming(self) -> list[datetime]:
        if self.timetable is None or self.listed["next_run_date"] is None:
            return []
        times = islice(self.timetable.after(datetime.now(UTC)), COMING_FIRINGS)
        return [time.astimezone(self.zone) for time in times]

    @property
    def missed(self) -> list[LogEntry]:
        return [note for note in self.notes if note.operation == "SKIPPED"]

    def as_json(self) -> dict[str, Any]:
        missed = [{"planned": note.planned_at, "reason": note.info} for note in self.missed]
        return self.listed | {"words": self.words, "coming": self.coming, "missed": missed}


def list_jobs(folder: Folder) -> list[JobDetail]:
    return _job_details(folder, read_view(folder, "jobs", {}).rows)


def get_job_detail(folder: Folder, name: str) -> JobDetail:
    return _job_details(folder, [listed(folder, "job", name)])[0]


def _job_details(folder: Folder, rows: list[dict[str, Any]]) -> list[JobDetail]:
    with open_store(folder) as store, store.read() as tx:
        anchors = tuple((name, job.anchor) for name, job in jobs.get_all(tx).items())
        notes = [audit_log.of_job(tx, row["job_name"], MOST_LOG_ENTRIES) for row in rows]
    timetables = _timetables(folder, folder.fingerprint(), anchors)
    return [
        JobDetail(row, timetables.get(row["job_name"]), each) for row, each in zip(rows, notes, strict=True)
    ]


@lru_cache(maxsize=4)
def _timetables(
    folder: Folder, _fingerprint: str, anchors: tuple[tuple[str, datetime], ...]
) -> dict[str, Timetable | None]:
    workspace, timetables = Workspace(folder), {}
    for name, anchor in anchors:
        with suppress(BadInput):
            if found := workspace.find_job(name):
                timetables[name] = load_job(workspace, workspace.chain(found[0]), found[1], anchor).timetable
    return timetables
