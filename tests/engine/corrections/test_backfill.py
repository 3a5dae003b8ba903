from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from tests.engine.corrections.conftest import by_instance, command_after, pays_once, span, stale
from tests.needs.workspaces import DAILY, WEEKDAYS


def backfill(estate, job, first, last, *options, code=0):
    return estate.project.json("backfill", job, *span(first, last), *options, code=code)


def test_upstream_runs_what_is_missing_as_its_job_would_and_restarts_what_failed(estate):
    estate.chain("fx", job=WEEKDAYS, step="fails")
    estate.chain("ingest", job=DAILY + ", params: {source: sftp}", params="source: {identifying: false}")
    estate.chain("report", "needs: [ingest, {chain: fx, date: latest}]", DAILY)
    estate.run("fx", 6, code=1)
    estate.run("ingest", 7, "-p", "source=hand")
    estate.chain("fx", job=WEEKDAYS)
    assert "add --upstream" in estate.project.cli("backfill", "report", *span(7, 8), code=4).stdout
    done = backfill(estate, "report", 7, 8, "--upstream")
    assert by_instance(done, "plan") == {
        "fx 6": "restart",
        "report 7": "run",
        "ingest 8": "run",
        "report 8": "run",
    }
    assert [each["outcome"] for each in done["firings"]] == ["SUCCEEDED"] * 2
    ingest = estate.show("ingest")
    assert (ingest["job"], ingest["planned"][:16], ingest["params"]["source"]) == (
        "ingest_job",
        "2020-03-08T02:00",
        "sftp",
    )


def test_upstream_fills_the_gap_behind_a_chain_that_needs_its_previous_date(estate):
    estate.chain("ledger", "needs: {chain: ledger, date: previous}", DAILY)
    estate.chain("weekly", "needs: [ledger]", "schedule: '0 9 2,5 * *'")
    backfill(estate, "weekly", 1, 6, "--upstream")
    assert estate.started("ledger") == [2, 3, 4, 5]


def test_upstream_runs_neither_a_holiday_nor_the_future(estate):
    estate.chain("fx", job=WEEKDAYS)
    estate.chain("report", "needs: [fx]", DAILY)
    done = backfill(estate, "report", 6, 7, "--upstream", code=4)
    assert [each["outcome"] for each in done["firings"]] == ["SUCCEEDED", "refused"]
    estate.project.cli(*command_after("no job plans it", by_instance(done, "reason")["fx 7"]))
    estate.chain("early", "needs: {chain: report, date: '{{ day | add_days(3) }}'}", DAILY)
    day = str(utc_now().date() - timedelta(days=1))
    said = estate.project.cli("backfill", "early", "--from", day, "--to", day, "--upstream", "--plan").stdout
    assert "it is not planned until" in said


def test_needs_that_lead_back_for_ever_meet_the_limit(estate, monkeypatch):
    monkeypatch.setattr("chainflow.engine.corrections.survey.MAX_INSTANCES", 50)
    estate.chain("a", "needs: [b]", DAILY)
    estate.chain("b", "needs: {chain: a, date: previous}", DAILY)
    assert "the limit" in estate.project.cli("backfill", "a", *span(1, 1), "--upstream", code=2).stderr


def test_stale_redoes_only_what_is_stale_and_says_what_will_stay_so(diamond):
    backfill(diamond, "report", 2, 2, "--upstream")
    diamond.run("ingest", 1, "--again")
    plan = backfill(diamond, "report", 1, 3, "--stale", "--plan")
    assert [each["plan"] for each in plan["firings"]] == ["redo", "skip", "skip"]
    assert "it will be stale again, since left 2020-03-01 is" in plan["firings"][0]["reason"]
    backfill(diamond, "left", 1, 3, "--stale")
    assert (diamond.started("left"), stale(diamond)) == ([1, 2, 1], {"right": 1, "report": 1})
    backfill(diamond, "report", 1, 3, "--stale", "--upstream")
    assert (diamond.started("left"), diamond.started("report"), stale(diamond)) == ([1, 2, 1], [1, 2, 1], {})


def test_stale_leaves_a_once_step_alone(diamond):
    pays_once(diamond, "pay", "needs: [ingest]")
    diamond.run("pay", 1)
    diamond.run("ingest", 1, "--again")
    assert by_instance(backfill(diamond, "pay", 1, 1, "--stale"), "outcome") == {"pay 1": "left stale"}


@pytest.mark.parametrize("head", ["", "serial: true"])
def test_several_corrected_days_close_their_month_once_and_a_failure_is_carried_on(estate, head):
    job = "schedule: '0 2 1-3 * *'"
    estate.chain("ingest", head, job)
    estate.chain("close", "needs: {chain: ingest, date: month}", "schedule: '0 9 31 * *'")
    estate.run("ingest", 3)
    backfill(estate, "close", 31, 31, "--upstream")
    estate.chain("ingest", head, job, "fails")
    said = estate.project.cli("backfill", "ingest", *span(1, 3), "--again", "--downstream", code=1).stdout
    estate.chain("ingest", head, job)
    estate.project.cli(*command_after("To go on with the rest", said))
    assert (estate.runs("close"), stale(estate)) == ([(31, "SUCCEEDED")] * 2, {})


@pytest.mark.parametrize(
    ("parallel", "states"), [(1, ["RUNNING", "turn", "turn"]), (2, ["RUNNING", "RUNNING", "turn"])]
)
def test_schedulers_keep_to_parallel(estate, parallel, states):
    estate.chain("ingest", job=DAILY, step="held")
    backfill(estate, "ingest", 1, 3, "--downstream", "--detach", "--parallel", parallel)
    estate.tick(schedulers=2)
    assert [state for _, state in estate.runs("ingest")] == states
    for day in (1, 2, 3):
        estate.finish(day)
    assert estate.started("ingest") == [1, 2, 3]


def test_yesterdays_repair_is_not_kept_out_by_the_today_that_waits_for_it(estate):
    estate.chain("ledger", "needs: {chain: ledger, date: previous}", DAILY, "fails")
    backfill(estate, "ledger", 1, 2, "--downstream", code=1)
    assert estate.runs("ledger") == [(1, "FAILED"), (2, "needs")]
    estate.chain("ledger", "needs: {chain: ledger, date: previous}", DAILY)
    backfill(estate, "ledger", 1, 2, "--downstream", "--parallel", 1)
    assert estate.started("ledger") == [1, 1, 2]


@pytest.mark.parametrize("source", [WEEKDAYS, None])
def test_a_job_that_fires_on_needs_is_backfilled_by_date_and_does_not_fire_again(estate, source):
    estate.chain("fx", "# no dates", source)
    estate.chain("report", "needs: [fx]", "trigger: needs")
    estate.tick()
    for day in (6, 9):
        estate.run("fx", day)
    done = backfill(estate, "report", 6, 9)
    assert [each["params"]["day"] for each in done["firings"]] == ["2020-03-06", "2020-03-09"]
    estate.tick()
    assert estate.runs("report") == [(6, "SUCCEEDED"), (9, "SUCCEEDED")]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ([*span(1, 1), "--stale", "--again"], "Choose one"),
        ([*span(1, 1), "--detach"], "--detach goes with"),
        (["--from", "2999-01-01", "--to", "2999-01-02"], "no past business date"),
        (["--from", "1900-01-01", "--to", "2020-01-01"], "more than 10,000"),
    ],
)
def test_what_cannot_be_meant_is_refused(estate, options, advice):
    estate.chain("fx", job=DAILY)
    estate.chain("report", "needs: [fx]", "trigger: needs")
    assert advice in estate.project.cli("backfill", "report", *options, code=2).stderr
