"""An error of our own code is planted at each stage of a tick, beside a healthy run whose step is at work."""

from contextlib import closing
from functools import partial

import pytest

from chainflow.engine.deadlines.monitor import DeadlineMonitor
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.runtime import coordinator, repository, run_events
from chainflow.engine.state.run import LiveRun
from chainflow.executors.supervisor_pool import SupervisorPool
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.environment import utc_now
from chainflow.protocols.states import StepStatus
from chainflow.scheduler.daemon import Scheduler
from chainflow.store.database import Store
from chainflow.store.queries import runs
from tests.project import GATE, eventually, is_gone, states

BAD = """
    steps: {a: {shell: 'echo a >> ledger'}, b: {shell: 'echo b >> ledger'}}
    rules: [TRUE -> START a, a SUCCEEDED -> START b, b SUCCEEDED -> END, OTHERWISE -> END 1]
"""


class Night:
    """A scheduler in this process, with run 1 waiting at the gate."""

    def __init__(self, project, store, scheduler, monkeypatch):
        self.project, self._store, self.scheduler, self._monkeypatch = project, store, scheduler, monkeypatch
        project.cli("run", "c", "--detach")
        self.pid = int(self.until(lambda: project.read("s.pid").strip()))

    def until(self, probe):
        def turn():
            self.scheduler.tick(utc_now())
            self.scheduler._runs.driver.sleep(0)
            return probe()

        return eventually(turn)

    def run(self, run_id):
        with self._store.read() as tx:
            return runs.get(tx, run_id)

    def trip(self, owner, name, is_bad, times=10**6):
        real, left = getattr(owner, name), iter(range(times, -(10**6), -1))

        def tripping(*arguments, **options):
            if is_bad(*arguments) and next(left) > 0:
                raise UnicodeError("a planted error")
            return real(*arguments, **options)

        self._monkeypatch.setattr(owner, name, tripping)

    def play(self, chain):
        run_id = self.project.json("run", chain, "--detach")["run"]
        self.until(lambda: self.run(run_id).ended_at)
        return self.project.json("show", run_id)

    def finish_the_healthy_run(self):
        assert not is_gone(self.pid)
        self.project.write("go", "")
        self.until(lambda: self.run(1).ended_at)
        report = self.project.json("show", 1)
        assert (report["state"], report["steps"][0]["attempts"]) == ("SUCCEEDED", 1)


@pytest.fixture(params=["sqlite", "postgresql"])
def night(request, project, monkeypatch):
    location = (
        project.folder.store if request.param == "sqlite" else request.getfixturevalue("postgres_store")
    )
    monkeypatch.setenv("CHAINFLOW_DB", location)
    project.one_step({"shell": GATE, "once": True}, "deadline: {within: 1h, alerts: []}")
    project.chain(BAD, "bad")
    project.chain(
        "steps: {s: {chain: bad}}\nrules: [TRUE -> START s, s COMPLETED -> END s.ERROR_CODE]", "outer"
    )
    with Store.open(location) as store, closing(Scheduler(store, project.folder, 4, utc_now())) as scheduler:
        night = Night(project, store, scheduler, monkeypatch)
        yield night
        night.finish_the_healthy_run()


def has_begun_b(run):
    return run.record.chain_name == "bad" and "b" in run.attempts


STAGES = {
    "recording a result": (LiveRun, "close_attempt", lambda run, step, *_: step == "a"),
    "building a task": (TaskBuilder, "task", lambda _, run, step, __: step == "b"),
    "saving": (repository, "save", lambda _, run: has_begun_b(run)),
    "handling events": (run_events, "handle", lambda _, run, *__: has_begun_b(run)),
    "following a nested run": (coordinator, "update_parent_step", lambda run, _: has_begun_b(run)),
}


@pytest.mark.slow
def test_an_error_that_passes_costs_nothing(night):
    for stage in STAGES.values():
        night.trip(*stage, times=1)
        assert night.play("outer")["state"] == "SUCCEEDED"
    assert night.project.read("ledger") == "a\nb\n" * len(STAGES)


def test_an_error_that_lasts_fails_only_its_run_with_the_reason(night, monkeypatch):
    for name, (owner, attribute, is_bad) in list(STAGES.items())[1:]:
        real = getattr(owner, attribute)
        night.trip(owner, attribute, is_bad)
        for chain in ("bad", "outer"):
            report = night.play(chain)
            assert report["state"] == "FAILED", name
            assert report["reason"] == "chainflow could not carry it on: UnicodeError: a planted error"
        monkeypatch.setattr(owner, attribute, real)
    assert "b" not in night.project.read("ledger")
    assert states(night.project.json("restart", 2)) == {"a": "SUCCEEDED", "b": "SUCCEEDED"}


def test_a_run_that_cannot_even_be_ended_is_left_to_a_person(night, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(night, "_monkeypatch", patch)
        night.trip(*STAGES["recording a result"])
        night.project.cli("run", "outer", "--detach")
        night.until(lambda: night.run(2).reason)
    night.until(lambda: True)
    assert night.project.json("show", 2)["state"] == "DEAD"
    assert "cannot take it up" in night.project.cli("show", 2).output
    assert night.project.json("restart", 2)["state"] == "SUCCEEDED"


def test_an_error_in_watching_a_deadline_fails_nothing_and_is_logged_once(night, caplog):
    night.trip(DeadlineMonitor, "_predictor", lambda _, __, run, ___: not run.record.ended_at)
    night.until(lambda: caplog.records)
    assert night.play("bad")["state"] == "SUCCEEDED"
    assert [record.message for record in caplog.records if record.name == "chainflow.driver"] == [
        "the driver has left something undone: a planted error"
    ]


def test_an_error_in_starting_a_process_fails_only_its_step(night):
    night.trip(SupervisorPool, "start", lambda _, key, *__: key.step == "b")
    assert states(night.play("bad")) == {"a": "SUCCEEDED", "b": "FAILED"}


# A run that is read back sets its timers, looks for its files and asks its queries anew, so these recur a tick later.
ANSWERS = {
    "timer": ("{wait: {event: never}, timeout: 0.05s}", "TRUE", "on_timer"),
    "file": ("{wait: {file: chains/c.yaml, steady: 0s}}", "TRUE", "end_attempt"),
    "query": ("{wait: {event: never}}", "EXISTS (SELECT 1)", "receive_query_results"),
}


@pytest.mark.parametrize("night", ["sqlite"], indirect=True)
def test_an_error_that_recurs_only_in_later_ticks_fails_its_run_too(night):
    night.project.write("chainflow.yaml", "connections: {db: 'sqlite://'}")
    for name, (step, condition, method) in ANSWERS.items():
        rules = f"rules: [{condition} -> START s, s COMPLETED -> END, OTHERWISE -> END 1]"
        night.project.chain(f"connection: db\nsteps: {{s: {step}}}\n{rules}", name)
        night.trip(LiveRun, method, partial(is_an_answer_to, name))
        assert "could not carry it on" in night.play(name)["reason"]


def is_an_answer_to(chain, run, *arguments):
    return run.chain.name == chain and Outcome(StepStatus.stopped()) not in arguments


@pytest.mark.parametrize("night", ["sqlite"], indirect=True)
def test_a_nested_run_that_has_stalled_does_not_stall_anew_when_it_is_read_back(night):
    project = night.project
    project.chain(
        "steps: {x: {run: 'true', pause_before: true}}\nrules: [TRUE -> START x, x COMPLETED -> END]", "held"
    )
    project.chain(
        """
        steps: {held: {chain: held}, a: {wait: {event: a}}, b: {wait: {event: b}}}
        rules: ['TRUE -> START held, a, b', 'ALL(held, a, b) COMPLETED -> END']
    """,
        "beside",
    )
    project.cli("run", "beside", "--detach")
    night.until(lambda: night.run(3) and night.run(3).reason)
    night.trip(repository, "save", lambda _, run: run.id == 2, times=1)
    project.cli("event", "a")
    night.until(lambda: states(project.json("show", 2))["a"] == "SUCCEEDED")
    assert project.sql("SELECT run_id FROM log WHERE operation = 'CHAIN_STALLED'") == [(3,)]
