import pytest

from tests.needs.workspaces import DAILY, WEEKDAYS, on_both_stores

SUNDAY = 8


@pytest.fixture(autouse=True)
def chains(estate):
    estate.chain("fx", job=WEEKDAYS)
    estate.chain("ingest")
    estate.chain("transform", "needs: [fx]")


@on_both_stores
def test_a_waiting_run_follows_an_edit_of_its_needs(estate):
    estate.run("fx", 6)
    run = estate.queue("transform", SUNDAY)
    estate.chain("transform", "needs: [{chain: fx, date: latest}, ingest]")
    estate.tick()
    assert [(need["date"], need["met"]) for need in estate.show(run)["needs"]] == [
        ("2020-03-06", True),
        ("2020-03-08", False),
    ]
    estate.chain("transform")
    estate.tick()
    assert estate.runs("transform") == [(SUNDAY, "SUCCEEDED")]
    assert estate.log("NEEDS_CHANGED")[-1]["additional_info"] == "it now needs nothing"


def test_it_follows_the_other_chains_calendar_and_resume_does_so_without_a_scheduler(estate):
    estate.chain("fx", job=DAILY)
    estate.chain("transform", "needs: {chain: fx, date: latest}")
    estate.run("fx", 6)
    run = estate.queue("transform", SUNDAY)
    estate.chain("fx", job=WEEKDAYS)
    assert estate.project.json("resume", run)["state"] == "SUCCEEDED"


def test_a_queued_run_gains_the_needs_that_are_added(estate):
    estate.queue("ingest", 2)
    estate.chain("ingest", "needs: [fx]")
    estate.tick()
    assert estate.runs("ingest") == [(2, "needs")]


def test_old_steps_never_run_on_new_needs(estate):
    run = estate.queue("transform", 2)
    estate.chain("transform", step="held")
    estate.tick()
    assert estate.runs("transform") == [(2, "needs")]
    estate.project.cli("restart", run, "--detach")
    estate.tick()
    assert estate.runs("transform") == [(2, "STOPPED"), (2, "RUNNING")]


def test_a_need_that_cannot_be_resolved_loses_no_run(estate):
    estate.project.chain("steps: [", "ingest")
    estate.chain("transform", "needs: [ingest]")
    run = estate.queue("transform", 2)
    estate.tick()
    assert "its need of ingest cannot be worked out: chains/ingest.yaml:2" in estate.show(run)["reason"]
    estate.chain("ingest")
    estate.run("ingest", 2)
    estate.tick()
    assert estate.runs("transform") == [(2, "SUCCEEDED")]


def test_the_last_good_definition_of_a_broken_chain_still_has_its_calendar(estate):
    estate.project.write("chainflow.yaml", "timezone: UTC\ncalendars: {off: [2020-03-06]}")
    estate.chain("fx", job="schedule: 'FREQ=DAILY;EXCLUDE=off'")
    estate.chain("transform", "needs: {chain: fx, date: latest}")
    run = estate.queue("transform", 6)
    estate.tick()
    estate.project.chain("steps: [", "fx")
    estate.tick()
    assert [need["date"] for need in estate.show(run)["needs"]] == ["2020-03-05"]


def test_a_date_param_that_is_added_later_dates_the_earlier_successes(estate):
    until = "until: {type: date, default: 2030-01-01}"
    estate.chain("ingest", "#dates", params=until)
    estate.run("ingest", 2)
    estate.chain("ingest", "date_param: day\n#dates", params=until)
    estate.chain("transform", "needs: [ingest]")
    assert estate.run("transform", 2, "--plan")["waits_for"] == []
    assert estate.run("transform", 2)["needs"][0]["run"] == 1


def test_a_serial_chain_that_gains_needs_while_it_is_held_up_can_be_repaired(estate):
    estate.chain("ledger", "serial: true", step="fails")
    failed = estate.run("ledger", 1, code=1)["run"]
    estate.chain("ledger", "serial: true")
    estate.queue("ledger", 2)
    estate.tick()
    estate.chain("ledger", "serial: true\nneeds: [ingest]")
    estate.run("ingest", 1)
    estate.project.cli("restart", failed)
    estate.tick()
    assert estate.runs("ledger") == [(1, "FAILED"), (2, "SUCCEEDED"), (1, "SUCCEEDED")]
