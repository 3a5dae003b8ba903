"""An operator at another terminal."""

import pytest

from tests.project import GATE, eventually, is_gone, states, step


def gated(project, b="", last="OTHERWISE -> END 1"):
    project.chain(f"""
        steps:
          a: {{shell: '{GATE}'}}
          b: {{shell: 'echo b >> ran; test ! -e fail', {b}}}
          c: {{shell: 'echo c >> ran'}}
        rules: |
          TRUE -> START a
          a SUCCEEDED -> START b
          b SUCCEEDED -> START c
          c SUCCEEDED -> END
          {last}
    """)


def audit(report):
    return [
        (a["user"], a["operation"], a["step"], a["info"])
        for a in report["audit"]
        if a["operation"] != "CHAIN_START"
    ]


def test_stopping_a_run_is_final_and_audited(project):
    gated(project, last="a STOPPED -> START c")
    runner, pid = project.spawn("run", "c"), project.pid_of("a")
    report = project.json("stop", 1, "--reason", "wrong file")
    assert (report["state"], report["reason"]) == ("STOPPED", "stopped by oncall: wrong file")
    assert audit(report) == [("oncall", "STOP", None, "wrong file")]
    assert (runner.wait(), is_gone(pid), project.read("ran")) == (1, True, "")
    assert "run 1 is over" in project.cli("stop", 1, code=4).stderr


def test_stopping_a_step_lets_the_rules_go_on(project):
    gated(project, last="a STOPPED -> START c")
    runner, _ = project.spawn("run", "c"), project.pid_of("a")
    assert "Did you mean 'a'" in project.cli("stop", 1, "aa", code=2).stderr
    assert "b is NOT_STARTED, so there is nothing to stop" in project.cli("stop", 1, "b", code=4).stderr
    assert (
        "Stop it first: chainflow stop 1 a"
        in project.cli("alter", 1, "a", "--state", "succeeded", code=4).stderr
    )
    project.cli("stop", 1, "A")
    assert (runner.wait(), project.read("ran")) == (0, "c\n")


@pytest.mark.parametrize(("flag", "before"), [("--pause", "b\n"), ("--pause-before", "")])
def test_a_pause_stalls_the_run_until_it_is_resumed(project, flag, before):
    gated(project)
    runner, _ = project.spawn("run", "c"), project.pid_of("a")
    project.cli("alter", 1, "b", flag)
    project.write("go", "")
    assert runner.communicate()[0].endswith("paused at b\n\nGo on: chainflow resume 1\n")
    assert (runner.returncode, project.read("ran")) == (3, before)
    report = project.json("resume", 1)
    assert (report["run"], report["state"], project.read("ran")) == (1, "SUCCEEDED", "b\nc\n")


def test_a_skipped_step_succeeds_without_its_work(project):
    gated(project)
    runner, _ = project.spawn("run", "c"), project.pid_of("a")
    project.cli("alter", 1, "b", "--skip")
    project.write("go", "")
    assert (runner.wait(), project.read("ran")) == (0, "c\n")
    assert step(project.json("show", 1), "b")["note"] == "skipped"


@pytest.fixture
def stalled(project):
    def stall(b=""):
        gated(project, b, last="")
        project.write("go", "")
        marker = project.write("fail", "")
        assert " b --state SUCCEEDED" in project.cli("run", "c", code=3).stdout
        marker.unlink()

    return stall


@pytest.mark.parametrize(("state", "ran"), [("succeeded", "b\nc\n"), ("not started", "b\nb\nc\n")])
def test_a_stalled_run_is_repaired_with_alter_and_resume(project, stalled, state, ran):
    stalled()
    project.cli("resume", 1, code=3)
    assert project.cli("alter", 1, "b", "--state", state).stdout.endswith("Go on: chainflow resume 1\n")
    report = project.json("resume", 1)
    assert (report["state"], project.read("ran")) == ("SUCCEEDED", ran)
    assert ("oncall", "ALTER", "b", f"FAILED -> {state.upper().replace(' ', '_')}") in audit(report)


def test_alter_does_not_reset_a_once_step_unasked(project, stalled):
    stalled("once: true")
    assert "add --redo" in project.cli("alter", 1, "b", "--state", "NOT_STARTED", code=4).stderr
    project.cli("alter", 1, "b", "--state", "NOT_STARTED", "--redo")
    assert "cannot be set to 'RUNNING'" in project.cli("alter", 1, "b", "--state", "RUNNING", code=2).stderr


def test_a_stalled_run_can_be_stopped_or_restarted(project, stalled):
    stalled()
    project.cli("restart", 1)
    assert (project.json("show", 1)["state"], project.read("ran")) == ("STOPPED", "b\nb\nc\n")
    stalled()
    assert project.json("stop", "last")["state"] == "STOPPED"


def test_detached_runs_wait_for_the_scheduler(project, stalled):
    stalled()
    project.cli("alter", 1, "b", "--state", "SUCCEEDED")
    assert "no scheduler is running" in project.cli("resume", 1, "--detach").stderr
    assert states(project.json("run", "c", "--detach"))["a"] == "NOT_STARTED"
    project.spawn("scheduler")
    eventually(lambda: project.sql("SELECT state FROM runs") == [("SUCCEEDED",)] * 2)
