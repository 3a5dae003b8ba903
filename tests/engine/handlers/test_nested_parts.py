"""A `chain` step with a `partition` has a nested run for each part."""

import json

import pytest

from tests.project import eventually, step

NOTE = 'echo "$CHAINFLOW_STEP $CHAINFLOW_PARAM_R" >> seen'
FAILS_IN_B = NOTE + '; test "$CHAINFLOW_PARAM_R" != b -o -e mended'


def estate(project, first=None, second=None, head="", **split):
    steps = {"pay": {"shell": NOTE} | (first or {}), "post": second or {"shell": FAILS_IN_B}}
    rules = ["TRUE -> START pay", "pay COMPLETED -> START post", "post COMPLETED -> END post.ERROR_CODE"]
    project.chain(json.dumps({"params": {"r": {}}, "steps": steps, "rules": rules}), "inner")
    split = {"max_parallel": 1} | (split or {"values": ["a", "b", "A"]})
    project.one_step({"chain": "inner", "partition": split, "params": {"r": "{{ partition }}"}}, head)


def seen(project):
    lines = project.read("seen").splitlines()
    project.write("seen", "")
    return lines


def test_a_restart_goes_on_inside_the_parts_and_keeps_to_once(project):
    estate(project, {"once": True}, head="params: {day: {default: x}}")
    assert "s[b].post" in project.cli("run", "c", code=1).output
    assert seen(project) == ["pay a", "post a", "pay b", "post b", "pay A", "post A"]
    assert [part["nested"]["state"] for part in step(project.json("show", 1), "s")["parts"]] == [
        "SUCCEEDED",
        "FAILED",
        "SUCCEEDED",
    ]
    project.write("mended", "")
    assert "s[b].pay" in project.cli("restart", 1, "--plan").output
    project.cli("restart", 1)
    assert seen(project) == ["post b"]
    assert "s[A].pay is marked 'once'" in project.cli("run", "c", "--again", code=4).output
    assert "there is no part s[z]" in project.cli("run", "c", "--again", "--from", "s[z].post", code=2).output
    project.cli("run", "c", "--again", "--from", "s[A].post")
    assert seen(project) == ["post A"]
    project.cli("run", "c", "--again", "--assume", "s.pay=SUCCEEDED", "--assume", "s[a].post=SUCCEEDED")
    assert seen(project) == ["post b", "post A"]


def test_the_step_stalls_when_no_part_can_go_on(project):
    estate(project, {"pause_before": True}, values=["a", "c"])
    report = json.loads(project.cli("run", "c", "--format", "json", code=3).stdout)
    assert [each["state"] for each in (step(report, "s"), *step(report, "s")["parts"])] == [
        "STALLED",
        "STALLED",
        "SCHEDULED",
    ]
    project.cli("resume", 1, "s[a].pay", code=3)
    project.cli("resume", 1)
    assert seen(project) == ["pay a", "post a", "pay c", "post c"]


@pytest.mark.parametrize("verb", ["resume", "stop"])
def test_a_dead_run_is_carried_on_or_closed_with_its_parts(project, verb):
    project.write("in/a", "")
    project.write("in/c", "")
    estate(project, second={"wait": {"file": "go", "poll": "0.05s"}}, files="in/*")
    driver = project.spawn("run", "c")
    eventually(
        lambda: (
            project.read("seen") and project.sql("SELECT 1 FROM run_steps WHERE name = 'post' AND attempts")
        )
    )
    driver.kill()
    driver.wait()
    project.write("go", "")
    project.cli(verb, 1)
    if verb == "stop":
        assert [part["state"] for part in step(project.json("show", 1), "s")["parts"]] == ["STOPPED"] * 2
        project.cli("restart", 1)
    assert seen(project) == ["pay in/a", "pay in/c"]


def test_each_part_loads_its_rows_once(project):
    project.write("chainflow.yaml", "connections: {d: 'sqlite:///d.db'}")
    project.sql("CREATE TABLE t (n INTEGER)", "d.db")
    project.write("a.csv", "n\n1\n")
    load = {"chunk": {"read": {"csv": "{{ r }}.csv"}, "write": {"table": "t", "connection": "d"}}}
    estate(project, second=load, values=["a", "b"])
    project.cli("run", "c", code=1)
    project.write("b.csv", "n\n2\n")
    assert "twice" not in project.cli("restart", 1).output
    assert project.sql("SELECT n FROM t ORDER BY n", "d.db") == [(1,), (2,)]


def test_the_proof_counts_the_turns_that_parts_take(project):
    wait = {"wait": {"event": "e"}, "timeout": "1h"}
    for limit, code in (("3h", 0), ("179m", 1)):
        estate(project, {"skip": True}, wait, head=f"properties: [{{ends_within: {limit}}}]")
        project.cli("validate", "c", code=code)


def test_the_parts_must_differ(project):
    estate(project)
    project.one_step({"chain": "inner", "partition": {"values": ["a"]}, "params": {"r": "x"}})
    assert "every part would run inner" in project.cli("validate", "c", code=2).output
