from datetime import UTC, datetime, timedelta

import pytest

from chainflow.scheduler.daemon import Scheduler
from chainflow.store import views
from chainflow.store.database import Store
from chainflow.store.queries import outbox
from tests.project import eventually

RULES = "rules: ['TRUE -> START s', 's COMPLETED -> END s.ERROR_CODE']"
# Steps that need no process.
SUCCEEDS, WAITS = "{run: 'true', skip: true}", "{wait: {event: go}}"
FAILS = "{run: 'echo {{ 1 // 0 }}'}"


class Days:
    """A scheduler whose time is passed in: day 0 is noon today, and `@daily` fires just before each later day."""

    def __init__(self, project):
        self.project = project
        self.store = Store.open(project.folder.store)
        self.scheduler = None
        self.midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        project.write("chainflow.yaml", "timezone: UTC\nchannels: {ops: 'json://${NO_SUCH_VARIABLE}'}")

    def job(self, keys="", step=SUCCEEDS, head="", when="schedule: '@daily'", chain="c", name="j"):
        notify = "notify: {missed: ops, broken: ops, overran: ops, invalid: ops}"
        text = f"{head}\nsteps: {{s: {step}}}\n{RULES}\njobs: {{{name}: {{{when}, {notify}, {keys}}}}}"
        self.project.chain(text, chain)

    def at(self, day, seconds=1):
        now = self.midnight + timedelta(days=day or 0.5, seconds=seconds)
        self.scheduler = self.scheduler or Scheduler(self.store, self.project.folder, 4, now)
        for _ in range(6):
            self.scheduler.tick(now)

    def until(self, day, probe):
        seconds = iter(range(2, 10**6))
        return eventually(lambda: self.at(day, next(seconds)) or probe())

    def stop(self):
        if self.scheduler:
            self.scheduler.close()
        self.scheduler = None

    def log(self, operation, job="j"):
        with self.store.read() as tx:
            return views.rows(tx, "job-log", {"operation": operation, "job_name": job})

    def of(self, operation, job="j"):
        return [(row["req_start_date"] - self.midnight).days for row in self.log(operation, job)]

    def started(self, job="j"):
        return self.of("CHAIN_START", job)

    def skipped(self):
        return dict(zip(self.of("SKIPPED"), [r["additional_info"] for r in self.log("SKIPPED")], strict=True))

    def row(self, job="j"):
        with self.store.read() as tx:
            return views.rows(tx, "jobs", {"job_name": job})[0]

    def queued_events(self):
        with self.store.read() as tx:
            return [message.event for message in outbox.undelivered(tx)]


@pytest.fixture
def days(project, monkeypatch):
    # Messages stay in the outbox, where the tests read them.
    monkeypatch.setattr(
        "chainflow.notify.sender.OutboxSender._dispatch", lambda *_: ([], timedelta(seconds=5))
    )
    days = Days(project)
    yield days
    days.stop()
    days.store.close()
