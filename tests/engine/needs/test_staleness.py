import pytest

from tests.needs.workspaces import on_both_stores

TELL = "\nnotify: {stale: ops}"


@pytest.fixture(autouse=True)
def diamond(estate):
    estate.chain("ingest")
    estate.chain("left", "needs: [ingest]")
    estate.chain("right", "needs: [ingest]")
    estate.chain("report", "needs: [left, right]" + TELL)


def run_all(estate, *days):
    for day in days:
        for name in ("ingest", "left", "right", "report"):
            estate.run(name, day)


def stale(estate):
    return {each["chain"]: each["instances"] for each in estate.project.json("status")["stale"]}


@on_both_stores
def test_a_redo_makes_all_below_it_stale_for_that_date_only(estate):
    run_all(estate, 1, 2)
    assert stale(estate) == {}
    estate.run("ingest", 1, "--again")
    assert stale(estate) == {"left": 1, "right": 1, "report": 1}
    assert (estate.show(4)["state"], estate.show(4)["stale"], estate.show(8)["stale"]) == (
        "SUCCEEDED",
        True,
        False,
    )
    assert estate.show(2)["stale_reason"] == "it used ingest 2020-03-01, which has since been redone as run 9"
    why = "it used left 2020-03-01, which is stale since ingest 2020-03-01 was redone as run 9"
    assert why in estate.project.cli("show", 4).output
    assert why in estate.project.cli("status").output


def test_it_ends_only_when_each_has_been_redone_in_order_and_is_told_once(estate):
    run_all(estate, 1)
    estate.run("ingest", 1, "--again")
    estate.run("left", 1, "--again")
    assert estate.run("report", 1, "--again")["stale"]
    estate.run("right", 1, "--again")
    assert stale(estate) == {"report": 1}
    estate.run("report", 1, "--again")
    assert stale(estate) == {}
    assert [(each.event, each.title) for each in estate.messages()] == [
        ("stale", "report is stale for 2020-03-01")
    ]


def test_each_correction_is_told_to_todays_subscribers(estate):
    estate.chain("report", "needs: [left, right]")
    run_all(estate, 1)
    estate.chain("report", "needs: [left, right]" + TELL)
    estate.tick()
    for _ in range(2):
        estate.run("ingest", 1, "--again")
    assert len(estate.messages()) == 2


def test_a_redo_that_has_not_succeeded_makes_nothing_stale(estate):
    run_all(estate, 1)
    estate.chain("ingest", step="fails")
    estate.run("ingest", 1, "--again", code=1)
    assert stale(estate) == {}


def test_one_corrected_day_makes_its_month_and_the_days_that_follow_it_stale(estate):
    estate.chain("ingest", "dates: FREQ=MONTHLY;BYMONTHDAY=1,2,3")
    estate.chain(
        "ledger", "needs: [ingest, {chain: ledger, date: previous}]" + TELL, "trigger: needs, enabled: false"
    )
    estate.chain("close", "needs: {chain: ledger, date: month}")
    for day in (1, 2, 3):
        estate.run("ingest", day)
        estate.run("ledger", day)
    estate.run("close", 31)
    estate.run("ingest", 2, "--again")
    assert stale(estate) == {"ledger": 2, "close": 1}
    assert [each.title for each in estate.messages()] == ["ledger is stale for 2020-03-02, 2020-03-03"]


def test_a_run_whose_input_is_redone_while_it_works_is_stale_when_it_ends(estate):
    estate.chain("left", "needs: [ingest]" + TELL, step="held")
    estate.run("ingest", 1)
    run = estate.queue("left", 1)
    estate.tick()
    estate.run("ingest", 1, "--again")
    estate.finish(1)
    assert (estate.show(run)["stale"], len(estate.messages())) == (True, 1)


def test_what_a_waiver_did_without_does_not_make_it_stale(estate):
    estate.run("left", 1, "--waive", "ingest", "--reason", "lost")
    estate.run("ingest", 1)
    assert stale(estate) == {}


@on_both_stores
def test_a_purge_forgets_nothing_that_a_correction_needs(estate):
    run_all(estate, 1)
    estate.run("report", 1, "--again")
    estate.project.cli("db", "purge", "--older-than", "1ms")
    estate.run("ingest", 1, "--again")
    assert stale(estate) == {"left": 1, "right": 1, "report": 1}
    with estate.store.read() as tx:
        assert tx.exec_driver_sql("SELECT DISTINCT run_id FROM run_needs ORDER BY 1").scalars().all() == [
            2,
            3,
            5,
        ]
