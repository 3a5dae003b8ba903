"""Jobs with `trigger: needs`."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.needs.workspaces import DAILY, WEEKDAYS, on_both_stores

TRIGGER = "trigger: needs"
BY_HAND = "#no dates"


@pytest.fixture(autouse=True)
def chains(estate):
    estate.chain("ingest", BY_HAND)
    estate.chain("fx", job=f"{WEEKDAYS}, enabled: false")
    estate.chain("report", "needs: [ingest, {chain: fx, date: latest}]", TRIGGER)


@on_both_stores
def test_it_fires_once_for_each_date_also_with_two_schedulers(estate):
    estate.tick(schedulers=2)
    for day in (6, 7, 8, 9):
        estate.run("ingest", day)
    estate.tick()
    assert estate.runs("report") == []
    estate.run("fx", 6)
    estate.tick()
    estate.project.cli("db", "purge", "--older-than", "1ms")
    estate.run("ingest", 7, "--again")
    estate.tick()
    assert estate.runs("report") == [(day, "SUCCEEDED") for day in (6, 7, 8)]
    assert estate.log("SKIPPED") == []


def test_what_was_met_before_it_was_first_seen_does_not_fire_it(estate):
    for name, day in [("fx", 2), ("ingest", 2), ("ingest", 3)]:
        estate.run(name, day)
    estate.tick()
    estate.stop_schedulers()
    estate.run("fx", 3)
    estate.tick()
    assert estate.runs("report") == [(3, "SUCCEEDED")]
    assert estate.show("report")["planned"] == "2020-03-03T18:00:00+00:00"


def test_a_date_that_failed_is_not_fired_again_and_one_that_was_run_by_hand_is_not_missed(estate):
    estate.chain("report", "needs: [ingest]", TRIGGER, "fails")
    estate.tick()
    estate.run("ingest", 1)
    estate.tick()
    estate.chain("report", "needs: [ingest]", TRIGGER)
    estate.run("ingest", 1, "--again")
    estate.run("report", 2, "--waive", "ingest", "--reason", "early")
    estate.run("ingest", 2)
    estate.tick()
    assert (estate.runs("report"), estate.log("SKIPPED")) == ([(1, "FAILED"), (2, "SUCCEEDED")], [])


def test_dates_that_come_while_it_is_disabled_are_logged_and_not_caught_up(estate):
    estate.chain("report", "needs: [ingest]", TRIGGER)
    estate.tick()
    estate.project.cli("disable", "report_job")
    estate.run("ingest", 1)
    estate.tick()
    assert "It fires on each date whose needs are met" in estate.project.cli("enable", "report_job").output
    estate.tick()
    assert estate.runs("report") == []
    assert estate.log("SKIPPED")[0]["additional_info"] == "the needs of 2020-03-01: the job is DISABLED"


def test_an_edit_that_leaves_a_date_with_no_unmet_need_fires_it(estate):
    estate.tick()
    estate.run("ingest", 2)
    estate.tick()
    estate.chain("report", "needs: [ingest]", TRIGGER)
    estate.tick()
    assert estate.runs("report") == [(2, "SUCCEEDED")]


def test_with_dates_it_fires_for_those_alone(estate):
    estate.chain("ingest", "dates: FREQ=MONTHLY;BYMONTHDAY=1,2")
    estate.chain("report", "needs: {chain: ingest, date: month}\ndates: FREQ=MONTHLY;BYMONTHDAY=-1", TRIGGER)
    estate.tick()
    for day in (2, 1):
        assert estate.runs("report") == []
        estate.run("ingest", day)
        estate.tick()
    assert estate.runs("report") == [(31, "SUCCEEDED")]


def test_a_serial_chain_does_not_pass_over_a_date_that_has_failed_further_up(estate):
    estate.chain("report", "needs: [ingest]\nserial: true", TRIGGER)
    estate.chain("ingest", BY_HAND, step="fails")
    estate.tick(timedelta())
    estate.run("ingest", 1, code=1)
    estate.chain("ingest", BY_HAND)
    estate.run("ingest", 2)
    estate.tick()
    assert estate.runs("report") == [(1, "needs"), (2, "turn")]
    estate.run("ingest", 1)
    estate.tick()
    assert (estate.started("report"), estate.log("SKIPPED")) == ([1, 2], [])


@pytest.mark.parametrize(("step", "alerts"), [("fails", 2), ("ok", 0)])
def test_its_deadline_counts_from_the_planned_time_of_its_needs_even_if_it_never_fires(estate, step, alerts):
    estate.chain("ingest", job=DAILY, step=step)
    estate.chain("report", "needs: [ingest]\ndeadline: {at: '06:00', to: ops}", TRIGGER)
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    estate.tick_at(midnight, schedulers=2)
    job = estate.project.json("view", "jobs", "--where", "job_name=report_job")[0]
    assert datetime.fromisoformat(job["next_run_date"]) == midnight + timedelta(hours=2)
    for hour in (2.1, 5, 7, 8):
        estate.tick_at(midnight + timedelta(hours=hour))
    assert len(estate.messages()) == len(estate.log("DEADLINE")) == alerts
    assert bool(estate.runs("report")) == (step == "ok")
    # The first is the warning that comes hours ahead.
    for alert in estate.messages()[1:]:
        assert alert.title == "report has missed its deadline: no run has started"
        assert f"- ingest {midnight.date()} FAILED at s, run 1" in alert.body


def test_next_gives_the_planned_times_of_its_needs(estate):
    estate.chain("report", "needs: [fx]", TRIGGER)
    shown = estate.project.cli("next", "report_job", "--after", "2020-03-06 19:00", "-n", 1).output
    assert "when its needs are met: fx" in shown
    assert "2020-03-09" in shown
