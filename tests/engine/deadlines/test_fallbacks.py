"""A fallback with `stop: true` takes the late run's place, and never do both pay."""

import json
from contextlib import ExitStack
from datetime import timedelta

import pytest

from chainflow.engine.deadlines.fallbacks import starter
from chainflow.protocols.records import RestartOverrides
from chainflow.store.queries import runs
from chainflow.workspace.files import Workspace
from tests.engine.bench import NOON
from tests.engine.deadlines.test_monitor import BODY, FALLBACK, Night
from tests.project import GATE, eventually

DEADLINE = "deadline: {within: 9h, to: boss, alerts: [{after: 3h, to: ops, start: by_hand, stop: true}]}"
PAYS = "{wait: {event: b}, once: true}"


class Takeover(Night):
    """The chain waits for the event `a`, and then pays in its step `b`."""

    def __init__(self, project, stack):
        super().__init__(project, stack)
        project.chain(FALLBACK, "by_hand")
        self.define()

    def define(self, head=DEADLINE, a="", rules=", OTHERWISE -> END 1", b=PAYS):
        file = self.project.chain(head + (BODY % (a, rules, "")).replace("{wait: {event: b}}", b))
        self.chain = Workspace(self.project.folder).chain(file)

    def poll(self, *drivers, as_scheduler=False):
        """Let a second pass, three times over."""
        for driver in [*(drivers or [self.driver])] * 3:
            self.now += timedelta(seconds=1)
            driver.tick(self.now, *(self.due(driver) if as_scheduler else ()))

    def be_late(self, driver=None):
        self.now = NOON + timedelta(hours=3)
        driver = driver or self.driver
        driver.tick(self.now, *self.due(driver))

    @property
    def runs(self):
        with self.store.read() as tx:
            return [f"{run.chain_name} {run.state}" for run in reversed(runs.latest(tx, 20))]

    def told(self, words):
        return sorted(letter.channel for letter in self.letters if words in f"{letter.title}\n{letter.body}")


@pytest.fixture
def night(project):
    with ExitStack() as stack:
        yield Takeover(project, stack)


def test_a_driver_stops_its_own_run_and_stays_to_start_the_fallback(night):
    night.start()
    night.be_late()
    assert (night.runs, night.driver.is_busy) == (["c STOPPED"], True)
    assert night.told("Run 1 is being stopped. The fallback by_hand starts once it has ended.") == ["ops"]
    night.poll()
    assert night.runs == ["c STOPPED", "by_hand RUNNING"]
    night.at("4h", "x")
    assert not night.driver.is_busy
    night.at("9h")
    assert night.told("has taken over, and its run 2 is SUCCEEDED") == ["boss", "ops"]
    assert not night.told("chainflow restart")


def test_only_a_person_who_insists_can_have_the_late_work_done_afterwards(night):
    night.start()
    night.be_late()
    night.poll()
    assert "was taken over by the fallback by_hand (run 2)" in night.project.cli("restart", 1, code=4).output
    refusal = night.project.cli("restart", 1, "--again", code=4).output
    assert "b is marked 'once', and the fallback by_hand (run 2) may have done its work" in refusal
    night.start(again=True, overrides=RestartOverrides(redo=["b"]))
    assert night.runs[-1] == "c RUNNING"


def test_another_process_stops_its_run_and_of_two_schedulers_one_starts_the_fallback(night):
    night.start()
    schedulers = night.new_driver(), night.new_driver()
    night.be_late(schedulers[0])
    night.poll(*schedulers, as_scheduler=True)
    assert night.runs == ["c RUNNING"]
    night.driver.tick(night.now)
    night.driver.close()  # It goes away between the stop and the start.
    for driver, actions in [(driver, night.due(driver)) for driver in schedulers]:
        assert actions
        driver.tick(night.now, *actions)
    assert night.runs == ["c STOPPED", "by_hand RUNNING"]


def test_a_driver_that_does_not_answer_is_reported_once_and_no_fallback_starts(night):
    night.start()
    night.be_late(scheduler := night.new_driver())
    night.now += timedelta(minutes=2)
    night.poll(scheduler, as_scheduler=True)
    assert (night.runs, night.told("The fallback by_hand for c is held up")) == (
        ["c RUNNING"],
        ["boss", "ops"],
    )
    assert not night.due(scheduler)


@pytest.mark.parametrize("state", ["queued", "stalled", "dead", "failed"])
def test_a_run_without_a_driver_gives_way(night, state):
    if state == "queued":
        night.driver.adopt = lambda *_: None
    night.define(a=", timeout: 1h" * (state != "dead"), rules=", OTHERWISE -> END 1" * (state != "stalled"))
    night.start()
    night.at("2h")
    night.driver.close()
    night.be_late(scheduler := night.new_driver())
    night.poll(scheduler, as_scheduler=True)
    assert night.runs == ["c FAILED" if state == "failed" else "c STOPPED", "by_hand RUNNING"]


def test_a_run_that_waits_for_its_needs_gives_way(night):
    night.project.chain(FALLBACK, "ingest")
    night.define(f"needs: [ingest]\n{DEADLINE}")
    night.start(workspace=Workspace(night.project.folder))
    night.be_late()
    night.poll()
    assert night.runs == ["c STOPPED", "by_hand RUNNING"]


def test_a_firing_that_has_not_started_never_does(night):
    night.expect()
    night.be_late()
    assert night.runs == ["by_hand RUNNING"]
    assert "was taken over" in night.project.cli("run", "c", "-p", "day=2026-03-02", code=4).output
    for command in (["status"], ["grid"], ["view", "instances"], ["db", "purge", "--older-than", "1d"]):
        night.project.cli(*command)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("when", ["before the alert", "before its driver hears of it"])
def test_a_run_whose_once_step_has_begun_is_left_alone(night, is_nested, when):
    night.project.chain(FALLBACK.replace("{wait: {event: x}}", PAYS), "inner")
    night.define(b="{chain: inner}" if is_nested else PAYS)
    night.start()
    scheduler = night.new_driver()
    night.at("2h", "a")
    if when == "before the alert":
        night.be_late(scheduler)
    else:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(starter.LateWork, "obstacle", lambda _: None)
            night.be_late(scheduler)
    night.poll(night.driver, scheduler, as_scheduler=True)
    assert set(night.runs) <= {"c RUNNING", "inner RUNNING"}
    assert night.told(f"is not started, since b{'.x' * is_nested} is marked 'once'") == ["boss", "ops"]


def test_nor_is_one_stopped_for_a_fallback_that_cannot_start(night):
    night.start()
    night.project.chain("steps: [", "by_hand")
    night.be_late()
    assert (night.runs, night.told("Run 1 is left to go on.")) == (["c RUNNING"], ["boss", "ops"])


def test_a_run_that_succeeds_before_its_driver_has_stopped_it_gets_no_fallback(night):
    night.define(b="{run: x, skip: true}")
    night.start()
    night.be_late(night.new_driver())
    night.at("3h1s", "a")
    night.poll(as_scheduler=True)
    assert (night.runs, night.told("c has succeeded after all")) == (["c SUCCEEDED"], ["boss", "ops"])


def test_only_one_fallback_takes_over(night):
    night.project.chain(FALLBACK, "other")
    night.define(DEADLINE.replace("]", ", {after: 3h, to: ops, start: other, stop: true}]"))
    night.start()
    night.be_late()
    night.poll()
    assert night.runs == ["c STOPPED", "by_hand RUNNING"]
    assert night.told("the fallback by_hand (run 2) has taken over already") == ["boss", "ops"]


def test_a_nested_chain_that_was_taken_over_is_not_restarted_with_its_parent(night):
    night.project.chain(f"{DEADLINE}\n{FALLBACK}", "inner")
    night.define("", b="{chain: inner}")
    night.start()
    night.at("1h", "a")
    night.be_late()
    night.poll()
    night.start()
    assert night.runs == ["c FAILED", "inner STOPPED", "by_hand RUNNING", "c FAILED"]
    assert "restart with --assume b=SUCCEEDED" in night.project.json("show", 4)["steps"][1]["error"]


@pytest.mark.parametrize("stop", ["true", "false"])
@pytest.mark.parametrize(
    ("rule", "words"), [("x FAILED -> END 7", "failed"), ("x SUCCEEDED -> END", "has stalled")]
)
def test_a_fallback_that_fails_or_stalls_is_reported(night, stop, rule, words):
    night.project.chain(
        FALLBACK.replace("x}}", "x}, timeout: 1h}").replace("x COMPLETED -> END", rule), "by_hand"
    )
    night.define(DEADLINE.replace("true", stop))
    night.expect()
    night.be_late()
    news = night.at("5h")
    assert {
        channel for channel, _, title in news if title == f"The fallback by_hand for c {words} (run 1)"
    } == {"boss", "ops"}
    assert night.told("Step x failed with code 124")


def test_an_error_after_the_stop_is_reported_and_leaves_the_run_to_be_restarted(night, monkeypatch):
    night.start()
    night.be_late()
    monkeypatch.setattr(starter, "open_run", lambda *_: 1 / 0)
    night.poll()
    assert (night.told("could not be started, after an error"), night.driver.is_busy) == (
        ["boss", "ops"],
        False,
    )
    night.start()
    assert night.runs == ["c STOPPED", "c RUNNING"]


def stop_at_work(night, on_sigterm):
    """Be late while a step without `once` is at work, and return once it has been told to stop."""
    night.define(b=json.dumps({"shell": f"trap '{on_sigterm}' TERM; {GATE}", "stop_grace": "1h"}))
    night.start()
    night.at("1h", "a")
    night.project.pid_of("b")
    night.be_late()


def drive_until(night, probe):
    eventually(lambda: night.driver.sleep(0.02) or night.poll() or probe())


def test_the_fallback_waits_until_the_late_step_has_exited(night):
    stop_at_work(night, "touch told; until [ -e go ]; do sleep 0.02; done; exit 143")
    drive_until(night, (night.project.root / "told").exists)
    night.poll(as_scheduler=True)
    assert night.runs == ["c RUNNING"]
    night.project.write("go", "")
    drive_until(night, lambda: night.runs == ["c STOPPED", "by_hand RUNNING"])


def test_a_step_that_finishes_although_it_was_told_to_stop_is_not_done_again(night):
    stop_at_work(night, "exit 0")
    drive_until(night, lambda: not night.driver.is_busy)
    assert (night.runs, night.told("have finished their work")) == (["c STOPPED"], ["boss", "ops"])


def test_stop_needs_a_fallback(project):
    project.one_step({"run": "x"}, "deadline: {within: 1h, alerts: [{stop: true}]}")
    assert "Name one with 'start'" in project.cli("validate", code=2).output
