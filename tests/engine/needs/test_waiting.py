from datetime import UTC, datetime, timedelta

import pytest

import chainflow
from tests.needs.workspaces import DAILY, on_both_stores


@pytest.fixture(autouse=True)
def chains(estate):
    estate.chain("ingest")
    estate.chain("transform", "needs: [ingest]")


def tomorrow_at(hour, days=1):
    return datetime.now(UTC).replace(hour=hour, minute=0, second=1, microsecond=0) + timedelta(days=days)


@on_both_stores
def test_a_run_waits_for_its_own_date_and_other_dates_pass_it(estate):
    first, second = estate.queue("transform", 1), estate.queue("transform", 2)
    met_by = estate.run("ingest", 2)["run"]
    estate.tick()
    assert estate.runs("transform") == [(1, "needs"), (2, "SUCCEEDED")]
    report = estate.show(second)
    assert (report["business_date"], report["stale"]) == ("2020-03-02", False)
    assert report["needs"] == [{"chain": "ingest", "date": "2020-03-02", "met": True, "run": met_by}]
    report = estate.show(first)
    assert (report["state"], report["started"]) == ("QUEUED", None)
    assert report["needs"] == [{"chain": "ingest", "date": "2020-03-01", "met": False, "run": None}]


def test_it_starts_in_the_transaction_that_meets_its_last_need(estate):
    estate.chain("ingest", step="held")
    estate.chain("report", "needs: [ingest, transform]")
    ids = [estate.queue(name, 1) for name in ("report", "transform", "ingest")]
    estate.tick()
    assert list(estate.schedulers[0]._runs.driver.runs) == ids[-1:]
    estate.project.cli("event", "go", "--key", "2020-03-01")
    estate.tick(times=1)
    assert [estate.show(run)["state"] for run in ids] == ["SUCCEEDED"] * 3


def test_nothing_is_consumed_and_a_purge_changes_nothing(estate):
    estate.chain("other", "needs: [ingest]")
    estate.run("ingest", 1)
    estate.run("transform", 1)
    estate.project.cli("db", "purge", "--older-than", "1ms")
    assert estate.runs("ingest") == []
    estate.run("transform", 1, "--again")
    assert estate.run("other", 1)["needs"][0]["run"] == 1


def test_a_nested_run_meets_no_need(estate):
    estate.project.chain(
        estate.project.read("chains/ingest.yaml").replace("run: 'true', skip: true", "chain: ingest"), "outer"
    )
    estate.run("outer", 1)
    estate.run("transform", 1, code=4)


@on_both_stores
def test_an_older_success_does_not_mask_a_redo_that_has_failed(estate):
    estate.run("ingest", 1)
    run = estate.queue("transform", 1)
    estate.chain("ingest", step="fails")
    redo = estate.run("ingest", 1, "--again", code=1)["run"]
    estate.tick()
    assert (
        estate.show(run)["reason"]
        == f"it waits for its needs: the redo of ingest 2020-03-01 FAILED at s, run {redo}"
    )
    estate.chain("ingest")
    mended = estate.project.json("restart", redo)["run"]
    estate.tick()
    assert (estate.show(run)["state"], estate.show(run)["needs"][0]["run"]) == ("SUCCEEDED", mended)


def test_a_file_that_arrives_again_is_a_redo_of_its_date(estate):
    job = "trigger: {event: file}, params: {day: 2020-03-01}"
    estate.chain("ingest", "dates: FREQ=DAILY", job)
    estate.project.cli("event", "file")
    estate.tick()
    used = estate.run("transform", 1)["run"]
    estate.chain("ingest", "dates: FREQ=DAILY", job, step="held")
    estate.project.cli("event", "file")
    estate.tick()
    estate.chain("report", "needs: [ingest]")
    assert "ingest 2020-03-01 is RUNNING" in estate.run("report", 1, code=4)
    estate.finish(1)
    assert estate.show(used)["stale"]
    estate.run("report", 1)


def test_every_planned_value_of_a_further_parameter_is_needed(estate):
    jobs = (
        f"jobs: {{eu: {{{DAILY}, params: {{region: eu}}}}, us: {{{DAILY}, params: {{region: us}}}}}}\n#dates"
    )
    estate.chain("ingest", jobs, params="region: {}")
    estate.run("eu", 1)
    assert "chainflow run ingest -p day=2020-03-01 -p region=us" in estate.run("transform", 1, code=4)
    estate.run("us", 1)
    assert [need["params"] for need in estate.run("transform", 1)["needs"]] == [
        {"region": "eu"},
        {"region": "us"},
    ]


def test_a_close_waits_for_its_whole_month(estate):
    estate.chain("ingest", job="schedule: '0 2 * * MON', enabled: false")
    estate.chain("close", "needs: {chain: ingest, date: month}")
    estate.queue("close", 31)
    for day in (2, 9, 10, 23, 30):
        estate.run("ingest", day)
    estate.tick()
    assert estate.runs("close") == [(31, "needs")]
    estate.run("ingest", 16)
    estate.tick()
    assert estate.runs("close") == [(31, "SUCCEEDED")]


def test_a_waiting_firing_is_not_replaced_and_does_not_count_for_overlap(estate):
    estate.chain("transform", "needs: [ingest]", f"{DAILY}, overlap: skip, max_run_duration: 1h")
    estate.tick()
    days = [tomorrow_at(2, n) for n in (1, 2, 3)]
    for moment in days:
        estate.tick_at(moment)
    estate.stop_schedulers()
    estate.run("ingest", str(days[1].date()))
    estate.tick()
    assert [state for _, state in estate.runs("transform")] == ["needs", "SUCCEEDED", "needs"]
    assert estate.log("SKIPPED") == estate.log("OVERRAN") == []
    (job,) = estate.project.json("view", "jobs")
    assert (job["state"], job["problem"]) == ("SCHEDULED", f"run 3 waits for ingest {days[2].date()}")


@pytest.mark.parametrize(("overlap", "at_once"), [("wait", 1), ("allow", 3)])
def test_runs_that_are_released_together_keep_to_their_jobs_overlap(estate, overlap, at_once):
    estate.chain(
        "transform", "needs: {chain: ingest, date: 2020-03-01}", f"{DAILY}, overlap: {overlap}", "held"
    )
    estate.tick()
    days = [tomorrow_at(2, n) for n in (1, 2, 3)]
    for moment in days:
        estate.tick_at(moment)
    estate.run("ingest", 1)
    estate.tick()
    assert [state for _, state in estate.runs("transform")] == ["RUNNING"] * at_once + ["turn"] * (
        3 - at_once
    )
    for moment in days:
        estate.finish(str(moment.date()))
    assert estate.started("transform") == [moment.day for moment in days]


@on_both_stores
def test_a_serial_chain_takes_its_dates_in_order_whichever_was_started_first(estate):
    estate.chain("transform", "needs: [ingest]\nserial: true")
    for day in (3, 2):
        estate.run("ingest", day)
    third = estate.queue("transform", 3)
    estate.queue("transform", 1)
    estate.queue("transform", 2)
    estate.tick()
    assert estate.show(third)["reason"].startswith(
        "it waits for its turn: the chain is serial, and transform 2020-03-01 is waiting, run 4, because ingest"
    )
    estate.run("ingest", 1)
    estate.tick()
    assert estate.started("transform") == [1, 2, 3]


def test_abandoning_a_date_lets_a_serial_chain_go_on(estate):
    estate.chain("transform", "needs: [ingest]\nserial: true")
    estate.run("ingest", 2)
    first, _ = estate.queue("transform", 1), estate.queue("transform", 2)
    estate.project.cli("abandon", first)
    estate.tick()
    assert estate.runs("transform") == [(1, "STOPPED"), (2, "SUCCEEDED")]


def test_the_redo_of_an_old_date_does_not_cut_in_on_a_serial_chain(estate):
    estate.chain("transform", "needs: [ingest]\nserial: true", step="held")
    for day in (1, 2):
        estate.run("ingest", day)
    estate.queue("transform", 2)
    estate.tick()
    estate.queue("transform", 1)
    estate.tick()
    assert estate.runs("transform") == [(2, "RUNNING"), (1, "turn")]
    estate.finish(2)
    assert estate.runs("transform") == [(2, "SUCCEEDED"), (1, "RUNNING")]


def test_today_does_not_hold_up_the_repair_of_the_yesterday_that_it_needs(estate):
    head = "needs: {chain: ledger, date: previous}\nserial: true\nmax_parallel: 1"
    estate.chain("ledger", head, step="fails")
    failed = estate.run("ledger", 1, code=1)["run"]
    estate.chain("ledger", head)
    estate.queue("ledger", 2)
    estate.tick()
    estate.project.cli("restart", failed)
    estate.tick()
    assert estate.runs("ledger") == [(1, "FAILED"), (2, "SUCCEEDED"), (1, "SUCCEEDED")]


def test_only_the_earliest_instance_has_no_previous(estate):
    estate.chain("ledger", "needs: [ingest, {chain: ledger, date: previous}]")
    third = estate.queue("ledger", 3)
    assert len(estate.show(third)["needs"]) == 1
    estate.queue("ledger", 1)
    for day in (1, 2, 3):
        estate.run("ingest", day)
    estate.tick()
    assert estate.runs("ledger") == [(3, "needs"), (1, "SUCCEEDED")]
    estate.run("ledger", 2)
    estate.tick()
    assert estate.started("ledger") == [1, 2, 3]


@on_both_stores
def test_past_its_timeout_a_run_fails_naming_what_is_missing(estate):
    estate.chain("fx")
    head = "needs: [{chain: ingest, timeout: 2h}, {chain: fx, timeout: 1h}]\nnotify: {failed: ops}\nrestartable: false"
    estate.chain("transform", head)
    run = estate.queue("transform", 1)
    estate.run("fx", 1)
    estate.tick(timedelta(minutes=119))
    assert estate.runs("transform") == [(1, "needs")]
    estate.tick(timedelta(minutes=2))
    report = estate.show(run)
    assert (report["state"], report["error_code"]) == ("FAILED", 124)
    assert report["reason"] == "timed out after waiting 2h for ingest 2020-03-01"
    assert report["reason"] in estate.messages()[0].body
    estate.run("ingest", 1)
    estate.project.cli("restart", run)


def test_a_success_after_the_timeout_is_too_late_even_with_no_scheduler(estate):
    estate.chain("transform", "needs: {chain: ingest, timeout: 1ms}")
    run = estate.queue("transform", 1)
    estate.run("ingest", 1)
    assert "it is FAILED" in estate.project.cli("resume", run, code=4).stderr
    assert estate.show(run)["error_code"] == 124


def test_the_python_interface_refuses_and_waives(estate):
    with pytest.raises(chainflow.Refused, match="ingest 2020-03-01 has not run"):
        chainflow.run("transform", params={"day": "2020-03-01"})
    assert chainflow.run("transform", params={"day": "2020-03-01"}, waive="ingest", reason="lost").ok
    assert chainflow.restart(estate.queue("transform", 2), waive=["ingest:2020-03-02"], reason="lost").ok
