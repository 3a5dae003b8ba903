"""Chains with a business date, on either store, with schedulers whose time is passed in."""

from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store import views
from chainflow.store.database import Store
from chainflow.store.queries import instances, outbox, runs
from chainflow.workspace.folder import Folder
from tests.needs.workspaces import write_chain

# Steps that need no process. HELD waits for the event `go` with its date as the key.
STEPS = {
    "ok": "{run: 'true', skip: true}",
    "fails": "{run: 'echo {{ 1 // 0 }}'}",
    "held": "{wait: {event: go, key: '{{ day }}'}}",
}


class Estate:
    """Chains with a business date, runs of them by a day of March 2020, and schedulers whose time is passed in."""

    def __init__(self, project):
        self.project = project
        self.store = Store.open(project.folder.store)
        self.schedulers = []
        self.now = utc_now()
        project.write("chainflow.yaml", "timezone: UTC\nchannels: {ops: 'json://${NO_SUCH_VARIABLE}'}")

    def chain(self, name, head="", job=None, step="ok", **keys):
        head += "" if job or "dates" in head else "\ndates: FREQ=DAILY"
        write_chain(self.project, name, head, job, step=STEPS[step], **keys)

    def run(self, name, day, *options, code=0):
        """Return the report of a run or, if it is refused, the message."""
        arguments = [
            "run",
            name,
            "-p",
            f"day={day if isinstance(day, str) else f'2020-03-{day:02}'}",
            *options,
        ]
        return (
            self.project.cli(*arguments, code=code).stderr
            if code > 1
            else self.project.json(*arguments, code=code)
        )

    def queue(self, name, day, *options):
        return self.run(name, day, "--detach", *options)["run"]

    def show(self, run):
        return self.project.json("show", run)

    def tick(self, later=timedelta(seconds=1), *, schedulers=1, times=5):
        self.now = max(self.now, utc_now()) + later
        while len(self.schedulers) < schedulers:
            self.schedulers.append(Scheduler(self.store, self.project.folder, 4, self.now))
        for _ in range(times):
            for scheduler in self.schedulers:
                scheduler.tick(self.now)

    def tick_at(self, moment, **options):
        self.tick(moment - max(self.now, utc_now()), **options)

    def finish(self, day):
        """Let the held step of this day go."""
        self.project.cli("event", "go", "--key", day if isinstance(day, str) else f"2020-03-{day:02}")
        self.tick()

    def runs(self, chain):
        """Return the day and the state of each of the chain's runs, the oldest first."""
        with self.store.read() as tx:
            found = reversed(runs.latest(tx, 1000, chain_name=chain))
            return [
                (instances.get(tx, run.instance_id).business_date.day, run.waits_for or run.state.value)
                for run in found
            ]

    def log(self, operation):
        with self.store.read() as tx:
            return views.rows(tx, "job-log", {"operation": operation})

    def started(self, chain):
        """Return the days of the chain's runs, in the order in which they started."""
        with self.store.read() as tx:
            found = (
                runs.get(tx, row["run_id"]) for row in self.log("CHAIN_START") if row["chain_name"] == chain
            )
            return [int(run.params["day"][-2:]) for run in found]

    def messages(self):
        with self.store.read() as tx:
            return outbox.undelivered(tx)

    def stop_schedulers(self):
        while self.schedulers:
            self.schedulers.pop().close()


@pytest.fixture
def estate(project, monkeypatch, request):
    Store.open(project.folder.store).close()
    if getattr(request, "param", None) == "postgres":
        url = request.getfixturevalue("postgres_store")
        monkeypatch.setenv("CHAINFLOW_DB", url)
        project.folder = Folder(project.root, url)
    # Messages stay in the outbox, where the tests read them.
    monkeypatch.setattr(
        "chainflow.notify.sender.OutboxSender._dispatch", lambda *_: ([], timedelta(seconds=5))
    )
    monkeypatch.setattr("chainflow.api.runs.control.DELIVERY_SECONDS", 0)
    monkeypatch.setattr("chainflow.scheduler.owned_runs.DELIVERY_SECONDS", 0)
    estate = Estate(project)
    yield estate
    estate.stop_schedulers()
    estate.store.close()
