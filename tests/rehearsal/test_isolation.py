"""No route from a rehearsal leads to the real world."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from chainflow.rehearsal.access import external_access_in
from tests.notify.receivers import Webhook
from tests.project import states, step
from tests.rehearsal.stage import contents, in_line, safe, sql

EXPORT = {"table": "sales", "connection": "dwh", "key": "id"}


def refusal(project):
    before = contents(project.root)
    message = project.cli("rehearse", "c", code=4).stderr
    assert contents(project.root) == before
    return message


def test_all_code_that_has_not_said_how_to_rehearse_it_is_refused_by_name(stage, copies):
    stage.write("chainflow.yaml", stage.read("chainflow.yaml") + "\nprograms: {sepa: {run: touch paid}}")
    in_line(stage, {"deep": {"run": "touch paid"}}, "inner")
    steps = {
        "fine": sql("SELECT 1"),
        "pay": {"shell": "touch paid"},
        "call": {"python": "bank:pay"},
        "named": {"program": "sepa"},
        "planned": sql("SELECT :partition", partition={"function": "bank:regions"}),
        "writes": {"chunk": {"read": EXPORT, "write": {"python": "bank:Writer"}}},
        "attaches": sql("SELECT 1; /* x */ ATTACH '/real.db' AS r"),
        "keyed": safe("true", env={"KEY": "${HOME}${BANK_KEY}"}),
        "spelled": safe(f"rm '{stage.root}/data/dwh.db'"),
        "split": safe('rm "$CHAINFLOW_PARTITION"', partition={"files": f"{stage.root}/in/*"}),
        "arrives": {"wait": {"file": f"{stage.root}/in/*"}},
        "nested": {"chain": "inner", "rehearse": "safe"},
    }
    in_line(stage, steps)
    lines = refusal(stage).splitlines()[1:]
    named = {line.split()[1]: line for line in lines}
    assert named.keys() == steps.keys() - {"fine", "nested"} | {"deep"}
    assert named["deep"].startswith("  chains/inner.yaml:3:")
    assert "Add `rehearse: safe`" in named["pay"]
    assert "${BANK_KEY}" in named["keyed"]
    assert not list(copies.iterdir())


def test_skipped_and_replaced_steps_do_no_real_work_and_nothing_is_sent(stage, tmp_path):
    pay = f"touch '{tmp_path}/paid'"
    in_line(stage, {"pay": {"shell": pay}}, "unsafe")
    in_line(stage, {"pay": {"shell": pay, "rehearse": {"shell": "echo id=7 > $CHAINFLOW_OUTPUT"}}}, "inner")
    steps = {
        "skipped": {"shell": pay, "rehearse": "Skip"},
        "whole": {"chain": "unsafe", "rehearse": "skip"},
        "nested": {"chain": "inner"},
        "tell": {"notify": "ops"},
        "uses": safe('sleep 1.2; [ "$ID" = 7 ]', env={"ID": "{{ steps.nested.output.pay.id }}"}),
    }
    deadline = {"within": "1s", "alerts": [{"after": "0.1s", "to": "ops", "start": "unsafe"}]}
    with closing(Webhook().come_up()) as hook:
        stage.write("chainflow.yaml", f"channels: {{ops: '{hook.url}'}}")
        in_line(stage, steps, notify={"succeeded": "ops"}, deadline=deadline, enabled=False)
        report = stage.json("rehearse", "c", code=1)
        assert not hook.posts
    assert (report["state"], report["deadlines"][0]["missed"]) == ("SUCCEEDED", True)
    assert not (tmp_path / "paid").exists()
    assert [each["role"] for each in report["steps"][:4]] == ["skipped", "skipped", "itself", "stand-in"]
    assert states(report)["nested.pay"] == "SUCCEEDED"
    assert [letter["event"] for letter in report["held_back"]] == ["step", "succeeded"]


def test_steps_get_no_real_secret_and_cannot_find_the_real_store(stage, monkeypatch):
    real_store = str(stage.root / "real.db")
    for name, value in {
        "BANK_KEY": "real-key",
        "DWH": "sqlite:///data/dwh.db",
        "CHAINFLOW_DB": real_store,
    }.items():
        monkeypatch.setenv(name, value)
    stage.write("chainflow.yaml", "connections: {dwh: '${DWH}'}")
    stage.write("keys/sandbox", "sandbox-key")
    seen = safe('echo "$KEY $BANK_KEY $DWH [$CHAINFLOW_DB] $URL" > seen', env={"KEY": "${BANK_KEY}"})
    env = {"KEY": "${file:keys/sandbox}", "URL": "${connection:dwh}"}
    in_line(stage, {"s": seen}, rehearsal={"env": env, "files": "."})
    copy = Path(stage.json("rehearse", "c", "--keep")["kept_in"])
    withheld = "withheld-in-a-rehearsal"
    assert (
        copy / "seen"
    ).read_text() == f"sandbox-key {withheld} {withheld} [] sqlite:///{copy}/data/dwh.db\n"
    assert not [*copy.parent.rglob("*.yaml"), *copy.parent.rglob("state.db"), *stage.root.glob("real.db")]


def test_chunk_files_are_written_in_the_copy_wherever_they_point(stage, tmp_path, monkeypatch):
    share = tmp_path / "share"
    share.mkdir()
    monkeypatch.setenv("HOME", str(share))
    (share / "out.csv").write_text("id\n1\n")
    (stage.root / "linked").symlink_to(share)
    (stage.root / "data" / "inside").symlink_to(share)
    (stage.root / "data" / "circle").symlink_to(stage.root / "data")
    targets = [f"{share}/out.csv", "../share/up.csv", "~/home.csv", "linked/a.csv", "data/inside/b.csv"]
    steps = {"real": {"chunk": {"read": {"csv": "linked/out.csv"}, "write": {"jsonl": "first.jsonl"}}}}
    steps |= {f"w{n}": {"chunk": {"read": EXPORT, "write": {"csv": path}}} for n, path in enumerate(targets)}
    steps["ours"] = {"chunk": {"read": {"csv": targets[0]}, "write": {"jsonl": "second.jsonl"}}}
    steps["script"] = safe("rm data/circle/inside/*.csv")
    for declared in ({"files": "data"}, {}):
        in_line(stage, steps, rehearsal=declared)
        before = contents(tmp_path)
        report = stage.json("rehearse", "c")
        assert contents(tmp_path) == before
        assert [step(report, name)["counters"]["read"] for name in ("real", "ours")] == [1, 3]
        steps.pop("script", None)


@pytest.mark.parametrize("is_in_use", [True, False])
def test_a_database_with_a_log_is_cloned_whole_from_anywhere(stage, tmp_path, is_in_use):
    file = tmp_path / "else where?" / "wal.db"
    file.parent.mkdir()
    (tmp_path / "alias.db").symlink_to(file)
    stage.write(
        "chainflow.yaml",
        f"connections: {{dwh: 'sqlite:///{tmp_path}/alias.db', same: 'sqlite:///../alias.db'}}",
    )
    steps = {
        "s": sql("INSERT INTO t VALUES (2)"),
        "t": sql("INSERT INTO t SELECT sum(n) FROM t", connection="same"),
    }
    in_line(stage, steps, rehearsal={"compare": {"dwh": "t"}})

    def data():
        return {path: content for path, content in contents(file.parent).items() if path.suffix != ".db-shm"}

    with closing(sqlite3.connect(file)) as user:
        user.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        if not is_in_use:
            user.close()
        before = data()
        (table,) = stage.json("rehearse", "c")["tables"]
        assert data() == before
    assert [sample["rehearsed"] for sample in table["samples"]] == [{"n": 2}, {"n": 3}]


def test_a_connection_that_cannot_be_cloned_needs_a_stand_in_that_is_not_the_real_thing(stage):
    stage.write(
        "chainflow.yaml",
        "connections: {dwh: 'sqlite:///data/dwh.db', crm: 'oracle://app:${UNSET}@127.0.0.1/?service_name=crm'}",
    )
    (stage.root / "alias.db").hardlink_to(stage.root / "data" / "dwh.db")

    def with_stand_in(url):
        in_line(
            stage, {"s": sql("CREATE TABLE t (n)", connection="crm")}, rehearsal={"stand_ins": {"crm": url}}
        )
        return stage

    in_line(stage, {"s": {"python": "crm:sync", "rehearse": "safe"}})
    assert "Python code could open crm" in refusal(stage)
    in_line(stage, {"s": sql("SELECT 1", connection="crm")})
    assert "the connection 'crm' cannot be isolated" in refusal(stage)
    assert "is the real 'crm'" in refusal(
        with_stand_in("oracle+oracledb://other@localhost:1521/?service_name=CRM")
    )
    assert "is the real 'dwh'" in refusal(with_stand_in("sqlite:///alias.db"))
    assert "is the real store" in refusal(with_stand_in("sqlite:///.chainflow/state.db"))
    with_stand_in("sqlite:///test.db").cli("rehearse", "c")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("-- c\n attach database :f as x", "attach"),
        ("VACUUM main INTO '/x.db'", "VACUUM main INTO"),
        ("COPY (SELECT 1) TO PROGRAM 'pay'", "COPY"),
        ("DO $$ BEGIN EXECUTE 'alter /**/ role x nologin'; END $$", "alter /**/ role"),
        ("SELECT dblink_exec ('host=real', 'DELETE FROM t')", "dblink_exec"),
        ("GRANT admin TO app", "GRANT"),
        ("SELECT 1 AS [it's]; ATTACH 'x.db' AS x", "ATTACH"),
        ("SELECT 5 # 3; ALTER /* /* */ */ SYSTEM RESET ALL", "ALTER SYSTEM"),
        ("GRANT SELECT ON t TO app; SELECT 'attach', copy, http_status FROM t; CREATE TABLE users (n)", None),
    ],
)
def test_sql_that_can_leave_its_database_is_recognised(script, words):
    assert external_access_in(script) == words


@pytest.mark.parametrize(
    ("keys", "head", "message"),
    [
        ({"rehearse": "true"}, {}, "'rehearse' wants safe, skip, or a step to run instead"),
        ({"rehearse": {"rnu": "x"}}, {}, "unknown key 'rnu'. Did you mean 'run'?"),
        ({"rehearse": {"chain": "c"}}, {}, "a stand-in cannot have 'chain'"),
        ({"rehearse": {"run": "echo {{ nope }}"}}, {}, "nope"),
        ({}, {"files": "../data"}, "is not a path within the workspace"),
        ({}, {"compare": {"dhw": "t"}}, "has no connection 'dhw'"),
        ({}, {"stand_ins": {"dwh": "test"}}, "a stand-in is a URL"),
        ({}, {"env": {"A": "${connection:dhw}"}}, "Did you mean 'dwh'?"),
    ],
)
def test_mistakes_are_explained(stage, keys, head, message):
    in_line(stage, {"s": {"run": "true", **keys}}, rehearsal=head)
    assert message in stage.cli("rehearse", "c", code=2).stderr
