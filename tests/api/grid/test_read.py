from datetime import UTC, date, datetime, timedelta

import pytest

import chainflow
from chainflow.workspace.files import Workspace
from tests.needs.workspaces import DAILY, WEEKDAYS, on_both_stores, write_chain

# 2 March 2020 is a Monday.
WEEK = ("--from", "2020-03-02", "--to", "2020-03-08")


@pytest.fixture
def at(monkeypatch):
    def set_now(moment):
        moment = datetime.fromisoformat(moment).replace(tzinfo=UTC) if isinstance(moment, str) else moment
        monkeypatch.setattr("chainflow.api.grid.read.utc_now", lambda: moment)

    return set_now


def cells(estate, name, *span):
    (row,) = estate.project.json("grid", name, *(span or WEEK))["chains"]
    return row["dates"]


def states(estate, name, *span):
    return " ".join(cell["state"] for cell in cells(estate, name, *span))


def on(day):
    return "--from", day, "--to", day


def commands(estate, *arguments):
    found = estate.project.json("grid", *(arguments or WEEK))["attention"]
    return {(each["chain"], each["state"]): each["next_command"] for each in found}


@on_both_stores
def test_each_state_has_its_letter_and_each_trouble_its_command(estate, at):
    estate.chain("fx", job=f"{WEEKDAYS}, enabled: false")
    estate.chain("convert", "needs: [{chain: fx, date: latest}]\ndeadline: {within: 1h}", step="held")
    for day in (2, 3, 6):
        estate.run("fx", day)
    for day in (2, 3, 5, 6, 7):
        estate.queue("convert", day)
    estate.finish(2)
    estate.finish(3)
    estate.tick(timedelta(hours=2))
    estate.finish(6)
    estate.run("fx", 3, "--again")
    estate.chain("fx", job=f"{WEEKDAYS}, enabled: false", step="fails")
    failed = estate.run("fx", 5, code=1)["run"]
    at("2020-03-08 12:00")
    text = estate.project.cli("grid", *WEEK).stdout
    assert text.splitlines()[:9] == [
        "2020-03-02 to 2020-03-08",
        "",
        "         Mar 02",
        "         MTWTFSS",
        "fx       ++MF+--",
        "convert  +SMWLR.",
        "",
        "+ done   L done late   S stale   R running   W waiting   F failed   M missing   . upcoming   - not planned",
        "",
    ]
    assert f"convert 2020-03-05 is waiting, run 6, because fx 2020-03-05 FAILED at s, run {failed}" in text
    assert "fx 2020-03-04 has not run, and its job fx_job is DISABLED" in text
    found = commands(estate)
    assert [state for _, state in found] == ["failed", "missing", "missing", "stale", "waiting", "late"]
    assert found["fx", "failed"] == found["convert", "waiting"] == f"chainflow restart {failed}"
    assert found["fx", "missing"] == "chainflow run fx -p day=2020-03-04"
    (row,) = estate.project.json(*found["convert", "late"].split()[1:])
    assert row["business_date"] == "2020-03-06"


def test_a_date_is_upcoming_until_its_planned_time_and_the_backfill_fills_the_gaps(estate, at):
    yesterday = "day: {type: date, default: '{{ planned.date() | add_days(-1) }}'}"
    estate.chain("ingest", job=f"{DAILY}, timezone: Asia/Tokyo, start: 2020-03-04", day=yesterday)
    estate.run("ingest", 5)
    at("2020-03-07 16:59")
    assert states(estate, "ingest") == "unplanned missing missing done missing upcoming upcoming"
    at("2020-03-07 17:00")
    assert states(estate, "ingest") == "unplanned missing missing done missing missing upcoming"
    assert estate.project.json("grid")["to"] == "2020-03-08"
    assert "4 dates: 2020-03-03 to 2020-03-04, 2020-03-06 to 2020-03-07" in estate.project.cli("grid").stdout
    estate.project.cli(*commands(estate)["ingest", "missing"].split()[1:])
    assert states(estate, "ingest") == "unplanned done done done done done upcoming"


def test_a_date_with_several_instances_is_as_bad_as_the_worst(estate, at):
    write_chain(estate.project, "sales", params="region: {}")
    file = estate.project.root / "chains/sales.yaml"
    jobs = ", ".join(f"{name}: {{{DAILY}, params: {{region: {name}}}}}" for name in ("eu", "us"))
    file.write_text(f"{file.read_text()}jobs: {{{jobs}}}")
    estate.chain(
        "hourly", job="schedule: '0 */12 * * *'", params="at: {type: datetime, default: '{{ planned }}'}"
    )
    for day, region in ((2, "eu"), (2, "us"), (3, "eu"), (3, "asia")):
        estate.run("sales", day, "-p", f"region={region}")
    estate.run("hourly", 3, "-p", "at=2020-03-03T01:00+01:00")
    at("2020-03-03 11:00")
    assert states(estate, "sales").startswith("done missing upcoming")
    found = [(each["params"]["region"], each["state"]) for each in cells(estate, "sales")[1]["instances"]]
    assert found == [("asia", "done"), ("eu", "done"), ("us", "missing")]
    assert [each["state"] for each in cells(estate, "hourly")[1]["instances"]] == ["done", "upcoming"]
    assert commands(estate, "sales", *WEEK) == {
        ("sales", "missing"): "chainflow run sales -p day=2020-03-03 -p region=us"
    }


def test_a_second_arrival_is_a_redo_of_the_first(estate):
    for step in ("fails", "ok"):
        estate.chain("c", "dates: FREQ=DAILY", "trigger: {event: new}, params: {day: 2020-03-02}", step=step)
        estate.stop_schedulers()
        estate.project.cli("event", "new")
        estate.tick()
    assert estate.runs("c") == [(2, "FAILED"), (2, "SUCCEEDED")]
    assert cells(estate, "c")[0]["instances"] == [{"params": {}, "state": "done", "run": 2, "late": False}]


def test_where_the_dates_are_unknown_only_what_a_run_waits_for_is_missing(estate):
    write_chain(estate.project, "manual")
    write_chain(estate.project, "after", "needs: [manual]")
    estate.run("manual", 2)
    estate.queue("after", 3)
    assert states(estate, "manual").startswith("done missing unknown")
    assert cells(estate, "manual")[0]["planned"] is None
    assert "No schedule tells the dates of manual, after." in estate.project.cli("grid", *WEEK).stdout
    estate.project.cli("abandon", "after")
    assert [states(estate, name, *on("2020-03-03")) for name in ("manual", "after")] == [
        "unknown",
        "abandoned",
    ]


def test_a_triggered_date_waits_while_its_needs_are_unmet(estate, at):
    estate.chain("ingest", job=DAILY, step="held")
    estate.chain("report", "needs: [ingest]\ndeadline: {within: 1h}", "trigger: needs")
    estate.tick()
    planned = datetime.fromisoformat(estate.project.json("view", "jobs")[0]["next_run_date"])
    day = str(planned.date())
    assert states(estate, "report", *on(day)) == "upcoming"
    estate.tick_at(planned + timedelta(seconds=1))
    at(estate.now)
    assert (
        states(estate, "report", "--from", planned.date() - timedelta(days=1), "--to", day)
        == "missing waiting"
    )
    assert commands(estate, *on(day)) == {("report", "waiting"): None}
    estate.tick(timedelta(hours=1))
    at(estate.now)
    assert commands(estate, *on(day)) == {("report", "waiting"): None, ("report", "late"): None}
    estate.finish(day)
    assert states(estate, "report", *on(day)) == "late"


def test_a_firing_that_waits_behind_another_is_not_missing_and_a_dead_run_has_failed(estate, at):
    estate.chain("c", job=DAILY, step="held")
    estate.tick()
    planned = datetime.fromisoformat(estate.project.json("view", "jobs")[0]["next_run_date"])
    for days in (0, 1):
        estate.tick_at(planned + timedelta(days=days, seconds=1))
    at(estate.now)
    span = "--from", planned.date(), "--to", estate.now.date()
    assert states(estate, "c", *span) == "running waiting"
    estate.project.sql("UPDATE runs SET driver_id = 'gone'")
    assert states(estate, "c", *span) == "failed waiting"
    assert commands(estate, *span) == {("c", "failed"): "chainflow resume 1", ("c", "waiting"): None}


def test_plans_are_kept_until_a_file_is_edited(estate, monkeypatch):
    estate.chain("c", "dates: FREQ=DAILY;EXCLUDE=closed")
    for day, expected in ((2, "unplanned missing"), (3, "missing unplanned")):
        estate.project.write("chainflow.yaml", f"calendars: {{closed: [2020-03-0{day}]}}")
        assert states(estate, "c").startswith(expected)
        with monkeypatch.context() as patch:
            patch.delattr(Workspace, "chain_named")
            patch.setattr("chainflow.api.grid.attention.MOST_EXPLAINED", 0)
            assert states(estate, "c").startswith(expected)
    estate.project.write(".chainflow/planned/2020-03.json", "[")
    assert states(estate, "c").startswith(expected)


def test_a_broken_file_hides_nothing(estate):
    estate.chain("ran")
    estate.run("ran", 2)
    for name in ("ran", "new"):
        estate.chain(name, "surprise: 1")
    assert states(estate, "ran").startswith("done missing")
    assert "dates of new are unknown: chains/new.yaml:1:1: unknown key" in estate.project.cli("grid").stdout


def test_a_narrow_terminal_gets_the_weeks_in_bands(estate, monkeypatch):
    estate.chain("a_name_that_is_too_long", "dates: FREQ=WEEKLY;BYDAY=MON")
    monkeypatch.setenv("COLUMNS", "30")
    lines = estate.project.cli("grid", "--from", "2020-02-29", "--to", "2020-03-10").stdout.splitlines()
    assert lines[2:11] == [
        "            Feb 29  Mar 02",
        "                 SS MTWTFSS",
        "a_name_that_is_too_long",
        "                 -- M------",
        "",
        "            Mar 09",
        "            MT",
        "a_name_that_is_too_long",
        "            M-",
    ]
    assert all(len(line) <= 30 for line in lines if "chainflow" not in line)


def test_among_many_chains_only_those_with_something_amiss_are_shown(estate, monkeypatch):
    monkeypatch.setattr("chainflow.cli.render.grid.MOST_CHAINS", 2)
    for name in ("sales_eu", "sales_us", "stock"):
        estate.chain(name, f"tags: [{name[:5]}]")
        estate.run(name, 3 if name == "sales_us" else 2)

    def shown(*arguments):
        text = estate.project.cli("grid", *on("2020-03-02"), *arguments).stdout
        return [
            line.split()[0] for line in text.splitlines() if line.startswith("s")
        ], "2 more of the chains" in text

    assert shown() == (["sales_us"], True)
    assert shown("--all") == (["sales_eu", "sales_us", "stock"], False)
    assert shown("SALES_*") == shown("--tag", "sales", "--all") == (["sales_eu", "sales_us"], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ingets", "there is no chain 'ingets'. Did you mean 'ingest'?"),
        ("c", "c has no business date, so it has no place in the grid. Give it one, like params:"),
        ("--from 2010-01 --to 2020-01", "is 3,683 days. The limit of one grid is 1,830."),
        (
            "--from 2020-01 --to 2020-12",
            "1 chain by 366 dates are too many for one grid. The limit is 100 cells",
        ),
    ],
)
def test_bad_input(estate, arguments, message, monkeypatch):
    monkeypatch.setattr("chainflow.api.grid.read.MAX_CELLS", 100)
    estate.chain("ingest")
    estate.project.one_step({"run": "true"})
    assert message in estate.project.cli("grid", *arguments.split(), code=2).stderr


def test_python_has_the_same(estate):
    estate.chain("ingest")
    estate.run("ingest", 2)
    assert chainflow.grid("ingest", from_date=date(2020, 3, 2), to_date="2020-03-03") == (
        chainflow.GridDate(chain="ingest", date=date(2020, 3, 2), state="done", runs=(1,)),
        chainflow.GridDate(chain="ingest", date=date(2020, 3, 3), state="missing", runs=()),
    )
    (found,) = chainflow.instances(chainflow.load("ingest"), from_date="2020-03")
    assert (found.business_date, found.state, found.late, found.run_id) == (
        date(2020, 3, 2),
        "SUCCEEDED",
        False,
        1,
    )
    assert chainflow.instances("ingest", to_date="2020-02") == ()
    with pytest.raises(chainflow.BadInput, match="Did you mean 'ingest'"):
        chainflow.instances("ingets")


@on_both_stores
def test_awkward_names_and_values_stay_text(estate):
    name, value = "o'b%s\\[é]", "a b'\udcff\x1b[2J"
    estate.chain(name, step="fails", params="region: {}")
    estate.run(name, 2, "-p", f"region={value}", code=1)
    assert cells(estate, name)[0]["instances"][0]["params"] == {"region": value}
    assert estate.project.json("view", "instances")[0]["params"]["region"] == value
    for command in (("grid", *WEEK), ("view", "instances")):
        assert "\x1b" not in estate.project.cli(*command).stdout


def test_the_commands_mend_what_is_missing_further_up_and_what_is_stale(estate):
    estate.chain("ingest", job=DAILY)
    estate.chain("report", "needs: [ingest]", "trigger: needs")
    span = "--from", "2020-03-02", "--to", "2020-03-03"
    estate.project.cli(*commands(estate, *span)["report", "missing"].split()[1:])
    estate.run("ingest", 3, "--again")
    assert states(estate, "report", *span) == "done stale"
    estate.project.cli(*commands(estate, *span)["report", "stale"].split()[1:])
    assert commands(estate, *span) == {}
