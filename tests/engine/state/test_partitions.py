import pytest

from tests.project import eventually, step

SCRIPT = 'echo "$CHAINFLOW_PARTITION" >> ran; printf "counters.read=2\\nn=$CHAINFLOW_PARTITION" > "$CHAINFLOW_OUTPUT"; test ! -e "fail.${CHAINFLOW_PARTITION##*/}"'


def parts(report):
    return {part["step"]: part["state"] for part in step(report, "s")["parts"]}


def test_the_plan_is_stored_once_and_a_restart_runs_only_unfinished_parts(project):
    project.one_step({"shell": SCRIPT, "partition": {"files": "in/*"}})
    marker = [project.write(name, "") for name in ("in/a", "in/b", "fail.b")][-1]
    report = project.json("run", "c", code=1)
    assert parts(report) == {"s[in/a]": "SUCCEEDED", "s[in/b]": "FAILED"}
    assert step(report, "s")["error"] == "1 of 2 parts failed (in/b): exited with code 1"
    marker.rename(project.root / "in/c")
    whole = step(project.json("restart", 1), "s")
    assert sorted(project.read("ran").split()) == ["in/a", "in/b", "in/b"]
    assert (whole["counters"]["read"], whole["output"]) == (4, {"in/a": {"n": "in/a"}, "in/b": {"n": "in/b"}})


def test_parts_run_at_once_in_processes_of_their_own(project):
    meet = "touch at.$CHAINFLOW_PARTITION; until [ -e at.x -a -e at.y ]; do sleep 0.02; done"
    project.one_step({"shell": meet, "partition": {"values": ["x", "y"]}, "timeout": "20s"})
    project.cli("run", "c")


def test_max_parallel_and_retries_apply_to_each_part(project):
    script = "mkdir lock || exit 9; sleep 0.05; rmdir lock; test $CHAINFLOW_ATTEMPT = 2"
    splits = {"values": [1, 2, 3], "max_parallel": 1}
    project.one_step({"shell": script, "partition": splits, "retries": 1, "retry_delay": 0})
    assert [part["attempts"] for part in step(project.json("run", "c"), "s")["parts"]] == [2, 2, 2]


def test_ranges_cover_every_row_once(project):
    project.write("chainflow.yaml", "connections: {db: 'sqlite:///d.db'}")
    project.sql("CREATE TABLE t AS WITH RECURSIVE n(id) AS (SELECT 1 UNION SELECT id * 2 FROM n LIMIT 9) SELECT id FROM n", "d.db")  # fmt: skip
    count = "SELECT count(*) AS n FROM t WHERE (:low IS NULL OR id >= :low) AND (:high IS NULL OR id < :high)"
    ranges = {"table": "t", "key": "id", "connection": "db", "parts": 3}
    project.one_step({"sql": count, "connection": "db", "partition": {"ranges": ranges}})
    assert step(project.json("run", "c"), "s")["output"] == {"1": {"n": 3}, "2": {"n": 3}, "3": {"n": 3}}


@pytest.mark.parametrize(
    ("plan", "code", "told"),
    [("{'big': [1, 2], 'small': [3]}", 0, {"big": 3, "small": 3}), ("[]", 0, {}), ("[[1], 2, 2]", 1, None)],
)
def test_a_function_makes_the_plan(project, plan, code, told):
    project.write("m.py", f"def plan(): return {plan}\ndef work(context): return sum(context.partition)")
    project.one_step({"python": "m:work", "partition": {"function": "m:plan"}})
    whole = step(project.json("run", "c", code=code), "s")
    assert whole["output"] == told
    assert (
        not code or whole["error"] == "the partition names 2 more than once, which would do its work twice."
    )


def test_a_stop_reaches_running_and_waiting_parts(project):
    project.one_step({"shell": "touch began; sleep 60", "partition": {"values": [1, 2], "max_parallel": 1}})
    project.spawn("run", "c")
    eventually((project.root / "began").exists)
    assert parts(project.json("stop", 1)) == {"s[1]": "STOPPED", "s[2]": "STOPPED"}


def test_an_edited_partition_is_planned_anew_and_keeps_the_parts_that_are_the_same(project):
    project.one_step({"shell": SCRIPT, "partition": {"values": ["north", "soth"]}})
    project.write("fail.soth", "")
    project.cli("run", "c", code=1)
    project.one_step({"shell": SCRIPT, "partition": {"values": ["north", "south"]}})
    report = project.json("restart", 1)
    assert parts(report) == {"s[north]": "SUCCEEDED", "s[south]": "SUCCEEDED"}
    assert (sorted(project.read("ran").split()), step(report, "s")["counters"]["read"]) == (
        ["north", "soth", "south"],
        4,
    )
