"""What each release stored must open whole. These folders are never edited; a new release adds one."""

import json
import shutil
from pathlib import Path

import pytest

from tests.needs.workspaces import write_chain
from tests.project import eventually

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("releases/*/state.db"))
# These depend on when one looks.
CHANGING = {"deadlines", "prediction", "slack"}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def old(request, project):
    shutil.copytree(request.param, project.root, dirs_exist_ok=True)
    (project.root / ".chainflow").mkdir()
    (project.root / "state.db").rename(project.root / ".chainflow/state.db")
    return project


def assert_holds(now, then):
    if isinstance(then, dict):
        for key in then.keys() - CHANGING:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    elif isinstance(then, float):
        # Some versions of SQLite round a time to the millisecond, and others cut it off.
        assert now == pytest.approx(then, abs=0.0015)
    else:
        assert now == then


def test_there_is_a_release_to_be_held_to():
    assert RELEASES


def test_it_reads_as_it_did(old):
    for command, then in json.loads(old.read("reports.json")).items():
        assert_holds(old.json(*command.split()), then)
    assert [job["state"] for job in old.json("view", "jobs")] == ["DISABLED"]
    assert len(old.json("notify", "list")) == 1
    old.cli("validate")


def test_its_work_goes_on(old):
    old.cli("run", "close", "-p", "day=2026-01-31", code=4)
    old.cli("restart", 3, "--from", "pay", code=4)
    old.cli("restart", 3)
    old.cli("resume", 4)
    assert old.read("ran").split() == ["rate.south", "book.post", "review.sign"]
    old.cli("run", "close", "-p", "day=2026-03-31")


@pytest.mark.parametrize("is_purged", [False, True])
def test_its_successes_meet_the_needs_that_are_added_later(old, is_purged):
    if is_purged:
        old.sql("DELETE FROM runs WHERE id = 1")
    old.cli("db", "upgrade")
    assert old.sql("SELECT business_date FROM instances WHERE id = 1") == [("2026-01-31",)]
    write_chain(old, "after", "needs: [close]")
    (need,) = old.json("run", "after", "-p", "day=2026-01-31")["needs"]
    # The first release did not keep the number of a purged run.
    is_known = not is_purged or "needs" in old.read("reports.json")
    assert (need["met"], need["run"]) == (True, 1 if is_known else None)
    assert "FAILED at" in old.cli("run", "after", "-p", "day=2026-02-28", code=4).stderr


@pytest.mark.parametrize("old", RELEASES[1:], ids=lambda path: path.name, indirect=True)
def test_its_waiting_run_and_its_half_done_load_go_on(old):
    assert old.json("show", 6)["stale"] is True
    old.cli("run", "feed", "-p", "day=2026-04-07")
    old.cli("resume", 8)
    assert old.read("digests") == "north 2026-04-02\n"
    assert old.sql("SELECT count(*) FROM t", "data.db") == [(2,)]
    old.sql("DROP TRIGGER closed", "data.db")
    old.cli("restart", 9)
    assert old.sql("SELECT id FROM t", "data.db") == [(1,), (2,), (3,), (4,), (5,)]


@pytest.mark.parametrize("old", RELEASES[2:], ids=lambda path: path.name, indirect=True)
def test_its_load_with_two_writers_keeps_its_totals(old):
    old.sql("DROP TRIGGER shut", "data.db")
    old.cli("restart", 10)
    assert old.sql("SELECT count(*), sum(amount) FROM payments", "data.db") == [(5, 17.5)]
    assert old.sql("SELECT payments FROM balance", "data.db") == [(5,)]


@pytest.mark.parametrize("old", RELEASES[2:], ids=lambda path: path.name, indirect=True)
def test_its_first_approval_still_counts(old, monkeypatch):
    assert "second_checker" in old.cli("token", "list").output
    restart = old.spawn("restart", 11)
    monkeypatch.setenv("LOGNAME", "second_checker")
    eventually(lambda: "Pay 17.50 EUR" in old.cli("approve").output)
    old.cli("approve", 12, "check")
    assert restart.wait() == 0
    assert old.read("ran").split() == ["payroll.pay"]
