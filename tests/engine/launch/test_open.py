"""Instances, through the command line."""

import time

import pytest

from tests.project import GATE, eventually, states, step

DAY = "params: {day: {type: date, default: 2026-03-02}, note: {default: first, identifying: false}}"


def line(project, head=DAY, name="c", **keys):
    """a, b and c in a row. Each notes that it ran, and fails while a file named after it exists."""
    script = "echo $CHAINFLOW_STEP >> ran; echo $CHAINFLOW_IDEMPOTENCY_KEY >> keys.$CHAINFLOW_STEP; test ! -e fail.$CHAINFLOW_STEP"
    steps = "".join(f"  {s}: {{shell: '{script}', {keys.get(s, '')}}}\n" for s in "abc")
    rules = "['TRUE -> START a', 'a SUCCEEDED -> START b', 'b SUCCEEDED -> START c', 'c SUCCEEDED -> END', 'OTHERWISE -> END 1']"
    project.chain(f"{head}\nsteps:\n{steps}rules: {rules}\n", name)


def fail_at(project, name, *arguments):
    marker = project.write(f"fail.{name}", "")
    result = project.cli(*arguments or ("run", "c"), code=1)
    marker.unlink()
    return result


def ran(project):
    return "".join(project.read("ran").split())


def test_running_a_failed_instance_restarts_it_and_a_finished_one_needs_again(project):
    line(project)
    assert fail_at(project, "b").stdout.endswith("Restart from where it ended:   chainflow restart 1\n")
    first, second = project.json("show", 1), project.json("run", "c", "-p", "day=02.03.2026")
    assert (second["instance"], second["planned"], second["restart_of"]) == (
        first["instance"],
        first["planned"],
        1,
    )
    assert (ran(project), step(second, "a")["kept_from"]) == ("abbc", 1)
    assert project.cli("run", "c", code=4).stderr == (
        "refused: c for day=2026-03-02 has already succeeded, as run 2. To redo it from nothing, add --again\n"
    )
    project.cli("restart", 1, code=4)
    project.cli("run", "c", "--again")
    assert ran(project) == "abbcabc"
    before, restarted, again = project.read("keys.b").split()
    assert before == restarted != again


def test_restart_keeps_the_parameters_and_lets_only_the_others_change(project):
    line(project)
    fail_at(project, "a", "run", "c", "-p", "day=2026-01-05", "-p", "note=mine")
    assert "'day' identifies the instance" in project.cli("restart", 1, "-p", "day=2026-01-06", code=2).stderr
    fail_at(project, "a", "restart", 1)
    assert project.json("show", 2)["params"] == {"day": "2026-01-05", "note": "mine"}
    report = project.json("restart", 1, "-p", "note=new", "--reason", "disk mended")
    assert report["params"] == {"day": "2026-01-05", "note": "new"}
    assert next((act["user"], act["operation"], act["info"]) for act in report["audit"]) == (
        "oncall", "RESTART", "of run 2; disk mended",
    )  # fmt: skip


def test_plan_gives_the_reasons_and_changes_nothing(project):
    line(project, b="once: true")
    fail_at(project, "c")
    assert project.cli("restart", 1, "--plan", "--from", "A").stdout == (
        "This would restart run 1 of c for day=2026-03-02.\n\n"
        "STEP  PLAN       WHY\n"
        "a     redone     --from\n"
        "b     forgotten  it followed from a, which is redone; runs again if a rule starts it\n"
        "c     forgotten  it followed from a, which is redone; runs again if a rule starts it\n\n"
        "As it stands, it would be refused:\n"
        "  b is marked 'once', and run 1 has executed it. Find out whether it took effect."
        " To go on without it, add --assume b=SUCCEEDED (or =FAILED); to execute it, add --redo b\n"
    )
    assert (project.sql("SELECT count(*) FROM runs"), ran(project)) == ([(1,)], "abc")


def test_a_once_step_is_executed_again_by_no_route_until_it_is_named(project):
    line(project, b="once: true")
    fail_at(project, "b")
    for route in (["run", "c"], ["restart", 1], ["restart", 1, "--from", "b"], ["run", "c", "--again"]):
        assert "--redo b" in project.cli(*route, code=4).stderr
    line(project)
    project.cli("restart", 1, code=4)
    fail_at(project, "b", "restart", 1, "--redo", "b")
    project.cli("restart", 2, code=4)
    assert states(project.json("restart", 2, "--assume", "b=succeeded"))["b"] == "SUCCEEDED"
    project.cli("run", "c", "--again", code=4)
    assert ran(project) == "abbc"


def test_an_abandoned_instance_stays_so(project):
    line(project)
    fail_at(project, "a")
    assert "its instance is ABANDONED" in project.cli("abandon", 1, "--reason", "duplicate file").stdout
    assert "was abandoned" in project.cli("restart", 1, code=4).stderr
    project.cli("abandon", 1, code=4)
    project.cli("run", "c", "--again")


@pytest.mark.parametrize(
    ("head", "keys", "restarts", "message"),
    [
        ("restartable: false", "", 0, "c says 'restartable: false'"),
        ("start_limit: 2", "", 1, "c has reached its start_limit of 2"),
        ("", "start_limit: 2", 1, "b has reached its start_limit of 2"),
    ],
)
def test_limits_refuse_a_restart_but_not_a_new_beginning(project, head, keys, restarts, message):
    line(project, f"{DAY}\n{head}", b=keys)
    for _ in range(restarts + 1):
        fail_at(project, "b")
    assert message in project.cli("run", "c", code=4).stderr
    project.cli("run", "c", "--again")


def test_warnings_about_a_timestamp_and_an_unfinished_instance(project):
    line(project, "params: {stamp: {}}")
    assert "'stamp' identifies the instance and is the time of now" in fail_at(project, "a", "run", "c", "-p", f"stamp={time.time():.0f}").stderr  # fmt: skip
    warned = project.cli("run", "c", "-p", "stamp=2026-01-01").stderr
    assert "is unfinished: run 1 is FAILED. To go on with it: chainflow restart 1" in warned
    assert "time of now" not in warned


def test_start_at_passes_over_the_first_steps_and_its_restart_does_too(project):
    line(project)
    marker = project.write("fail.b", "")
    project.cli("run", "c", "--start-at", "B", code=1)
    marker.unlink()
    project.cli("restart", 1)
    assert ran(project) == "bbc"


def test_a_serial_chain_holds_later_instances(project):
    line(project, f"{DAY}\nserial: true")
    fail_at(project, "c")
    later = ("run", "c", "-p", "day=2026-03-03")
    assert (
        "the chain is serial, and run 1 of c for day=2026-03-02 is FAILED"
        in project.cli(*later, code=4).stderr
    )
    assert project.json(*later, "--detach")["state"] == "QUEUED"
    project.spawn("scheduler")
    eventually(lambda: "serial" in (project.json("show", 2)["reason"] or ""))
    assert ran(project) == "abc"
    project.cli("restart", 1)
    eventually(lambda: project.json("show", 2)["state"] == "SUCCEEDED")
    assert ran(project) == "abccabc"


@pytest.mark.slow
def test_a_foreground_run_of_a_serial_chain_waits_for_one_that_is_under_way(project):
    project.one_step({"shell": GATE}, "serial: true")
    first = project.spawn("run", "c")
    project.pid_of("s")
    second = project.spawn("run", "c")
    assert "run 2 waits" in second.stderr.readline()
    project.write("go", "")
    assert (first.wait(), second.wait()) == (0, 0)
    assert project.json("show", 1)["ended"] <= project.json("show", 2)["started"]


def test_renaming_a_once_step_does_not_let_it_run_again(project):
    line(project, b="once: true")
    fail_at(project, "c")
    renamed = project.read("chains/c.yaml").replace("  b:", "  pay:").replace("START b", "START pay")
    project.chain(renamed.replace("'b SUCCEEDED", "'pay SUCCEEDED"))
    assert "may be b under a new name" in project.cli("restart", 1, code=4).stderr


def test_a_run_that_lacks_a_rule_points_at_the_rules_and_not_at_redoing_work(project):
    project.chain("""
        steps: {load: {run: 'true'}, post: {run: 'true'}}
        rules: ['TRUE -> START load', 'post SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    for command in (("run", "c"), ("restart", 1)):
        printed = project.cli(*command, code=1).stdout
        assert "needs post SUCCEEDED, but post is NOT_STARTED" in printed
        assert "chainflow validate" in printed
        assert "--from" not in printed


def test_a_nested_run_that_lacks_a_rule_is_named(project):
    project.chain("steps: {a: {run: 'true'}}\nrules: ['TRUE -> START a', 'a FAILED -> END 1']", "inner")
    project.chain(
        "steps: {s: {chain: inner}}\nrules: ['TRUE -> START s', 's SUCCEEDED -> END', 'OTHERWISE -> END 1']"
    )
    printed = project.cli("run", "c", code=1).stdout
    assert "Rules of inner that have not fired" in printed
    assert "chainflow validate" in printed


def test_a_restart_that_kept_results_alone_end_says_what_to_redo(project):
    project.chain("""
        steps: {work: {run: sleep 60}, timer: {run: 'true'}}
        rules: ['TRUE -> START work, timer', 'timer COMPLETED -> END 1', 'work COMPLETED -> END']
    """)
    project.cli("run", "c", code=1)
    assert project.cli("restart", 1, code=1).stdout.endswith("chainflow restart 2 --from timer\n")


def test_a_payment_made_by_hand_is_not_forgotten(project):
    line(project, b="once: true")
    fail_at(project, "a")
    fail_at(project, "a", "restart", 1, "--assume", "b=SUCCEEDED")
    fail_at(project, "c", "restart", 2)
    assert "run 3 was told that it is done" in project.cli("restart", 3, "--from", "a", code=4).stderr
    assert ran(project) == "aaac"
