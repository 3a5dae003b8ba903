from datetime import timedelta

import pytest

from tests.scheduler.conftest import FAILS, SUCCEEDS, WAITS

DATED = "params: {day: {type: date, default: '{{ planned.date() }}'}}"


@pytest.mark.parametrize(
    ("keys", "head", "started"),
    [
        ("", "", [3]),
        ("catch_up: all", "", [1, 2, 3]),
        ("", "serial: true", [1, 2, 3]),
        ("catch_up: none", "", []),
        ("catch_up: all, schedule_limit: 25h", "", [2, 3]),
        ("catch_up: all, overlap: skip", "", [1, 2, 3]),
        ("catch_up: all, max_runs: 2", "", [1, 2]),
    ],
)
def test_after_downtime_each_firing_runs_or_is_recorded(days, keys, head, started):
    days.job(keys, head=head)
    days.at(0)
    days.stop()
    days.at(3)
    assert days.started() == started
    assert sorted([*started, *days.skipped()]) == [1, 2, 3]
    assert days.queued_events() == (["missed"] if len(started) < 3 else [])


def test_a_flood_of_missed_firings_costs_a_bounded_record(days):
    days.job(when="schedule: FREQ=SECONDLY")
    days.at(0)
    days.at(400)
    assert days.started() == [400]
    assert len(days.log("SKIPPED")) == 1001
    assert "so were all the firings" in days.log("SKIPPED")[-1]["additional_info"]


@pytest.mark.parametrize(
    ("keys", "during", "after"),
    [
        ("", [1], [1, 3]),
        ("catch_up: none", [1], [1, 3]),
        ("catch_up: all", [1], [1, 2]),
        ("overlap: skip", [1], [1]),
        ("overlap: allow", [1, 2, 3], [1, 2, 3]),
    ],
)
def test_a_firing_that_meets_a_live_run(days, project, keys, during, after):
    days.job(keys, WAITS)
    for day in range(4):
        days.at(day)
    assert days.started() == during
    project.cli("event", "go")
    days.at(3, 600)
    assert days.started() == after


def test_failures_in_a_row_break_a_job_until_it_is_enabled(days, project):
    days.job("max_failures: 2", FAILS)
    for day in range(5):
        days.at(day)
    assert (days.started(), days.row()["state"], days.queued_events()) == ([1, 2], "BROKEN", ["broken"])
    assert days.skipped() == {3: "the job is BROKEN", 4: "the job is BROKEN"}
    assert "chainflow enable job j" in project.cli("status").stdout
    assert "It was BROKEN" in project.cli("enable", "j").stdout
    days.at(5)
    assert (days.started(), days.row()["state"]) == ([1, 2, 5], "SCHEDULED")


def test_restarts_back_off_keep_the_instance_and_count_as_one_failure(days, project):
    days.job("restarts: 2, restart_delay: 1m, max_failures: 1", FAILS)
    days.at(0)
    seen = []
    for seconds in (1, 60, 61, 180, 181):
        days.at(1, seconds)
        seen.append((len(days.started()), days.row()["state"]))
    assert seen == [*[(1, "RETRY SCHEDULED")] * 2, *[(2, "RETRY SCHEDULED")] * 2, (3, "BROKEN")]
    assert project.json("show", 3)["instance"] == project.json("show", 1)["instance"]


def test_an_abandoned_instance_is_not_restarted(days, project):
    days.job("restarts: 2", FAILS)
    days.at(0)
    days.at(1)
    project.cli("abandon", 1)
    days.at(1, 100)
    assert (days.started(), days.of("NOT_RESTARTED")) == ([1], [1])


def test_a_long_run_is_reported_once_and_goes_on(days):
    days.job("max_run_duration: 1h", WAITS)
    days.at(0)
    days.at(1)
    days.at(1, 3000)
    assert days.queued_events() == []
    days.at(1, 4000)
    days.stop()
    days.at(1, 5000)
    assert (days.queued_events(), days.of("OVERRAN"), days.row()["state"]) == (["overran"], [1], "RUNNING")


def test_enable_and_disable_override_the_files_survive_edits_and_are_audited(days, project):
    days.job("enabled: false")
    days.at(0)
    project.cli("enable", "job", "J", "--reason", "go live")
    days.at(1)
    project.cli("disable", "c")
    days.job("enabled: false, description: edited")
    days.at(2)
    assert (days.row()["state"], days.skipped()) == ("BLOCKED", {2: "its chain c is disabled"})
    project.cli("enable", "c")
    project.cli("enable", "j", "--reset")
    days.at(3)
    assert (days.started(), days.row()["state"]) == ([1], "DISABLED")
    assert [(r["user_name"], r["additional_info"]) for r in days.log("ENABLE")] == [
        ("oncall", "job j; go live")
    ]


def test_a_name_of_two_things_must_be_told_apart(project):
    project.write("chainflow.yaml", "programs: {c: {run: 'true'}}")
    project.one_step({"program": "c"})
    assert "'chain c' or 'program c'" in project.cli("disable", "c", code=2).stderr
    project.cli("disable", "program", "c")
    assert project.json("view", "programs")[0]["enabled"] == "FALSE"
    assert project.json("run", "c", code=1)["error_code"] == 27367


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("chains/file.yaml", "steps: ["),
        ("chains/file.yaml", "chain: c\nsteps: {s: {run: x}}\nrules: [TRUE -> START s]"),
        ("chainflow.yaml", "calendars: {"),
    ],
)
def test_a_broken_edit_alerts_once_and_the_last_good_definition_fires(days, project, file, text):
    project.write("chainflow.yaml", project.read("chainflow.yaml") + "\ncalendars: {nightly: FREQ=DAILY}")
    days.job(head="chain: c", when="schedule: nightly", chain="file")
    days.at(0)
    project.write(file, text)
    days.at(1)
    days.stop()
    assert "last good" in project.cli("status").output
    days.at(2)
    assert (days.started(), days.queued_events()) == ([1, 2], ["invalid"])


def test_firings_that_share_an_identity_are_warned_of_and_run_once(days, caplog):
    days.job(
        head=DATED, when="schedule: FREQ=DAILY;BYHOUR=0;BYMINUTE=0;BYSECOND=0;BYDAY=MON", name="k", chain="d"
    )
    days.job(head=DATED, when="schedule: '0,5 0 * * *'")
    days.at(0)
    days.at(1)
    days.at(1, 301)
    assert "firings of j at" in caplog.text
    assert "firings of k" not in caplog.text
    assert (days.started(), "already succeeded" in days.skipped()[1]) == ([1], True)


def test_a_success_triggers_another_job_with_its_planned_time(days):
    days.job("catch_up: all")
    days.job(when="trigger: {job: J}", chain="d", name="after")
    days.job(when="trigger: {job: nobody}", chain="e", name="lost")
    days.at(0)
    days.at(2)
    assert days.started("after") == [1, 2]
    assert "there is no job 'nobody'" in days.row("lost")["problem"]


def test_an_event_fires_each_listener_and_its_key_names_the_instance(days, project):
    for name in "jk":
        keys = "params: {day: '{{ trigger.key }}'}"
        days.job(
            keys, head="params: {day: {type: date}}", when="trigger: {event: In}", chain=name * 2, name=name
        )
    for key in ("2026-01-01", "2026-01-02", "2026-01-01"):
        project.cli("event", "in", "--key", key)
    days.at(2)
    days.at(3)
    assert [len(days.started(name)) for name in "jk"] == [2, 2]
    assert "day=2026-01-01 has already succeeded" in days.log("SKIPPED")[0]["additional_info"]


def test_each_arrival_of_a_file_fires_once_even_across_schedulers(days, project):
    when = "trigger: {file: in/*.csv, steady: 0, poll: 20ms}"
    days.job("params: {f: '{{ trigger.name }}'}", head="params: {f: {}}", when=when)

    def arrive(name, text, runs):
        project.write("draft", text).replace(project.root / "in" / name)
        days.until(2, lambda: len(days.started()) >= runs)

    (project.root / "in").mkdir()
    arrive("a.csv", "1", 1)
    days.stop()
    arrive("b.csv", "1", 2)
    arrive("a.csv", "22", 3)
    assert [run["params"]["f"] for run in project.json("status")["recent"]] == ["a.csv", "b.csv", "a.csv"]


def remove_for_a_while(days, project, gone, back):
    file = project.folder.chains / "c.yaml"
    text = file.read_text()
    file.unlink()
    days.at(*gone)
    file.write_text(text)
    days.at(*back)


@pytest.mark.parametrize(
    ("keys", "step", "state"), [("max_runs: 1", SUCCEEDS, "COMPLETED"), ("max_failures: 1", FAILS, "BROKEN")]
)
def test_a_job_that_was_briefly_missing_is_not_revived(days, project, keys, step, state):
    days.job(keys, step)
    days.at(0)
    days.at(1)
    remove_for_a_while(days, project, (1, 10), (1, 20))
    days.at(2)
    assert (days.started(), days.row()["state"]) == ([1], state)


def test_a_job_that_was_missing_keeps_its_rhythm_and_its_loss_is_on_record(days, project):
    days.job(when="schedule: FREQ=DAILY;INTERVAL=3")
    days.at(0)
    first = (days.row()["next_run_date"] - days.midnight).days
    remove_for_a_while(days, project, (0, 10), (first + 1, 1))
    days.at(first + 5)
    assert days.started() == [first + 3]
    assert list(days.skipped()) == [first]


def test_an_end_without_a_time_includes_its_day(days):
    days.job(f"end: {days.midnight.date() + timedelta(days=1)}", when="schedule: 0 2 * * *")
    for day in range(4):
        days.at(day, 3 * 3600)
    assert days.started() == [1]


def test_a_job_with_many_runs_does_not_keep_a_free_place_from_another(days, project):
    held = "{shell: 'until [ -e go-$CHAINFLOW_RUN ]; do sleep 0.02; done'}"
    days.job("overlap: allow, catch_up: all", held)
    days.job(step="{run: 'true'}", when="trigger: {event: due}", chain="d", name="payroll")
    days.at(0)
    days.until(10, lambda: len(days.started()) == 10)
    project.cli("event", "due")
    days.until(10, lambda: days.log("CHAIN_START", "payroll"))

    ((at_work,),) = project.sql("SELECT min(run_id) FROM attempts")
    project.write(f"go-{at_work}", "")

    def payroll_has_ended():
        days.scheduler.wait(days.midnight + timedelta(days=10))  # It hears from steps while it waits.
        return project.sql("SELECT state FROM runs WHERE job_name = 'payroll' AND ended_at IS NOT NULL")

    assert days.until(10, payroll_has_ended) == [("SUCCEEDED",)]
