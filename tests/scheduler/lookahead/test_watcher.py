from datetime import timedelta

import pytest

from chainflow.scheduler.daemon import Scheduler
from chainflow.scheduler.lookahead.planner import WorkspacePlanner
from tests.project import eventually
from tests.scheduler.lookahead.conftest import FAILS

LATER = "schedule: '0 5 * * *'"


@pytest.mark.parametrize(
    ("estate", "report"), [("sqlite", "trigger: needs"), ("postgres", LATER)], indirect=["estate"]
)
def test_a_failure_upstream_is_told_at_once_and_once(night, report):
    night.pipeline(report, step=FAILS)
    assert night.at("31m", schedulers=2) == []
    assert night.at("1h", schedulers=2) + night.at("1h1m", schedulers=2) == [
        f"report is at risk of missing its deadline: ingest {night.day} (run 1) FAILED at s"
    ]
    body = night.messages[0].body
    assert f"That must be mended by {night.day} 02:30:00 UTC." in body
    assert "To move it on: chainflow restart 1" in body
    status = " ".join(night.project.cli("status").stdout.split())
    assert f"06:00:00 UTC at risk unknown by {night.day} 02:30:00 UTC" in status
    assert f"has no run: ingest {night.day} (run 1) FAILED at s" in status
    night.estate.stop_schedulers()
    assert night.at("2h") + night.at("3h") + night.at("5h30m") == []
    assert [title.partition(":")[0] for title in night.at("6h")] == ["report has missed its deadline"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"job": "schedule: '0 1 * * *', enabled: false"},
            "is not fired, since its job ingest_job is DISABLED",
        ),
        ({"job": "schedule: '0 1 * * *', schedule_limit: 1s"}, "has not run, though it was planned for"),
    ],
)
def test_a_firing_that_does_not_come_is_told_once_its_time_has_passed(night, keys, cause):
    night.pipeline(LATER, **keys)
    assert night.at("31m") + night.at("59m") == []
    (title,) = night.at("1h1m")
    assert cause in title


@pytest.mark.parametrize("step", ["wait: {event: go}", "run: 'true', pause_before: true"])
def test_a_wait_upstream_is_told_only_when_it_has_gone_on_for_too_long(night, step):
    night.pipeline(LATER, step=step)
    limit = "3h30m" if "wait" in step else "2h30m"
    assert night.at("31m") + night.at("1h") + night.at(limit.replace("30", "29")) == []
    (title,) = night.at(limit.replace("30", "31"))
    assert title.startswith(f"report is likely to miss its deadline: ingest {night.day} (run 1) waits for")
    assert night.at("5h1m") == []


def test_a_stall_upstream_is_told_at_once(night):
    night.pipeline(LATER, step=FAILS)
    text = night.project.read("chains/ingest.yaml").replace(
        "s COMPLETED -> END s.ERROR_CODE", "s SUCCEEDED -> END"
    )
    night.project.chain(text, "ingest")
    night.estate.run("ingest", night.day, code=3)
    (title,) = night.at("31m")
    assert title.endswith("(run 1) has stalled at s")


def test_a_slow_run_upstream_is_named_with_the_time_by_which_it_would_have_to_finish(night):
    night.pipeline(LATER)
    assert night.at("31m") + night.at("1h") + night.at("2h30m") == []
    assert night.at("3h10m") == [
        f"report is likely to miss its deadline by 15m: it waits for ingest {night.day} (run 1)"
    ]
    assert f"It would have to finish by {night.day} 03:30:00 UTC." in night.messages[0].body


def test_new_trouble_after_a_fault_was_mended_in_time_is_told_too(night):
    night.pipeline(LATER, step=FAILS)
    assert len(night.at("31m") + night.at("1h") + night.at("1h1m")) == 1
    night.chain("ingest")
    night.project.cli("restart", 1, "--detach")
    assert night.at("1h10m") + night.at("1h11m") == []
    assert len(night.at("4h") + night.at("5h1m")) == 1


def test_its_own_failure_is_told_when_a_restart_can_no_longer_make_it(night):
    night.chain("c", "2h", "deadline: {at: '06:00', to: ops}", step=FAILS)
    assert night.at("31m") + night.at("1h") + night.at("3h59m") == []
    assert f"at risk, must go on by {night.day} 04:00:00 UTC" in night.project.cli("show", 1).stdout
    assert night.at("4h1m") == ["c is likely to miss its deadline (run 1): it FAILED at s"]


def test_a_missed_deadline_with_no_run_says_why(night):
    night.chain("c", head="enabled: false\ndeadline: {within: 2h}")
    for span in ("31m", "1h", "4h"):
        night.at(span)
    assert "has no run: its firing was skipped: its chain c is disabled" in night.project.cli("status").stdout


def test_one_block_has_one_zone(night):
    night.chain("c", head="deadline: {at: '12:00'}", job="schedule: '0 3 * * *', timezone: Asia/Dubai")
    night.estate.now -= timedelta(hours=2)
    night.estate.tick()
    night.at("0")
    block = night.project.cli("show", 1).stdout.partition("\n\n")[0]
    assert f"deadline {night.day} 12:00:00 +04" in block
    assert block.count(" +04") == block.count(night.day + " ") == 6


def test_the_run_that_a_deadline_waits_for_gets_the_only_slot_first(night):
    step = "shell: 'echo $CHAINFLOW_CHAIN >> order'"
    for name in ("a", "b", "ingest"):
        night.chain(name, step=step)
    night.chain("c", head="deadline: {at: '23:00'}", step=step)
    night.chain("transform", head="needs: [ingest]", step=step)
    night.chain("report", "30m", "needs: [transform]", "trigger: needs", step=step)
    night.chain("mail", "5m", "deadline: {at: '06:00'}", "trigger: {job: report_job}", step=step)
    estate = night.estate
    estate.schedulers.append(Scheduler(estate.store, night.project.folder, 1, estate.now))
    night.at("31m")
    planned = sorted((finish, chain) for chain, (_, finish) in night.times().items())
    night.at("1h")
    eventually(
        lambda: (
            estate.schedulers[0].wait(estate.now)
            or estate.tick()
            or night.project.read("order").count("\n") == 7
        )
    )
    assert (
        night.project.read("order").split()
        == [chain for _, chain in planned]
        == ["ingest", "transform", "report", "mail", "c", "a", "b"]
    )


def test_while_nothing_happens_nothing_is_planned(night, monkeypatch):
    night.pipeline(step="wait: {event: go}")
    night.at("31m")
    night.at("1h")
    plans, look_ahead = [], WorkspacePlanner.look_ahead
    monkeypatch.setattr(WorkspacePlanner, "look_ahead", lambda *given: plans.append(1) or look_ahead(*given))
    for minutes in range(61, 76):
        night.at(f"{minutes}m")
    assert len(plans) == 1
