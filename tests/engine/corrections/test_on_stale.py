from datetime import timedelta

from tests.engine.corrections.conftest import pays_once, span, stale
from tests.needs.workspaces import DAILY

RERUN = "\non_stale: rerun"
TWICE = [(1, "SUCCEEDED")] * 2


def rerun(estate, *sides):
    for side in sides:
        estate.chain(side, "needs: [ingest]" + RERUN, DAILY)
    estate.chain("report", "needs: [left, right]" + RERUN, "trigger: needs")


def test_two_schedulers_redo_a_diamond_once(diamond):
    rerun(diamond, "left", "right")
    diamond.tick(schedulers=2)
    diamond.run("ingest", 1, "--again")
    for _ in range(3):
        diamond.tick()
    assert ([diamond.runs(name) for name in ("left", "right", "report")], stale(diamond)) == ([TWICE] * 3, {})
    assert diamond.show("report")["audit"][0]["info"] == "on_stale: rerun"


def test_it_waits_until_a_redo_would_mend_it(diamond):
    rerun(diamond, "left")
    diamond.run("ingest", 1, "--again")
    for _ in range(3):
        diamond.tick()
    assert (diamond.runs("report"), stale(diamond)) == ([(1, "SUCCEEDED")], {"right": 1, "report": 1})
    diamond.run("right", 1, "--again")
    diamond.tick()
    assert (diamond.runs("report"), stale(diamond)) == (TWICE, {})


def test_a_once_step_is_left_to_a_person_and_what_is_below_follows_them(diamond, caplog):
    pays_once(diamond, "pay", "needs: [ingest]" + RERUN)
    diamond.chain("mail", "needs: [pay]" + RERUN, DAILY)
    diamond.project.cli("backfill", "mail", *span(1, 1), "--upstream")
    diamond.run("ingest", 1, "--again")
    for _ in range(2):
        diamond.tick(timedelta(minutes=2))
    assert caplog.text.count("pay 2020-03-01 stays stale: s is marked 'once'") == 1
    diamond.run("pay", 1, "--again", "--assume", "s=SUCCEEDED")
    diamond.tick()
    assert (diamond.runs("pay"), diamond.runs("mail")) == (TWICE, TWICE)


def test_a_redo_that_fails_is_not_repeated(diamond):
    diamond.chain("left", "needs: [ingest]" + RERUN, DAILY, "fails")
    diamond.run("ingest", 1, "--again")
    for _ in range(2):
        diamond.tick(timedelta(minutes=2))
    assert diamond.runs("left") == [(1, "SUCCEEDED"), (1, "FAILED")]


def test_many_are_taken_a_few_at_a_time_and_each_once(estate, monkeypatch):
    monkeypatch.setattr("chainflow.scheduler.stale_reruns.MOST_AT_ONCE", 2)
    estate.chain("ingest", job=DAILY)
    estate.chain("ledger", "needs: [ingest, {chain: ledger, date: previous}]" + RERUN, DAILY)
    estate.project.cli("backfill", "ledger", *span(1, 5), "--upstream")
    estate.run("ingest", 1, "--again")
    for _ in range(4):
        estate.tick()
    assert (estate.started("ledger"), stale(estate)) == ([1, 2, 3, 4, 5] * 2, {})
