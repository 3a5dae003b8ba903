import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from chainflow.api.admin import db
from chainflow.api.context import Context
from chainflow.store.admin import purge
from chainflow.store.database import Store
from chainflow.store.schema import REVISION
from tests.project import GATE

DAY = "params: {day: {default: one}}"
LONG_AGO, LATER = "'2020-01-01 00:00:00.000000'", "'2020-01-02 00:00:00.000000'"


def nested(project, inner_step):
    project.chain(
        f"steps: {{i: {inner_step}}}\nrules: ['TRUE -> START i', 'i COMPLETED -> END i.ERROR_CODE']", "inner"
    )
    project.chain(f"""
        {DAY}
        steps: {{sub: {{chain: inner}}, last: {{shell: "echo last; test -e mended"}}}}
        rules: ["TRUE -> START sub", "sub SUCCEEDED -> START last", "last SUCCEEDED -> END", "OTHERWISE -> END 1"]
    """)


def purged(project, *more):
    return project.json("db", "purge", "--older-than", "0s", *more)


def column(project, query):
    return [value for (value,) in project.sql(query)]


def dump(file):
    with closing(sqlite3.connect(file)) as connection:
        return list(connection.iterdump())


def test_a_purge_removes_what_its_dry_run_foresaw_and_remembers_the_instance(project, monkeypatch):
    monkeypatch.setattr(purge, "BATCH", 10)
    nested(project, "{shell: echo inner}")
    project.cli("run", "c", code=1)
    project.write("mended", "")
    project.one_step({"chain": "inner"}, DAY)
    project.cli("run", "c")
    project.cli("run", "c", "-p", "day=two")
    before, logs = dump(project.folder.store), list(project.folder.logs.rglob("*.log"))

    foreseen = purged(project, "--dry-run")
    assert dump(project.folder.store) == before
    assert foreseen["log_bytes"] == sum(log.stat().st_size for log in logs) > 0
    done = purged(project)
    assert done | {"dry_run": True, "before": None} == foreseen | {"before": None}
    assert (done["runs"], done["rows"]["definitions"], done["rows"]["verdicts"]) == (6, 1, 1)
    for table in ("runs", "run_steps", "attempts"):
        assert not project.sql(f"SELECT * FROM {table}")
    assert project.sql("SELECT operation, user_name FROM log") == [("PURGE", "oncall")]
    assert not list(project.folder.logs.iterdir())
    assert "already succeeded" in project.cli("run", "c", code=4).stderr
    project.cli("status")
    assert project.json("run", "c", "--again")["run"] == 7


def test_only_what_is_old_enough_goes(project):
    project.one_step({"shell": "echo hello"}, DAY)
    project.cli("run", "c")
    between = datetime.now(UTC)
    project.cli("run", "c", "--again")
    assert "nothing to remove" in project.cli("db", "purge", "--older-than", "90d").stdout
    assert db.purge(Context(project.folder), between, between + timedelta(days=90)).runs == 1
    assert column(project, "SELECT DISTINCT run_id FROM log WHERE run_id") == [2]
    assert "hello" in project.cli("logs", "c").stdout


def test_an_unfinished_instance_keeps_its_runs_and_its_finished_nested_ones(project):
    nested(project, "{shell: echo paid >> ledger, once: true}")
    project.cli("run", "c", code=1)
    project.cli("run", "c", code=1)
    before = project.sql("SELECT * FROM log")
    assert "1 unfinished instance" in project.cli("db", "purge", "--older-than", "0s").stdout
    assert column(project, "SELECT id FROM runs ORDER BY id") == [1, 2, 3]
    assert project.sql("SELECT * FROM log WHERE operation != 'PURGE'") == before
    project.write("mended", "")
    project.cli("restart", 1)
    assert project.read("ledger") == "paid\n"


def test_once_still_holds_after_a_purge_even_inside_a_nested_chain(project):
    nested(project, "{shell: echo paid >> ledger, once: true}")
    project.cli("run", "c", code=1)
    project.cli("abandon", 1)
    assert purged(project)["runs"] == 2
    assert "was abandoned" in project.cli("run", "c", code=4).stderr
    assert "sub.i is marked 'once', and a purged run" in project.cli("run", "c", "--again", code=4).stderr
    assert project.read("ledger") == "paid\n"


def test_a_run_whose_instance_is_taken_up_during_a_purge_is_spared(project):
    project.one_step({"shell": "test ! -e broken"}, DAY)
    project.cli("run", "c")
    with Store.open(project.folder.store) as store:
        with store.read() as tx:
            batch = purge.old_runs(tx, now := datetime.now(UTC), after_id=0)
        project.write("broken", "")
        project.cli("run", "c", "--again", code=1)
        with store.write() as tx:
            assert (len(batch), purge.delete_runs(tx, batch, now)) == (1, 0)


def test_a_live_run_is_not_disturbed_and_a_dead_one_keeps_its_driver(project):
    project.one_step({"shell": GATE})
    driver = project.spawn("run", "c")
    project.pid_of("s")
    columns = "id, role, host, machine, pid, born, started_at, lease_ends_at"
    project.sql(
        f"INSERT INTO drivers ({columns}) VALUES ('idle', 'run', 'far', 'far', 1, 1, {LONG_AGO}, {LONG_AGO})"
    )
    project.one_step({"shell": "true"})
    project.cli("run", "c")
    assert purged(project)["rows"]["drivers"] == 1
    driver.kill()
    driver.wait()
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert db.purge(Context(project.folder), tomorrow, tomorrow).rows["drivers"] == 0
    assert project.json("show", 1)["state"] == "DEAD"
    project.cli("restart", 1)


def test_events_and_messages_stay_until_they_have_been_dealt_with(project):
    project.one_step({"wait": {"event": "go"}})
    project.cli("event", "go", "--key", "taken")
    project.cli("event", "go", "--key", "waiting")
    project.cli("run", "c")
    for key, closed in (("sent", LONG_AGO), ("unsent", "NULL")):
        project.sql(
            "INSERT INTO outbox (key, channel, event, level, title, body, queued_at, due_at, attempts, closed_at)"
            f" VALUES ('{key}', 'ops', 'failed', 'info', '', '', {LONG_AGO}, {LONG_AGO}, 1, {closed})"
        )
    purged(project)
    assert column(project, "SELECT key FROM events UNION ALL SELECT key FROM outbox") == ["waiting", "unsent"]


def test_the_deadline_of_a_firing_that_never_ran_stays_while_it_has_an_alert_left(project):
    project.one_step({"shell": "true"})
    project.cli("db", "upgrade")
    for occasion, ring_at in (("rung", "NULL"), ("pending", LATER)):
        project.sql(
            "INSERT INTO watches (occasion, step_name, chain_name, params, planned_at, timezone, due_at, alerts, warn, ring_at)"
            f" VALUES ('{occasion}', '', 'c', '{{}}', {LONG_AGO}, 'UTC', {LONG_AGO}, '[]', '[]', {ring_at})"
        )
    assert "1 deadline" in project.cli("db", "purge", "--older-than", "90d").stdout
    assert column(project, "SELECT occasion FROM watches") == ["pending"]


def test_a_firing_stays_while_its_run_does_or_its_job_could_come_to_it(project):
    project.one_step(
        {"shell": "false"}, "jobs: {past: {schedule: FREQ=DAILY}, ahead: {schedule: FREQ=DAILY}}"
    )
    project.cli("run", "c", code=1)
    project.sql(f"UPDATE jobs SET fired_until = CASE name WHEN 'past' THEN {LATER} END")
    firings = [("past", "2019-01-01", 1), ("past", "2020-01-01", 99), ("past", "2020-01-02", 99)]
    for job, day, run in [*firings, ("ahead", "2020-01-01", 99), ("dropped", "2020-01-01", 99)]:
        project.sql(
            "INSERT INTO firings (cause, restarts, job_name, planned_at, run_id)"
            f" VALUES ('', 0, '{job}', '{day} 00:00:00.000000', {run})"
        )
    purged(project)
    left = column(project, "SELECT job_name || ' ' || date(planned_at) FROM firings ORDER BY 1")
    assert left == ["ahead 2020-01-01", "past 2019-01-01", "past 2020-01-02"]


@pytest.mark.parametrize(
    ("age", "advice"), [("90", "write 90d"), ("3m", "minutes or months"), ("-1d", "like 45s")]
)
def test_an_age_that_may_mean_something_else_is_refused(project, age, advice):
    assert advice in project.cli("db", "purge", f"--older-than={age}", code=2).stderr


def test_a_backup_is_of_one_moment_while_the_store_is_written(project):
    project.one_step({"shell": "true"}, DAY)
    project.cli("run", "c")
    project.sql("CREATE TABLE pairs (side, padding)")
    is_writing, is_over = threading.Event(), threading.Event()

    def write():
        with Store.open(project.folder.store) as store:
            while not is_over.wait(0.001):
                with store.write() as tx:
                    for side in (1, -1):
                        tx.exec_driver_sql(f"INSERT INTO pairs VALUES ({side}, zeroblob(9000))")
                is_writing.set()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert is_writing.wait(30)
        for number in range(3):
            project.cli("db", "backup", f"{number}.db")
            assert project.sql("SELECT sum(side) FROM pairs", f"{number}.db") == [(0,)]
            assert project.sql("PRAGMA integrity_check", f"{number}.db") == [("ok",)]
    finally:
        is_over.set()
        writer.join()
    assert project.sql("PRAGMA journal_mode", "0.db") == [("wal",)]
    assert "already succeeded" in project.cli("run", "c", "--db", "0.db", code=4).stderr
    assert sorted(file.name for file in project.root.iterdir()) == [
        ".chainflow",
        "0.db",
        "1.db",
        "2.db",
        "chains",
    ]


def test_a_backup_overwrites_nothing_and_invents_nothing(project):
    project.one_step({"shell": "true"})
    assert "nothing to back up" in project.cli("db", "backup", "b.db", code=2).stderr
    project.cli("db", "upgrade")
    project.write("b.db", "precious")
    assert "already exists" in project.cli("db", "backup", "b.db", code=2).stderr
    assert project.read("b.db") == "precious"
    assert "no folder" in project.cli("db", "backup", "missing/b.db", code=2).stderr


def test_an_old_store_is_backed_up_as_it_is_and_then_upgraded(project):
    with Store("old.db") as store:
        store.upgrade("0002")
    project.cli("db", "backup", "copy.db", "--db", "old.db")
    assert project.json("db", "upgrade", "--db", "old.db") == {"from": "0002", "to": REVISION}
    assert "up to date" in project.cli("db", "upgrade", "--db", "old.db").stdout
    assert project.sql("SELECT * FROM chainflow_version", "copy.db") == [("0002",)]


@pytest.mark.parametrize("command", [["upgrade"], ["purge", "--older-than", "0s"]])
def test_a_newer_store_is_refused_untouched(project, command):
    project.one_step({"shell": "true"})
    project.cli("db", "upgrade")
    project.sql("UPDATE chainflow_version SET version_num = '9999'")
    file = project.root / ".chainflow/state.db"
    before = file.read_bytes()
    assert "from a newer chainflow" in project.cli("db", *command, code=1).stderr
    assert file.read_bytes() == before


def test_postgresql_is_purged_alike_and_leaves_backups_to_its_own_tool(project, postgres_url, monkeypatch):
    monkeypatch.setenv("CHAINFLOW_DB", postgres_url)
    assert project.json("db", "upgrade") == {"from": None, "to": REVISION}
    nested(project, "{shell: echo inner}")
    project.cli("run", "c", code=1)
    project.cli("run", "c", "-p", "day=two", code=1)
    project.cli("abandon", 1)
    foreseen, done = purged(project, "--dry-run"), purged(project)
    assert (done["runs"], done["unfinished_instances"], done["rows"]) == (2, 1, foreseen["rows"])
    assert "was abandoned" in project.cli("run", "c", code=4).stderr
    assert "pg_dump" in project.cli("db", "backup", "b.db", code=2).stderr
