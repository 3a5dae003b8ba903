import json
import signal

import pytest

import chainflow
from tests.engine.corrections.conftest import by_instance, command_after, pays_once, span, stale
from tests.needs.workspaces import DAILY, on_both_stores, write_chain
from tests.project import GATE

CORRECT = ("restart", 1, "--again", "--downstream")
TWICE = [(1, "SUCCEEDED")] * 2
DIAMOND = ("ingest", "left", "right", "report")


@on_both_stores
def test_the_foot_of_a_diamond_is_redone_once_and_after_both_sides(diamond):
    plan = diamond.project.json(*CORRECT, "--plan")
    assert by_instance(plan, "plan") == {f"{name} 1": "redo" for name in DIAMOND}
    assert diamond.runs("ingest") == [(1, "SUCCEEDED")]
    done = diamond.project.json(*CORRECT)
    assert (done["run"], list(by_instance(done, "run").values())) == (5, [5, 6, 7, 8])
    assert [need["run"] for need in diamond.show(8)["needs"]] == [6, 7]
    assert (diamond.runs("report"), stale(diamond), diamond.messages()) == (TWICE, {}, [])
    assert diamond.show(8)["audit"][0]["info"] == "correction of ingest 2020-03-01"


def test_one_day_goes_on_through_the_days_after_it_and_closes_the_month_once(estate):
    estate.chain("ingest", job="schedule: '0 2 1-3 * *'")
    estate.chain("ledger", "needs: [ingest, {chain: ledger, date: previous}]\nserial: true", "trigger: needs")
    estate.chain("close", "needs: {chain: ledger, date: month}", "schedule: '0 9 31 * *'")
    estate.project.cli("backfill", "close", *span(31, 31), "--upstream")
    done = estate.run("ingest", 2, "--again", "--downstream", "--max-parallel", 1)
    assert list(by_instance(done, "outcome").items()) == [
        (name, "SUCCEEDED") for name in ("ingest 2", "ledger 2", "ledger 3", "close 31")
    ]
    assert (estate.started("ledger"), estate.started("close"), stale(estate)) == (
        [1, 2, 3, 2, 3],
        [31, 31],
        {},
    )


def test_after_a_failure_the_printed_command_does_the_rest_on_the_mended_files(diamond):
    diamond.chain("left", "needs: [ingest]", DAILY, "fails")
    diamond.chain("report", "needs: [left, right]", "trigger: needs", "fails")
    said = diamond.project.cli(*CORRECT, code=1).stdout
    assert "it waits for its needs: the redo of left 2020-03-01 FAILED at s" in said
    diamond.chain("left", "needs: [ingest]", DAILY)
    diamond.chain("report", "needs: [left, right]", "trigger: needs")
    finish = command_after("To go on with the rest", said)
    plans = by_instance(diamond.project.json(*finish), "plan")
    assert plans == {"ingest 1": "skip", "left 1": "restart", "report 1": "restart"}
    assert (diamond.runs("right"), diamond.started("report"), stale(diamond)) == (TWICE, [1, 1], {})
    assert "nothing to go on with below it" in diamond.project.cli(*finish, code=4).stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_command_that_is_printed_first_finishes_one_that_was_cut_short(diamond, how):
    project = diamond.project
    write_chain(project, "left", "needs: [ingest]", DAILY, step=json.dumps({"shell": GATE}))
    process = project.spawn(*CORRECT)
    project.pid_of("s")
    process.send_signal(how)
    said = process.communicate()[1]
    project.write("go", "")
    project.cli(*command_after("If this is cut short", said))
    assert [diamond.runs(name) for name in ("ingest", "right", "report")] == [TWICE] * 3
    assert stale(diamond) == {}


def test_detached_it_is_left_to_two_schedulers_and_its_needs_do_not_time_out(diamond):
    diamond.chain("report", "needs: [{chain: left, timeout: 1ms}, right]", "trigger: needs")
    assert "no scheduler is running" in diamond.project.cli(*CORRECT, "--detach").stderr
    diamond.tick(schedulers=2)
    assert [diamond.runs(name) for name in DIAMOND] == [TWICE] * 4


def test_it_waits_for_the_runs_that_a_scheduler_has_taken(diamond):
    diamond.chain("left", "needs: [ingest]", DAILY, "held")
    diamond.project.cli(*CORRECT, "--detach")
    diamond.tick()
    process = diamond.project.spawn("restart", 1, "--downstream")
    assert process.stderr.readline().startswith("Queued 2 runs")
    diamond.finish(1)
    assert "2 SUCCEEDED" in process.communicate()[0]
    assert (process.returncode, diamond.runs("report")) == (0, TWICE)


@pytest.mark.parametrize("history", ["own", "nested", "purged"])
def test_what_has_executed_a_once_step_is_left_stale_with_all_below_it(diamond, history):
    project = diamond.project
    pays_once(
        diamond, "inner" if history == "nested" else "pay", "" if history == "nested" else "needs: [left]"
    )
    if history == "nested":
        write_chain(project, "pay", "needs: [left]", DAILY, step="{chain: inner}")
    diamond.chain("mail", "needs: [pay, report]", DAILY)
    project.cli("backfill", "mail", *span(1, 1), "--upstream")
    if history == "purged":
        project.cli("db", "purge", "--older-than", "1ms")
    correct = ("run", "ingest", "-p", "day=2020-03-01", "--again", "--downstream")
    plans = by_instance(project.json(*correct, "--plan"), "plan")
    assert plans == {f"{name} 1": "redo" for name in DIAMOND} | dict.fromkeys(
        ["pay 1", "mail 1"], "leave stale"
    )
    said = project.cli(*correct).stdout
    assert "s is marked 'once'" in said
    assert "4 SUCCEEDED, 2 left stale" in said
    assert stale(diamond) == {"pay": 1, "mail": 1}
    project.cli(*command_after("is not to be repeated", said))
    assert stale(diamond) == {}


def test_a_once_step_of_the_named_instance_refuses_it_all(diamond):
    pays_once(diamond, "left", "needs: [ingest]")
    diamond.run("left", 1, "--again", "--redo", "s")
    assert "add --assume s=SUCCEEDED" in diamond.run("left", 1, "--again", "--downstream", code=4)
    assert diamond.runs("report") == [(1, "SUCCEEDED")]


@pytest.mark.parametrize("is_purged", [False, True])
def test_each_stale_message_has_the_command_that_mends_it(diamond, is_purged):
    project = diamond.project
    redone = project.cli("restart", 1, "--again").stdout
    diamond.run("left", 1, "--again")
    assert diamond.show(4)["stale_reason"].startswith("it used left 2020-03-01, which has since been redone")
    told = [
        redone,
        diamond.messages()[0].body,
        project.cli("show", 4).stdout,
        project.cli("grid", *span(1, 1)).stdout,
    ]
    assert all("chainflow restart 5 --downstream" in text for text in told)
    if is_purged:
        project.cli("db", "purge", "--older-than", "1ms")
    done = project.json(*command_after("To mend", project.cli("status").stdout))
    assert by_instance(done, "plan") == {"ingest 1": "skip", "right 1": "redo", "report 1": "redo"}
    assert stale(diamond) == {}


def test_a_redo_keeps_its_parameters_and_goes_without_what_is_still_lost(estate):
    for name in ("ingest", "fx"):
        estate.chain(name)
    estate.chain("report", "needs: [ingest, fx]", params="note: {default: usual, identifying: false}")
    estate.run("ingest", 1)
    estate.run("report", 1, "-p", "note=special", "--waive", "fx", "--waive", "ingest", "--reason", "lost")
    estate.run("ingest", 1, "--again", "--downstream")
    redo = estate.show("report")
    assert redo["params"]["note"] == "special"
    assert [(need["run"], need.get("waived")) for need in redo["needs"]] == [(3, None), (None, True)]


def test_a_failure_that_used_the_old_input_begins_from_nothing(estate):
    estate.chain("ingest")
    estate.chain("report", "needs: [ingest]", step="fails")
    estate.run("ingest", 1)
    estate.run("report", 1, code=1)
    estate.chain("report", "needs: [ingest]")
    assert by_instance(estate.run("ingest", 1, "--again", "--downstream"), "plan")["report 1"] == "redo"


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        ("disabled", "the chain left is disabled"),
        ("broken", "chains/left.yaml"),
        ("new need", "its needs are not met: fx 2020-03-01 has not run"),
        ("running", "its run has not ended"),
    ],
)
def test_what_cannot_be_redone_is_refused_with_all_below_it_and_the_rest_is_done(diamond, trouble, why):
    if trouble == "disabled":
        diamond.project.cli("disable", "chain", "left")
    elif trouble == "broken":
        diamond.chain("left", "needs: [ingest]\nnonsense: 1", DAILY)
    elif trouble == "new need":
        diamond.chain("fx")
        diamond.chain("left", "needs: [ingest, fx]", DAILY)
    else:
        diamond.chain("left", "needs: [ingest]", DAILY, "held")
        diamond.queue("left", 1, "--again")
        diamond.tick()
    done = diamond.project.json(*CORRECT, code=4)
    outcomes = {"ingest 1": "SUCCEEDED", "left 1": "refused", "right 1": "SUCCEEDED", "report 1": "refused"}
    assert by_instance(done, "outcome") == outcomes
    assert why in by_instance(done, "reason")["left 1"]


def test_a_run_that_is_in_the_way_is_named_with_the_command_that_moves_it(diamond):
    diamond.run("ingest", 2)
    diamond.queue("left_job", 2)
    said = diamond.project.cli(*CORRECT, code=4).stdout
    diamond.project.cli(*command_after("To let left 2020-03-01 start", said))
    diamond.project.cli(*command_after("To go on with the rest", said))
    assert diamond.runs("report") == TWICE


def test_it_warns_once_for_each_chain_of_rows_that_would_be_there_twice(estate):
    project = estate.project
    project.write("chainflow.yaml", "timezone: UTC\nconnections: {db: 'sqlite:///d.db'}")
    project.sql("CREATE TABLE t (id INTEGER)", "d.db")
    project.write("in.csv", "id\n1\n2\n")
    estate.chain("ingest", job=DAILY)
    load = "{chunk: {read: {csv: in.csv}, write: {table: t, connection: db}}}"
    write_chain(project, "load", "needs: [ingest]", DAILY, step=load)
    project.cli("backfill", "load", *span(1, 2), "--upstream")
    planned = project.cli(
        "backfill", "ingest", *span(1, 2), "--again", "--downstream", "--plan", "--format", "json"
    )
    (warning,) = planned.stderr.splitlines()
    assert "load 2020-03-01 and 1 more instance: s inserts from the top, so its 2 rows" in warning
    assert by_instance(json.loads(planned.stdout), "warnings")["load 2"]


def test_one_past_the_limit_or_whose_root_must_wait_opens_nothing(diamond, monkeypatch):
    diamond.chain("ingest", job=DAILY, step="fails")
    diamond.run("ingest", 1, "--again", code=1)
    assert "cannot start yet" in diamond.run("left", 1, "--again", "--downstream", code=4)
    monkeypatch.setattr("chainflow.engine.corrections.survey.MAX_INSTANCES", 3)
    assert "more than 3 instances" in diamond.project.cli(*CORRECT, code=2).stderr
    assert [diamond.runs(name) for name in DIAMOND[1:]] == [[(1, "SUCCEEDED")]] * 3


@pytest.mark.parametrize("estate", ["postgres"], indirect=True)
def test_it_gives_up_rather_than_outlast_the_lease_of_a_live_run(diamond, monkeypatch):
    monkeypatch.setattr("chainflow.api.corrections.queueing._SHARE_OF_LEASE", 0)
    diamond.chain("other", step="held")
    diamond.queue("other", 1)
    diamond.tick()
    assert "nothing was done" in diamond.project.cli(*CORRECT, code=4).stderr
    diamond.finish(1)
    diamond.project.cli(*CORRECT)
    assert diamond.runs("report") == TWICE


def test_a_chain_without_a_business_date_has_nothing_below_it(project):
    project.one_step({"run": "true"})
    assert "has no business date" in project.cli("run", "c", "--downstream", code=2).stderr


def test_from_python(diamond):
    diamond.chain("right", "needs: [ingest]", DAILY, "fails")
    result = chainflow.restart(1, again=True, from_steps="s", downstream=True)
    assert (result.state, result.ok) == ("SUCCEEDED", False)
    outcomes = [(each.chain, each.date.day, each.outcome) for each in result.downstream]
    assert outcomes == [("left", 1, "SUCCEEDED"), ("right", 1, "FAILED"), ("report", 1, "QUEUED")]
    diamond.chain("right", "needs: [ingest]", DAILY)
    assert chainflow.run("ingest", params={"day": "2020-03-01"}, downstream=True).ok
    assert diamond.runs("report") == TWICE
