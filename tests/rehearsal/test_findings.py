"""What a rehearsal reports."""

import shutil
from pathlib import Path

from chainflow.rehearsal import runner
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
    printed = stage.cli("rehearse", "c", "--against", "1").stdout
    assert "read 5 (was 3)" in printed
    assert (
        "  dwh.SALES: 3 rows (was 3): 1 added, 1 changed, 1 removed\n"
        "    + cents=4, id=4\n    ~ id=2: cents 200 -> 7\n    - cents=100, id=1\n"
        "  dwh.sails: there is no such table\n"
    ) in printed
    in_line(stage, {"s": sql("SELECT 1")}, "other")
    assert "run 1 is of c" in stage.cli("rehearse", "other", "--against", "1", code=2).stderr


def test_the_end_of_a_failed_steps_log_outlives_the_copy(stage):
    in_line(stage, {"s": safe("echo no rate for CHF; false")})
    assert "| no rate for CHF" in stage.cli("rehearse", "c", code=1).stderr


def test_peak_memory_is_each_steps_own_even_in_a_shared_process(stage):
    hog = "import time; kept = b'x' * 150 * 2**20; time.sleep(0.7)"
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
