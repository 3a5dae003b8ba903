import pytest

from chainflow.store.queries import runs
from tests.faults.lost_commits import lose_one_answer

HEAD = """
    params: {day: {type: date, default: '{{ planned.date() }}'}}
    jobs: {j: {schedule: '0 2 * * *', timezone: Asia/Tokyo}}
"""
SPAN = ("backfill", "j", "--from", "2024-01-01", "--to", "2024-01-03")
STEP = {"shell": "echo $DAY >> days; test ! -e bad-$DAY", "env": {"DAY": "{{ day }}"}}


def column(report, key):
    return [firing[key] for firing in report["firings"]]


def test_it_skips_what_is_complete_and_restarts_what_failed(project):
    project.one_step(STEP, HEAD)
    project.cli("run", "c", "-p", "day=2024-01-01")
    bad = project.write("bad-2024-01-02", "")
    assert column(project.json(*SPAN, code=1), "outcome") == ["skip", "FAILED", "SUCCEEDED"]
    assert column(project.json(*SPAN, "--plan"), "plan") == ["skip", "restart", "skip"]
    bad.unlink()
    assert project.cli(*SPAN).stdout == "3 firings of j: 2 skip, 1 SUCCEEDED.\n"
    assert [day[-1] for day in project.read("days").split()] == ["1", "2", "3", "2"]


def test_as_many_runs_are_live_as_asked_for_and_no_more(project):
    project.one_step({"shell": "echo + >> load; until [ $(wc -l < load) -ge 2 ]; do sleep .02; done"}, HEAD)
    project.cli(*SPAN, "--parallel", 2)
    marks = [row["operation"] for row in project.json("view", "job-log") if "CHAIN" in row["operation"]]
    assert marks[:3] == ["CHAIN_START", "CHAIN_START", "CHAIN_RUN"]


def test_a_serial_chain_stops_at_its_first_failure(project):
    project.one_step(STEP, HEAD + "    serial: true")
    project.write("bad-2024-01-02", "")
    assert column(project.json(*SPAN, code=1), "outcome") == ["SUCCEEDED", "FAILED", "not run"]


@pytest.mark.parametrize(
    ("first", "last", "advice"),
    [
        ("2024-02-01", "2024-01-01", "Swap"),
        ("01/02/2024", "2024-03-01", "could be"),
        ("1900-01-01", "2024-01-01", "more than 10,000"),
        ("2999-01-01", "2999-01-05", "no past firing"),
    ],
)
def test_a_span_that_cannot_be_meant_is_refused(project, first, last, advice):
    project.one_step(STEP, HEAD)
    assert advice in project.cli("backfill", "j", "--from", first, "--to", last, code=2).stderr


@pytest.mark.parametrize("committed", [True, False])
def test_a_start_whose_commit_is_in_doubt_runs_once_and_is_reported(project, monkeypatch, committed):
    project.one_step(STEP, HEAD)
    lost = lose_one_answer(monkeypatch, lambda tx: runs.get(tx, 2), committed=committed)
    assert column(project.json(*SPAN), "outcome") == ["SUCCEEDED"] * 3
    assert lost
    assert len(project.read("days").split()) == 3


def test_a_start_that_trips_our_code_is_refused_and_the_rest_go_on(project, monkeypatch):
    project.one_step({"run": "true", "skip": True}, HEAD)
    add = runs.add
    monkeypatch.setattr(
        runs, "add", lambda tx, run, steps: add(tx, run, steps) if run.planned.day != 2 else 1 / 0
    )
    assert column(project.json(*SPAN, code=4), "outcome") == ["SUCCEEDED", "refused", "SUCCEEDED"]
