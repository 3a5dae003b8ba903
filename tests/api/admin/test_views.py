"""The views of instances and of events, and what is late."""

import json
from datetime import date, datetime, timedelta
from importlib import import_module

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import update

from chainflow.protocols.environment import utc_now
from chainflow.store import views
from chainflow.store.schema.alerts import watches
from tests.needs.workspaces import DAILY, on_both_stores

COLUMNS = (
    "chain_name business_date params state stale run_id start_date end_date deadline late"
    " read_count write_count skip_count"
)
COUNT = "printf 'counters.read=%s\\ncounters.write=%s\\ncounters.skip=1\\n' $0 $1 >> $CHAINFLOW_OUTPUT"


def counting(read, write, then="true", **keys):
    script = COUNT.replace("$0", str(read)).replace("$1", str(write))
    return json.dumps({"shell": f"{script}; {then}", **keys})


def instances(estate, *columns, options=()):
    return [
        tuple(row[name] for name in columns) for row in estate.project.json("view", "instances", *options)
    ]


def in_sql(estate, query):
    with estate.store.read() as tx:
        return [tuple(row) for row in tx.exec_driver_sql(query)]


def late_runs(estate, *options):
    return [
        row["run_id"]
        for row in estate.project.json("view", "job-run-details", "--where", "late=true", *options)
    ]


@on_both_stores
def test_an_instance_has_one_row_through_a_restart_a_redo_and_a_purge(estate):
    project, counts = estate.project, ("read_count", "write_count", "skip_count")
    estate.chain("ingest")
    project.one_step(json.loads(counting(1000, 900))).rename(project.root / "chains/inner.yaml")
    project.chain(f"""
        params: {{day: {{type: date}}, region: {{default: eu}}, note: {{default: x, identifying: false}}}}
        needs: [ingest]
        steps:
          parts: {counting(10, 9, partition={"values": ["a", "b"]})}
          nested: {{chain: inner}}
          last: {counting(100, 90, "test -e mended")}
        rules: [TRUE -> START parts, parts SUCCEEDED -> START nested, nested SUCCEEDED -> START last,
                last SUCCEEDED -> END, OTHERWISE -> END 1]
    """)
    estate.run("ingest", 2)
    estate.run("c", 2, code=1)
    assert instances(estate, "chain_name", "state", "run_id", *counts) == [
        ("ingest", "SUCCEEDED", 1, 0, 0, 0),
        ("c", "FAILED", 2, 1120, 1008, 4),
    ]
    project.write("mended", "")
    restart = project.json("restart", 2)
    estate.run("ingest", 2, "--again")
    (row,) = project.json("view", "instances", "--where", "chain_name=c")
    assert list(row) == COLUMNS.split()
    assert list(row.values()) == [
        *("c", "2020-03-02", {"day": "2020-03-02", "region": "eu"}, "SUCCEEDED", "TRUE", restart["run"]),
        *(restart["started"], restart["ended"], None, "FALSE", 1120, 1008, 4),
    ]
    before = project.json("view", "instances")
    assert project.json("db", "purge", "--older-than", "0s")["runs"] == 5
    assert project.json("view", "instances") == before
    query = "SELECT stale, read_count FROM user_scheduler_instances WHERE business_date = '2020-03-02'"
    assert in_sql(estate, query) == [("FALSE", 0), ("TRUE", 1120)]
    redo = estate.queue("c", 2, "--again")
    assert instances(estate, "state", "run_id", "end_date", "read_count")[1] == ("QUEUED", redo, None, None)
    project.cli("abandon", redo)
    assert instances(estate, "state", "stale", "read_count")[1] == ("ABANDONED", "FALSE", 0)


def test_an_upgrade_counts_as_the_runs_themselves_did(estate):
    project = estate.project
    project.one_step(json.loads(counting(2**70, 7))).rename(project.root / "chains/inner.yaml")
    project.one_step({"chain": "inner"}).rename(project.root / "chains/middle.yaml")
    project.one_step({"chain": "middle"})
    project.cli("run", "c")
    before = project.json("view", "instances")
    assert instances(estate, "business_date", "read_count", "write_count") == [(None, None, 7)]
    with estate.store.write() as tx:
        views.drop_all(tx)
        tx.exec_driver_sql("DROP TABLE instance_summaries")
        migration = import_module("chainflow.store.migrations.versions.0009_instance_summaries")
        with Operations.context(MigrationContext.configure(tx)):
            migration.upgrade()
    assert project.json("view", "instances") == before


def test_rows_are_picked_by_their_dates(estate):
    estate.chain("ingest")
    for day in ("2020-04-01", "2020-02-29", "2020-03-31", "2020-03-01"):
        estate.run("ingest", day)
    march = instances(estate, "business_date", options=("--from", "2020-03", "--to", "2020-03"))
    assert march == [("2020-03-01",), ("2020-03-31",)]
    assert instances(estate, "run_id", options=("--from", "31.03.2020", "--limit", "1")) == [(3,)]
    assert "day=2020-02-29" in estate.project.cli("view", "instances", "--to", "2020-02-29").stdout
    yesterday = date.today() - timedelta(days=1)
    recent = estate.project.json("view", "job-run-details", "--from", yesterday)
    assert {row["run_id"] for row in recent} == {1, 2, 3, 4}
    assert estate.project.json("view", "job-run-details", "--to", yesterday - timedelta(days=1)) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "jobs --from 2020-03",
            "jobs has no dates. --from and --to go with: job-run-details, job-log, instances",
        ),
        ("instances --from 2020-13", "from: '2020-13' is no date or month."),
        ("instances --to 03/04/2020", "to: '03/04/2020' could be 2020-03-04 or 2020-04-03."),
        ("job-log --from 0001-01-01", "is not in the years 1900 to 2999."),
        ("instances --from 2020-04 --to 2020-03", "from 2020-04-01 to 2020-03-31 ends before it begins."),
    ],
)
def test_wrong_dates_are_refused(estate, arguments, message):
    assert message in estate.project.cli("view", *arguments.split(), code=2).stderr


@on_both_stores
def test_a_run_that_succeeds_after_its_deadline_is_late_for_good(estate):
    project = estate.project
    estate.chain("c", "deadline: {within: 1h}", step="held")
    on_time, late = estate.queue("c", 1), estate.queue("c", 2)
    estate.finish(1)
    estate.tick(timedelta(hours=2))
    estate.finish(2)
    assert [estate.show(run)["late"] for run in (on_time, late)] == [False, True]
    assert "it is late" in project.cli("show", late).stdout
    assert late_runs(estate) == [late]
    assert [(each["run"], each["standing"]) for each in project.json("status")["deadlines"]] == [
        (late, "met late")
    ]
    deadlines = [estate.show(run)["deadlines"][0]["due"] for run in (on_time, late)]
    estate.queue("c", 2, "--again")
    estate.finish(2)
    assert late in late_runs(estate)
    with estate.store.write() as tx:
        tx.exec_driver_sql("UPDATE runs SET ended_at = '2020-01-01 00:00:00.000000'")
    assert project.json("db", "purge", "--older-than", "1d")["runs"] == 3
    assert instances(estate, "deadline", "late") == list(zip(deadlines, ["FALSE", "TRUE"], strict=True))


@on_both_stores
def test_a_failed_run_is_late_once_its_deadline_has_passed_even_with_no_process_to_notice(estate):
    estate.chain("c", "deadline: {within: 1h}", step="fails")
    estate.run("c", 1, code=1)
    estate.project.cli("restart", 1, code=1)
    assert late_runs(estate) == []
    with estate.store.write() as tx:
        tx.execute(update(watches).values(due_at=utc_now() - timedelta(milliseconds=2)))
    assert in_sql(estate, "SELECT state, late FROM user_scheduler_instances") == [("FAILED", "TRUE")]
    assert late_runs(estate) == [2]
    estate.chain("c", "deadline: {within: 1h}")
    estate.project.cli("restart", 2)
    assert late_runs(estate) == [2, 3]


def test_a_firing_that_never_ran_makes_the_run_late_that_is_started_by_hand(estate):
    estate.chain("c", "deadline: {within: 1h}", f"{DAILY}, catch_up: none")
    estate.tick()
    planned = estate.project.json("view", "jobs")[0]["next_run_date"]
    estate.tick_at(datetime.fromisoformat(planned) + timedelta(hours=2))
    assert estate.runs("c") == []
    estate.queue("c", planned[:10])
    estate.tick()
    assert instances(estate, "deadline", "late") == [(planned.replace("T02", "T03"), "TRUE")]


@on_both_stores
def test_an_event_is_listed_until_it_is_taken(estate):
    estate.chain("c", step="held")
    for day in ("2020-03-01", "2020-03-02"):
        estate.project.cli("event", "GO", "--key", day, "--data", "rows=3")
    estate.run("c", 1)
    (row,) = estate.project.json("view", "events")
    assert [row[name] for name in row if name != "sent_date"] == [
        2,
        "go",
        "2020-03-02",
        {"rows": "3"},
        "oncall",
    ]
    assert in_sql(estate, "SELECT event_key FROM user_scheduler_events") == [("2020-03-02",)]
