import json
from datetime import datetime, timedelta
from xml.etree import ElementTree

import pytest

import chainflow
from tests.deadlines.histories import DAY, record
from tests.needs.workspaces import on_both_stores
from tests.scheduler.lookahead.conftest import FAILS

KEYS = ["chain", "date", "start", "finish", "latest_start", "deadline", "slack_seconds", "critical", "basis"]


def test_a_night_that_has_not_begun(night):
    night.pipeline()
    night.chain("mail", "5m", job="trigger: {job: report_job}", day="")
    plan = night.plan()
    assert list(plan["report"]) == KEYS
    assert [[row[key] for key in KEYS] for row in plan.values()] == [
        ["ingest", night.day, "01:00", "02:00", "02:30", None, 5400, True, "takes"],
        ["transform", night.day, "02:00", "04:00", "03:30", None, 5400, True, "takes"],
        ["report", night.day, "04:00", "04:30", "05:30", "06:00", 5400, True, "takes"],
        ["mail", None, "04:30", "04:35", None, None, None, False, "takes"],
    ]
    delayed = night.plan("--delay", "Ingest=2h")["report"]
    assert (delayed["finish"], delayed["slack_seconds"]) == ("06:30", -1800)


def test_the_default_is_24_hours_with_the_deadlines_beyond_them(night):
    night.pipeline(report="schedule: '0 5 * * *'")
    night.estate.now = night.time("2h") - DAY
    night.project.cli("run", "ingest", "-p", "day=2020-01-01", "--detach")
    rows = [row for row in night.project.json("plan")["runs"] if row["date"] in (night.day, "2020-01-01")]
    assert [(row["chain"], row["slack_seconds"]) for row in rows] == [
        ("ingest", None),
        ("transform", None),
        ("ingest", 5400),
        ("transform", 5400),
    ]


def test_history_takes_over_from_takes_and_an_edit_or_a_broken_cache_changes_nothing_else(night):
    night.pipeline()
    assert night.times()["ingest"] == ("01:00", "02:00")
    record(night.project, *[{"s": 600}] * 3, name="ingest", until=night.time("1h") - 9 * DAY, every=DAY)
    assert [night.plan()["ingest"][key] for key in ("finish", "basis")] == ["01:10", "history of 3 runs"]
    night.chain("transform", "3h", "needs: [ingest]", "trigger: needs")
    assert night.times()["report"] == ("04:10", "04:40")
    night.project.write(".chainflow/plan-cache.json", '{"stamp": [')
    assert night.times()["report"] == ("04:10", "04:40")


def test_a_second_plan_reads_no_chain_and_gives_the_same(night, monkeypatch):
    night.pipeline(step="wait: {event: go}", takes=None)
    first = night.plan()
    monkeypatch.setattr("chainflow.workspace.files.read_chain", None)
    assert night.plan() == first


def test_what_is_unknown_is_null(night):
    night.pipeline(takes=None)
    plan = night.plan()
    assert [plan["ingest"][key] for key in KEYS[2:7]] == ["01:00", None, None, None, None]
    assert [plan["report"][key] for key in KEYS[2:7]] == [None, None, "05:30", "06:00", None]
    assert plan["report"]["basis"] == f"unknown: ingest {night.day} has no known duration for its step s"


def test_pools_and_the_schedulers_slots(night):
    night.project.write("chainflow.yaml", "timezone: UTC\npools: {db: 1}")
    for name in "abcdef":
        night.chain(name, step="run: 'true'" + (", pool: db" if name in "ab" else ""))
    assert [finish for _, finish in night.times().values()].count("02:00") == 5
    night.at("31m")
    assert {name for name, (_, finish) in night.times().items() if finish == "03:00"} == {"b", "f"}


def test_max_parallel_nested_chains_and_parts(night):
    night.project.write("chainflow.yaml", "timezone: UTC\npools: {db: 2}")
    steps = "steps: {a: {run: x, takes: 1h}, b: {run: x, takes: 1h, pool: db, partition: {values: [x, y]}}}"
    night.project.chain(
        f"max_parallel: 2\n{steps}\nrules: ['TRUE -> START a, b', 'ALL(a, b) SUCCEEDED -> END', OTHERWISE -> END 1]",
        "inner",
    )
    night.chain("outer", None, step="chain: inner")
    night.chain("other", job="schedule: '30 1 * * *'", step="run: x, pool: db")
    assert night.times() == {"outer": ("01:00", "02:00"), "other": ("01:30", "03:00")}


@on_both_stores
def test_a_failed_run_holds_up_what_is_below_it_until_it_is_supposed_to_be_mended(night):
    night.pipeline(step=FAILS, report="schedule: '0 1 * * *'")
    night.at("31m")
    night.at("1h10m")
    plan = night.plan()
    assert [plan["ingest"][key] for key in ("finish", "latest_start", "critical")] == [None, "02:30", True]
    assert (plan["report"]["finish"], plan["report"]["slack_seconds"]) == (None, None)
    assert "FAILED at s" in plan["report"]["basis"]
    assert "To move ingest on: chainflow restart" in night.project.cli("plan").stdout
    assert night.times("--delay", "ingest=20m")["report"] == ("04:30", "05:00")


def test_a_restart_by_the_job_is_foreseen(night):
    night.pipeline(step=FAILS, job="schedule: '0 1 * * *', restarts: 1, restart_delay: 30m")
    night.at("31m")
    assert night.at("1h") == []
    assert night.times()["ingest"] == ("01:30", "02:30")


def test_a_serial_chain_waits_for_an_old_failure(night):
    night.chain("ledger", head="serial: true", step=FAILS)
    night.estate.run("ledger", 1, code=1)
    assert night.plan()["ledger"]["basis"] == "unknown: ledger 2020-03-01 (run 1) FAILED at s"
    assert night.times("--delay", "ledger=0")["ledger"] == (None, None)
    night.project.cli("abandon", 1)
    assert night.times()["ledger"] == ("01:00", "02:00")


def test_show_status_and_the_plan_agree_on_a_run_that_waits(night):
    night.pipeline(report="schedule: '0 1 * * *'")
    night.at("31m")
    night.at("1h")
    (planned,) = [
        row for row in night.project.json("plan")["runs"] if row["deadline"] and row["date"] == night.day
    ]
    shown = night.project.json("show", "report")
    (listed,) = night.project.json("status")["deadlines"]
    assert datetime.fromisoformat(shown["prediction"]["likely"]) == datetime.fromisoformat(planned["finish"])
    assert shown["slack"] == listed["slack"] == planned["slack_seconds"] == pytest.approx(5400, abs=1)
    assert shown["prediction"]["earliest"] < shown["prediction"]["likely"] < shown["prediction"]["latest"]
    assert listed["standing"] == "on time"


def test_what_has_succeeded_has_its_real_times(night):
    night.pipeline(step="run: 'true', skip: true")
    night.at("31m")
    night.at("1h5m")
    plan = night.plan()
    assert [plan["ingest"][key] for key in ("finish", "basis")] == ["01:05", "actual"]
    assert plan["report"]["finish"] == "03:35"


@pytest.mark.parametrize(
    ("keys", "basis"),
    [
        (
            {"job": "schedule: '0 1 * * *', enabled: false"},
            "is not fired, since its job ingest_job is DISABLED",
        ),
        ({"head": "enabled: false"}, "is not fired, since its chain is disabled"),
        ({"job": "trigger: {event: go}", "head": "dates: FREQ=DAILY"}, "no schedule starts it"),
        ({"job": "schedule: '0 1 * * *', end: 2020-01-01"}, "no job plans it"),
        ({"step": "run: 'true', pause_before: true"}, "is going to wait for an operator at s"),
    ],
)
def test_what_will_not_come_by_itself(night, keys, basis):
    night.chain("ingest", **keys)
    night.chain("transform", head="needs: [ingest]")
    assert night.plan()["transform"]["basis"].endswith(basis)


def test_text_chart_and_python(night):
    night.pipeline()
    text = night.project.cli("plan", "--date", night.day, "--delay", "ingest=2h").stdout
    assert "* report " + night.day + " planned 06:00 06:30 05:30 06:00 -30m takes" in " ".join(text.split())
    assert "1 deadline: 1 late." in text
    chart = ElementTree.fromstring(night.project.cli("plan", "--date", night.day, "--format", "svg").stdout)
    assert [group.get("class") for group in chart.findall("{*}g")] == ["run critical"] * 3
    *_, report = chainflow.plan(date=night.midnight.date(), delay={"ingest": timedelta(hours=1)}).runs
    assert (report.finish, report.slack_seconds) == (night.time("5h30m"), 1800)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--delay", "ingst=1h"], "Did you mean 'ingest'?"),
        (["--delay", "ingest=-1h"], "the delay of ingest: '-1h' is not a span of time"),
        (["--delay", "ingest=1h", "--delay", "INGEST=2h"], "two delays"),
        (["--date", "01/02/2027"], "could be"),
        (["--date", "9999-12-31"], "is not in the years"),
    ],
)
def test_mistakes(night, option, message):
    night.pipeline()
    assert message in night.project.cli("plan", *option, code=2).stderr


def test_what_is_left_out_is_said(night, monkeypatch):
    monkeypatch.setattr("chainflow.api.admin.plan.MOST_IDLE_RUNS", 3)
    night.chain(
        "c", job="schedule: '* * * * *', params: {at: '{{ planned }}'}", params="at: {type: datetime}"
    )
    night.chain("queued", job=None)
    for day in range(1, 6):
        night.estate.queue("queued", day)
    result = night.project.cli("plan", "--format", "json")
    assert len(json.loads(result.stdout)["runs"]) == 33
    assert "leaves out 2 of queued" in result.stderr
    assert "for all their firings to be planned: c_job" in result.stderr


def test_a_workspace_with_nothing_planned(night):
    night.project.one_step({"run": "true"})
    assert json.loads(night.project.cli("plan", "--format", "json").stdout) == {"runs": []}
    assert "Nothing is planned" in night.project.cli("plan").stdout
    assert ElementTree.fromstring(night.project.cli("plan", "--format", "svg").stdout).findall("{*}g") == []
