"""A workspace with people, and a scheduler that moves only when a test asks."""

from contextlib import ExitStack, closing
from datetime import timedelta
from functools import cached_property

from chainflow.api.approvals.decide import decide, get_approval
from chainflow.api.context import Context
from chainflow.protocols.approvals import DecisionKind
from chainflow.protocols.environment import utc_now
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.store.queries import runs
from chainflow.workspace.people import current_settings
from tests.project import eventually

PEOPLE = """
people:
  maker: {role: operator, groups: [finance], login: oncall}
  first: {role: operator, groups: [finance]}
  second: {role: viewer, groups: [Finance]}
  third: {role: operator, groups: [finance]}
  outsider: {role: operator, groups: [sales]}
"""
# Its other steps need no process. Each succeeds once the file of its name is there.
PAYROLL = """
params: {amount: {default: 100, identifying: false}}
steps:
  total: {wait: {file: total, poll: 0.01s}, timeout: 1h}
  check: {approve: {by: finance, count: 2, show: "Pay {{ amount }} EUR", files: [sepa.xml]}, timeout: 2d}
  pay: {wait: {file: pay, poll: 0.01s}, timeout: 1h}
  report: {wait: {file: report, poll: 0.01s}, timeout: 1h}
rules: |
  TRUE -> START total
  total SUCCEEDED -> START check
  check SUCCEEDED -> START pay
  pay SUCCEEDED -> START report
  report SUCCEEDED -> END
  check FAILED -> END check.ERROR_CODE
  OTHERWISE -> END 1
"""


class Office:
    def __init__(self, project, monkeypatch):
        self.project, self._monkeypatch = project, monkeypatch
        self._open, self._scheduler, self._ahead = ExitStack(), None, timedelta()
        project.write("chainflow.yaml", PEOPLE)
        project.chain(PAYROLL)
        for name in ("total", "pay", "report", "sepa.xml"):
            project.write(name, name)

    @cached_property
    def store(self):
        """One for the whole test, since each compiles its statements anew."""
        return Store.open(self.project.folder.store)

    def cli(self, account, *arguments, code=0):
        self._monkeypatch.setenv("LOGNAME", account)
        return self.project.cli(*arguments, code=code).output

    def start(self, *arguments, account="oncall", run=1, step="check", command="run"):
        """Start or restart `c`, and go on until the step waits."""
        self.cli(account, command, "c", *arguments, "--detach")
        self.until(lambda: self.step(step, run) and self.step(step, run).state == "RUNNING")

    def restart(self, *arguments, **options):
        self.start(*arguments, command="restart", **{"run": 2} | options)

    def stop(self, run=1):
        self.go_home()
        self.cli("oncall", "stop", run)

    def context(self, name):
        return Context(self.project.folder, current_settings(self.project.folder).people[name].person(name))

    def approve(self, *names, run=1, step="check", fingerprint=None):
        for name in names:
            result = decide(self.context(name), run, step, DecisionKind.APPROVED, "checked", fingerprint)
        return result

    def reject(self, name, run=1):
        return decide(self.context(name), run, "check", DecisionKind.REJECTED, "too much", None)

    def view(self, name="third", run=1):
        return get_approval(self.context(name), run, "check").approval

    def step(self, name, run=1):
        with self.store.read() as tx:
            return next((step for step in runs.steps_of(tx, run) if step.name == name), None)

    def ends(self, run=1):
        """Go on until the run has ended, and return its code."""
        query = f"SELECT error_code FROM runs WHERE id = {run} AND ended_at IS NOT NULL"
        return self.until(lambda: self.project.sql(query))[0][0]

    def executions(self, step):
        return self.project.sql(f"SELECT count(*) FROM attempts WHERE step_name = '{step}'")[0][0]

    def decisions(self):
        query = "SELECT user_name, decision, void_reason FROM user_scheduler_approvals ORDER BY decision_id"
        return self.project.sql(query)

    def until(self, probe):
        if self._scheduler is None:
            scheduler = Scheduler(self.store, self.project.folder, 2, utc_now() + self._ahead)
            self._scheduler = self._open.enter_context(closing(scheduler))

        def tick_and_probe():
            self.pass_time(seconds=0.3)
            self._scheduler.tick(utc_now() + self._ahead)
            return probe()

        return eventually(tick_and_probe, seconds=20)

    def pass_time(self, **span):
        """For the scheduler alone."""
        self._ahead += timedelta(**span)

    def go_home(self):
        """End the scheduler as a crash would, which leaves its runs without a driver."""
        self._open.close()
        self._scheduler = None

    def edit(self, old, new, file="chains/c.yaml"):
        assert old in self.project.read(file)
        self.project.write(file, self.project.read(file).replace(old, new))
