"""The commands give the same answers on both databases."""

import pytest

from chainflow.store import views
from tests.project import states

CHAIN = """
    params: {day: {type: date}}
    steps:
      arrive: {wait: {event: ready}}
      parts: {shell: 'test $CHAINFLOW_PARTITION = a -o -e mended', partition: {values: [a, b]}, pool: single}
      nested: {chain: inner}
    rules: |
      TRUE -> START arrive
      arrive SUCCEEDED -> START parts, nested
      ALL(parts, nested) SUCCEEDED -> END
      OTHERWISE -> END 7
    jobs: {nightly: {schedule: FREQ=DAILY, params: {day: 2026-01-01}}}
"""
RUN = ("run", "c", "-p", "day=2026-01-31")


@pytest.fixture
def failed(project, location, monkeypatch):
    monkeypatch.setenv("CHAINFLOW_DB", location)
    project.write("chainflow.yaml", "pools: {single: 1}\nprograms: {nothing: {run: 'true'}}")
    project.one_step({"program": "nothing"}).rename(project.root / "chains/inner.yaml")
    project.chain(CHAIN)
    project.cli("event", "ready")
    report = project.json(*RUN, code=1)
    assert states(report) == {"arrive": "SUCCEEDED", "parts": "FAILED", "nested": "SUCCEEDED"}
    return report["run"]


def test_an_instance_is_restarted_then_refused_even_after_a_purge(project, failed):
    project.write("mended", "")
    report = project.json("restart", failed)
    assert [step["kept_from"] for step in report["steps"]] == [failed, None, failed]
    assert project.json("db", "purge", "--older-than", "0s")["runs"] == 3
    assert "has already succeeded" in project.cli(*RUN, code=4).stderr


def test_every_view_has_its_rows(project, failed):
    project.cli("disable", "nightly")
    project.cli("event", "ready")
    project.cli("run", "inner", "--detach")
    rows = {name: project.json("view", name) for name in views.QUERIES}
    assert [name for name, found in rows.items() if not found] == ["approvals"]  # See tests/approvals.
    assert [(job["job_name"], job["state"]) for job in rows["jobs"]] == [("nightly", "DISABLED")]
    (whole,) = (row for row in rows["job-run-details"] if row["error#"] == 7)
    assert (whole["status"], whole["run_id"]) == ("FAILED", failed)
    assert 0 < whole["run_duration"] < 120
    assert [run["state"] for run in project.json("status")["recent"]] == ["FAILED"]
