"""What each command does to a run that waits, or that would."""

from datetime import timedelta

import pytest

from tests.needs.workspaces import DAILY, WEEKDAYS, on_both_stores


@pytest.fixture(autouse=True)
def chains(estate):
    estate.chain("ingest")
    estate.chain("transform", "needs: [ingest]")


def test_a_foreground_run_is_refused_with_the_root_cause_and_leaves_nothing(estate):
    estate.chain("fx", job=WEEKDAYS, step="fails")
    estate.chain("transform", "needs: [fx]", "trigger: needs")
    estate.chain("report", "needs: [transform, ingest]")
    estate.run("fx", 2, code=1)
    assert estate.run("report", 2, code=4).splitlines() == [
        "refused: this run of report cannot start yet:",
        "  transform 2020-03-02 has not run, because fx 2020-03-02 FAILED at s, run 1",
        "  ingest 2020-03-02 has not run, though it was planned for 2020-03-02 00:00 UTC",
        "To meet that:",
        "  chainflow restart 1",
        "  chainflow run ingest -p day=2020-03-02",
        "To have it wait under the scheduler, add --detach",
        "To go without a need, add --waive transform --reason TEXT",
    ]
    assert estate.runs("report") == []


def test_not_yet_differs_from_never(estate):
    estate.chain("ingest", job=f"{DAILY}, end: 2090-01-01")
    assert "ingest 2090-01-01 is planned for 2090-01-01 02:00 UTC" in estate.run(
        "transform", "2090-01-01", code=4
    )
    assert "ingest 2090-01-02 has not run, and no job plans it" in estate.run(
        "transform", "2090-01-02", code=4
    )


def test_what_is_disabled_is_not_said_to_be_coming(estate):
    estate.chain("ingest", job=DAILY)
    estate.project.cli("disable", "ingest_job")
    assert "is planned, but its job ingest_job is DISABLED" in estate.run("transform", "2090-01-01", code=4)
    estate.project.cli("disable", "ingest")
    assert "chainflow enable chain ingest" in estate.run("transform", "2090-01-01", code=4)


def test_show_status_and_the_plan_give_the_root_cause(estate):
    estate.chain("ingest", step="fails")
    estate.chain("report", "needs: [transform]")
    estate.run("ingest", 1, code=1)
    estate.queue("transform", 1)
    why = "transform 2020-03-01 is waiting, run 2, because ingest 2020-03-01 FAILED at s, run 1"
    assert estate.run("report", 1, "--plan")["waits_for"] == [why]
    run = estate.queue("report", 1)
    assert why in estate.project.cli("show", run).output
    assert (
        f"Run 3 is QUEUED: it waits for its needs: {why}. Next: chainflow restart 1"
        in estate.project.cli("status").output
    )


def test_needs_that_go_in_a_circle_are_explained_as_that(estate):
    estate.chain("ingest", "needs: [transform]")
    estate.queue("ingest", 1)
    assert "the needs go in a circle" in estate.show(estate.queue("transform", 1))["reason"]


def test_needs_that_lead_back_for_ever_are_explained_all_the_same(estate):
    estate.chain("ingest", "needs: {chain: transform, date: previous}")
    assert "ingest 2020-03-01 has not run, because" in estate.run("transform", 1, code=4)


def test_nothing_but_a_waiver_starts_a_waiting_run(estate):
    run, cli = estate.queue("transform", 1), estate.project.cli
    for command in (["resume", run], ["resume", run, "--detach"], ["restart", run]):
        assert "ingest 2020-03-01 has not run" in cli(*command, code=4).stderr
    assert f"is already queued, as run {run}, and waits for ingest" in estate.run(
        "transform", 1, "--detach", code=4
    )
    cli("alter", run, "s", "--pause")
    estate.tick()
    assert estate.runs("transform") == [(1, "needs")]


def test_without_a_scheduler_resume_runs_a_released_run(estate):
    run = estate.queue("transform", 1)
    estate.run("ingest", 1)
    assert estate.project.json("resume", run)["state"] == "SUCCEEDED"


def test_a_stopped_run_stays_stopped_and_its_restart_waits_again(estate):
    run = estate.queue("transform", 1)
    estate.project.cli("stop", run)
    estate.project.cli("restart", run, "--detach")
    estate.project.cli("stop", run + 1)
    estate.run("ingest", 1)
    estate.tick()
    assert estate.runs("transform") == [(1, "STOPPED")] * 2
    estate.project.cli("restart", run)


def test_a_restart_that_has_waited_keeps_the_results_and_warns_if_their_input_was_redone(estate):
    rules = "rules: ['TRUE -> START a', 'a SUCCEEDED -> START s', 's COMPLETED -> END s.ERROR_CODE']"
    text = f"needs: ingest\nparams: {{day: {{type: date}}}}\n{rules}\nsteps: {{a: {{shell: 'echo a >> ran'}}, s: {{run: 'test -e ok'}}}}"
    estate.project.chain(text, "transform")
    estate.run("ingest", 1)
    failed = estate.run("transform", 1, code=1)["run"]
    estate.run("ingest", 1, "--again")
    assert (
        "ingest 2020-03-01 has been redone since run 2"
        in estate.project.cli("restart", failed, code=1).stderr
    )
    redo = estate.queue("ingest", 1, "--again")
    estate.project.cli("restart", failed, "--detach")
    estate.project.cli("restart", failed, "--detach")
    estate.project.cli("resume", redo)
    estate.project.write("ok", "")
    estate.project.cli("resume", "transform")
    assert estate.project.read("ran") == "a\n"


def test_an_abandoned_instance_meets_no_need(estate):
    estate.project.cli("abandon", estate.queue("ingest", 1))
    assert "was abandoned, run 1\nTo meet that:\n  chainflow restart 1 --again" in estate.run(
        "transform", 1, code=4
    )


@on_both_stores
def test_a_waiver_is_audited_and_is_for_one_instance(estate):
    estate.chain(
        "transform", "needs: {chain: ingest, date: {from: '{{ day | add_days(-1) }}', to: '{{ day }}'}}"
    )
    run, other = estate.queue("transform", 2), estate.queue("transform", 3)
    estate.project.cli("alter", run, "--waive", "INGEST:2020-03-02", "--reason", "the feed was lost")
    estate.tick()
    assert estate.runs("transform") == [(2, "needs"), (3, "needs")]
    estate.run("ingest", 1)
    estate.tick()
    report = estate.show(run)
    assert report["needs"][1] == {
        "chain": "ingest",
        "date": "2020-03-02",
        "met": False,
        "run": None,
        "waived": True,
    }
    assert [(each["user"], each["info"]) for each in report["audit"] if each["operation"] == "WAIVE"] == [
        ("oncall", "ingest:2020-03-02; the feed was lost")
    ]
    assert (report["state"], estate.show(other)["state"]) == ("SUCCEEDED", "QUEUED")


def test_a_waiver_lasts_through_restarts_but_not_into_a_redo(estate):
    estate.chain("transform", "needs: [ingest]", step="fails")
    estate.queue("transform", 1)
    failed = estate.run("transform", 1, "--waive", "ingest", "--reason", "lost", code=1)["run"]
    estate.chain("transform", "needs: [ingest]")
    estate.project.cli("restart", failed)
    estate.run("transform", 1, "--again", code=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["ingest"], "say why: add --reason TEXT"),
        (["ingets", "--reason", "x"], "no need of 'ingets'. Did you mean 'ingest'?"),
        (["ingest:2020-03-02", "--reason", "x"], "does not need ingest 2020-03-02. It needs 2020-03-01."),
        (["ingest:today", "--reason", "x"], "'today' is not a date"),
    ],
)
def test_a_mistaken_waiver_changes_nothing(estate, options, message):
    assert message in estate.run("transform", 1, "--waive", *options, code=2)
    assert (
        message
        in estate.project.cli("alter", estate.queue("transform", 1), "--waive", *options, code=2).stderr
    )
    assert estate.runs("transform") == [(1, "needs")]


def test_a_backfill_runs_the_dates_whose_needs_are_met_or_that_it_meets_itself(estate):
    estate.chain("transform", "needs: [ingest, {chain: transform, date: previous}]", DAILY)
    for day in (1, 2, 3, 5):
        estate.run("ingest", day)
    estate.run("transform", 1)
    span = ["backfill", "transform", "--from", "2020-03-02", "--to", "2020-03-05", "--parallel", 4]
    plan = estate.project.json(*span, "--plan")["firings"]
    assert [each["plan"] for each in plan] == ["run", "run", "refused", "refused"]
    assert plan[2]["reason"].startswith("its needs are not met: ingest 2020-03-04 has not run")
    estate.project.cli(*span, code=4)
    assert estate.runs("transform") == [(day, "SUCCEEDED") for day in (1, 2, 3)]


def test_a_backfill_refuses_the_dates_behind_one_that_has_failed(estate):
    estate.chain("transform", "needs: {chain: transform, date: previous}", DAILY, "fails")
    done = estate.project.json("backfill", "transform", "--from", "2020-03-01", "--to", "2020-03-02", code=1)
    assert [each["outcome"] for each in done["firings"]] == ["FAILED", "refused"]
    assert estate.runs("transform") == [(1, "FAILED")]


def test_a_rehearsal_goes_without_the_needs(estate):
    estate.project.cli("rehearse", "transform", "-p", "day=2020-03-01")
    assert estate.runs("transform") == []


def test_a_fallback_waits_for_its_needs_and_an_alert_says_what_is_missing(estate):
    estate.chain("late", "needs: [ingest]\ndeadline: {within: 1h, alerts: {to: ops, start: transform}}")
    estate.queue("late", 1)
    estate.tick(timedelta(hours=2))
    (alert,) = estate.messages()
    assert "- ingest 2020-03-01 has not run, though" in alert.body
    assert "The fallback transform has been queued, as run 2, but waits for ingest 2020-03-01." in alert.body
    estate.run("ingest", 1)
    estate.tick()
    assert estate.runs("transform") == [(1, "SUCCEEDED")]
