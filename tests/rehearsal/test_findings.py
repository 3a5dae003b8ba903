"""What a rehearsal reports."""

import shutil
from pathlib import Path

import pytest

from chainflow.protocols.environment import utc_now
from chainflow.rehearsal import runner
from tests.deadlines.histories import record
from tests.project import states, step
from tests.rehearsal.stage import contents, in_line, safe, sql


def test_it_catches_a_duplicate_insert_and_a_tenfold_slowdown_and_leaves_every_real_byte_alone(stage, copies):
    def define(clear, seconds):
        steps = {
            "load": sql(f"{clear} INSERT INTO totals SELECT sum(cents) FROM sales"),
            "report": safe("echo done > data/report.txt"),
            "rate": safe(f"sleep {seconds}"),
        }
        in_line(stage, steps, rehearsal={"files": "data", "compare": {"dwh": "totals"}})

    stage.sql("CREATE TABLE totals (cents INTEGER)", "data/dwh.db")
    define("DELETE FROM totals;", 0.25)
    stage.cli("run", "c")
    define("", 2.5)
    before = contents(stage.root)

    report = stage.json("rehearse", "c", "--twice", code=1)

    assert contents(stage.root) == before
    assert not list(copies.iterdir())
    assert (report["state"], report["against"]["run"]) == ("SUCCEEDED", 1)
    assert report["not_idempotent"] == ["load"]
    assert step(report, "load")["second_time"] == ["table dwh.totals went from 2 to 3 rows"]
    assert step(report, "report")["idempotent"] is True
    rate = step(report, "rate")
    assert "rate" in report["too_slow"]
    assert rate["slowdown"] == round(rate["seconds"] / rate["real"]["seconds"], 1)
    assert report["tables"][0]["added"] == 2


def test_the_examples_can_be_rehearsed_before_they_have_ever_run(project, copies):
    examples = Path(__file__).parents[2]
    shutil.copytree(examples / "chains", project.root / "chains", dirs_exist_ok=True)
    shutil.copy(examples / "chainflow.yaml", project.root)
    before = contents(project.root)
    commissions = project.json("rehearse", "commissions", "--twice")
    assert step(commissions, "calculate")["counters"]["write"] == 1997
    assert [each["idempotent"] for each in commissions["steps"]] == [True] * 4
    assert "dwh.sales: new, with" in project.cli("rehearse", "nightly_load").stdout
    assert contents(project.root) == before


def test_twice_sees_changed_values_files_chunks_and_failures_but_not_ignored_columns_or_once(stage):
    stage.sql("CREATE TABLE copied (id, cents, loaded_at)", "data/dwh.db")
    load = {
        "read": {"table": "sales", "connection": "dwh", "key": "id"},
        "write": {"table": "copied", "connection": "dwh"},
    }
    steps = {
        "raise": sql("UPDATE sales SET cents = cents + 1"),
        "load": {"chunk": load},
        "stamp": sql("UPDATE copied SET loaded_at = random()"),
        "insert": sql("INSERT INTO sales VALUES (9, 9)"),
        "append": safe("echo x >> log.txt"),
        "keyed": safe('touch "$CHAINFLOW_IDEMPOTENCY_KEY"'),
        "pay": safe("echo x >> paid.txt", once=True),
    }
    in_line(stage, steps, rehearsal={"ignore_columns": "LOADED_AT"})
    report = stage.json("rehearse", "c", "--twice", code=1)
    assert {each["step"]: each["second_time"] for each in report["steps"]} == {
        "raise": ["table dwh.sales changed in cents"],
        "load": ["table dwh.copied went from 3 to 6 rows"],
        "stamp": [],
        "insert": ["it failed: statement 1 failed: UNIQUE constraint failed: sales.id"],
        "append": ["file log.txt went from 2 to 4 bytes"],
        "keyed": [],
        "pay": None,
    }


def test_it_shows_how_tables_and_counters_differ_from_the_chosen_run_whose_parameters_it_takes(stage):
    def define(change, count):
        steps = {"change": change, "count": safe(f"echo counters.read={count} > $CHAINFLOW_OUTPUT")}
        tables = {"compare": {"dwh": ["SALES", "sails"]}}
        in_line(stage, steps, params={"n": {"type": "int", "default": 0}}, rehearsal=tables)

    define(safe("true"), 3)
    stage.cli("run", "c", "-p", "n=7")
    change = "DELETE FROM sales WHERE id = 1; UPDATE sales SET cents = :n WHERE id = 2; INSERT INTO sales VALUES (4, 4)"
    define(sql(change), 5)
    printed = stage.cli("rehearse", "c", "--against", "1", code=1).stdout
    assert "read 5 (was 3)" in printed
    assert (
        "  dwh.SALES: 3 rows (was 3): 1 added, 1 changed, 1 removed\n"
        "    + cents=4, id=4\n    ~ id=2: cents 200 -> 7\n    - cents=100, id=1\n"
        "  dwh.sails: there is no such table\n"
    ) in printed
    assert "names no such table:\n  dwh.sails. Did you mean 'sales'?" in printed
    in_line(stage, {"s": sql("SELECT 1")}, "other")
    assert "run 1 is of c" in stage.cli("rehearse", "other", "--against", "1", code=2).stderr


def test_outputs_and_files_that_differ_are_reported_and_fail_nothing(stage):
    def define(total, more):
        output = f'printf "total={total}\\nplace=$PWD/out\\n" > "$CHAINFLOW_OUTPUT"'
        script = f"mkdir -p out; echo 1 > out/same; printf 'a\\n{total}\\n' > out/sum; {more}; {output}"
        in_line(stage, {"s": safe(script)}, rehearsal={"files": "in", "compare": {"dwh": "big"}})

    stage.sql("CREATE VIEW big AS SELECT * FROM sales WHERE cents > 100", "data/dwh.db")
    for name in ("in/taken", "in/left"):
        stage.write(name, "x")
    define(5, "true")
    stage.cli("run", "c")
    define(70, "mv in/taken out/")
    printed = stage.cli("rehearse", "c").stdout
    assert 'run 1:\n  s.total: "5" -> "70"\n\n' in printed
    assert "dwh.big: the same 2 rows" in printed
    assert (
        "  in/taken: removed\n  out/sum: 5 bytes (was 4), different from line 2 on\n"
        "  out/taken: new, with 1 byte\n  out/same: the same 2 bytes\n\n"
    ) in printed
    assert "Different from the real ones: 1 output, 3 files." in printed


@pytest.mark.parametrize(("within", "code"), [("1h", 1), ("3h", 0)])
def test_a_deadline_is_held_to_the_delays_and_to_the_usual_time_of_what_is_skipped(stage, within, code):
    stage.chain(f"""
        jobs: {{j: {{schedule: "@daily", deadline: {{within: {within}}}}}}}
        steps:
          mail: {{run: ./mail.sh, rehearse: skip}}
          file: {{wait: {{event: go}}}}
          work: {{run: "true", rehearse: safe, deadline: {{within: 5h}}}}
        rules: [TRUE -> START file, file SUCCEEDED -> AFTER 00:30:00 START work, work SUCCEEDED -> START mail,
                mail SUCCEEDED -> END]
    """)
    record(stage, {"mail": 1800, "file": 600, "work": 50}, until=utc_now())
    whole, work = stage.json("rehearse", "c", code=code)["deadlines"]
    assert (whole["step"], whole["missed"], whole["seconds"]) == (
        None,
        bool(code),
        pytest.approx(4200, abs=30),
    )
    assert (work["step"], work["missed"], work["seconds"]) == ("work", False, pytest.approx(2400, abs=30))


def test_a_rehearsal_that_is_as_slow_as_ever_still_fails_a_deadline_also_a_nested_one(stage):
    in_line(stage, {"s": safe("sleep 1.1")}, "inner", deadline={"within": "1s"})
    in_line(stage, {"n": {"chain": "inner"}}, deadline={"within": "1h"})
    record(stage, {"s": 60}, name="inner", until=utc_now())
    printed = stage.cli("rehearse", "c", code=1).stdout
    assert "Too slow for a deadline:\n  n would be done " in printed
    assert "its deadline allows 1s." in printed
    assert "The timing fits" not in printed


def test_what_ran_one_at_a_time_only_to_run_twice_is_timed_side_by_side(stage):
    stage.chain("""
        deadline: {within: 1h}
        steps:
          a: {run: sleep 0.2, rehearse: safe}
          b: {run: sleep 0.2, rehearse: safe, partition: {values: [x, y, z]}}
        rules: ["TRUE -> START a, b", "ALL(a, b) SUCCEEDED -> END"]
    """)
    report = stage.json("rehearse", "c", "--twice")
    assert (
        0.2
        <= report["deadlines"][0]["seconds"]
        <= max(step(report, "a")["seconds"], step(report, "b")["seconds"] - 0.4)
    )


def test_the_end_of_a_failed_steps_log_outlives_the_copy(stage):
    in_line(stage, {"s": safe("echo no rate for CHF; false")})
    assert "| no rate for CHF" in stage.cli("rehearse", "c", code=1).stderr


@pytest.mark.cold_steps
def test_peak_memory_is_each_steps_own_even_in_a_shared_process(stage):
    hog = "import time; kept = b'x' * 150 * 2**20; time.sleep(2)"
    stage.write(
        "work.py",
        f"""
        import subprocess, sys
        def big(): b'x' * 150 * 2**20
        def small(): pass
        def parent(): subprocess.run([sys.executable, "-c", "{hog}"])
        """,
    )
    steps = {
        "big": {"python": "work:big", "rehearse": "safe"},
        "small": {"python": "work:small", "rehearse": "safe"},
        "parent": {"python": "work:parent", "rehearse": "safe"},
        "command": safe(f'python3 -c "{hog}"; true'),
    }
    in_line(stage, steps)
    big, small, *others = (each["peak_memory_bytes"] >> 20 for each in stage.json("rehearse", "c")["steps"])
    assert small < 150 <= min(big, *others)


def test_delays_and_time_limits_pass_at_once_but_in_their_order(stage, monkeypatch):
    monkeypatch.setattr(runner, "FILE_SECONDS", 0.5)
    stage.write("in/today.csv", "id\n1\n")
    stage.chain("""
        steps:
          flaky:    {shell: "[ $CHAINFLOW_ATTEMPT = 2 ]", retries: 1, retry_delay: 30m, pause: true, rehearse: safe}
          there:    {wait: {file: "in/*.csv", steady: 1h}}
          signed:   {wait: {event: approval}}
          never:    {wait: {file: never.csv}, timeout: 2h}
          watchdog: {run: "true", rehearse: safe}
        rules: |
          TRUE -> START flaky, there, signed, never
          TRUE -> AFTER 05:00:00 START watchdog
          ALL(flaky, there, signed) SUCCEEDED AND never FAILED -> END
          watchdog SUCCEEDED -> END 9
    """)
    report = stage.json("rehearse", "c")
    assert (step(report, "never")["error_code"], states(report)["watchdog"]) == (124, "STOPPED")
    assert step(report, "signed")["role"] == "skipped"


def test_rules_ask_the_clone_and_a_poll_that_nothing_can_satisfy_ends_the_rehearsal(stage):
    stage.chain("""
        connection: dwh
        evaluation_interval: 1h
        steps:
          empty: {sql: DELETE FROM sales, connection: dwh}
          seen:  {run: "true", rehearse: safe}
        rules: |
          TRUE -> START empty
          NOT EXISTS (SELECT 1 FROM sales) -> START seen
          EXISTS (SELECT 1 FROM sales WHERE id = 99) -> END
    """)
    report = stage.json("rehearse", "c", code=1)
    assert (report["state"], states(report)["seen"]) == ("STOPPED", "SUCCEEDED")
    assert "nothing that it waits for can happen to a copy" in report["reason"]
