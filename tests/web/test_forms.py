import html
from datetime import UTC, datetime, timedelta

from chainflow.api.runs import start
from tests.project import GATE, eventually
from tests.web.site import FAILING, STALLING, hidden_fields, words


def test_a_run_starts_only_once_its_very_plan_is_confirmed(site, project):
    project.one_step(
        {"shell": 'echo "$P" > got', "env": {"P": "{{ p }}"}}, "params: {p: {}, n: {type: int, default: 1}}"
    )
    client, text = site.signed_in(), "$(touch x) {{ 1 }} é"
    form = hidden_fields(client.get("/chains/c/run").text) | {"p.p": text}
    mistaken = client.post("/chains/c/run", data=form | {"p.n": "two"})
    assert (mistaken.status_code, "is not a whole number" in mistaken.text, text in mistaken.text) == (
        400,
        True,
        True,
    )
    form |= hidden_fields(client.post("/chains/c/run", data=form).text)
    assert "Nothing has started yet" in client.post("/chains/c/run", data=form | {"p.n": "2"}).text
    assert site.call("/runs") == []

    page = client.post("/chains/c/run", data=form | {"reason": "asked for"}, follow_redirects=True).text
    assert "No scheduler is running, so it got a process of its own" in page
    audit = site.reaches(1, "SUCCEEDED")["audit"][0]
    assert (audit["user"], audit["info"], project.read("got")) == ("web:operator", "asked for", text + "\n")
    assert "has already succeeded" in client.post("/chains/c/run", data=form | {"form_key": "another"}).text


def test_a_job_that_bears_its_chains_name_keeps_its_parameters(site, project):
    project.chain(FAILING + '  c: {schedule: "FREQ=DAILY", params: {day: 2026-06-01}}\n')
    assert "This would run c for day=2026-06-01" in site.page("/jobs/c/run")
    assert "This would run c for day=2026-01-31" in site.page("/chains/c/run")


def test_a_plan_from_before_midnight_is_not_confirmed_after_it(site, project, monkeypatch):
    project.one_step({"run": "true"}, "params: {day: {type: date, default: '{{ planned.date() }}'}}")
    client = site.signed_in()
    form = hidden_fields(client.get("/chains/c/run").text)
    monkeypatch.setattr(start, "utc_now", lambda: datetime.now(UTC) + timedelta(days=2))
    assert "Nothing has started yet" in client.post("/chains/c/run", data=form).text


def test_the_form_of_a_restart_has_the_warnings_of_its_plan(site, project):
    project.one_step({"shell": "false", "partition": {"files": "in/*"}})
    project.write("in/a", "1")
    project.cli("run", "c", code=1)
    project.write("in/b", "1")
    assert "come or changed since: in/b." in site.page("/runs/1/restart")


def test_a_restart_shows_its_plan_and_can_be_steered(site, project):
    project.chain(FAILING)
    project.cli("run", "c", code=1)
    assert "extract ✓ KEPT it succeeded" in words(site.page("/runs/1/restart"))
    steering = {"step.extract": "from", "step.load": "SUCCEEDED"}
    plan = site.submit("/runs/1/restart", steering, status=200)
    assert "extract ↻ REDONE you redo from here" in words(plan)
    site.submit("/runs/1/restart", steering | {"confirm": hidden_fields(plan)["confirm"]})
    site.reaches(2, "SUCCEEDED")
    assert project.read("executed").split() == ["extract", "load", "extract", "report"]


def test_a_live_scheduler_is_given_the_run(site, project):
    project.one_step({"shell": GATE})
    scheduler = project.spawn("scheduler")
    eventually(lambda: site.call("/status")["schedulers"])
    assert "It is handed to the scheduler." in site.submit("/chains/c/run")
    project.pid_of("s")
    assert project.sql("SELECT pid FROM drivers") == [(scheduler.pid,)]
    assert "Driven by the scheduler" in words(site.page("/runs/1"))
    site.submit("/runs/1/stop", {"reason": "wrong day"})
    assert site.reaches(1, "STOPPED")["reason"] == "stopped by web:operator: wrong day"


def test_a_run_whose_process_died_is_resumed(site, project):
    project.one_step({"shell": GATE, "restart_on_recovery": True})
    driver = project.spawn("run", "c")
    project.pid_of("s")
    driver.kill()
    site.reaches(1, "DEAD")
    assert "The process that drove this run is gone" in site.page("/runs/1")
    step = site.page("/runs/1/steps/s")
    assert ("The ways out are on the page of run 1" in words(step), "/alter" in step) == (True, False)
    assert "s (DEAD)" in site.page("/runs/1/alter")
    project.write("go", "")
    site.submit("/runs/1/resume")
    site.reaches(1, "SUCCEEDED")


def test_a_run_that_is_held_back_is_not_said_to_be_driven(site, project):
    project.chain(FAILING + "serial: true\n")
    project.cli("run", "c", code=1)
    answer = site.call("/chains/c/run", {"params": {"day": "2026-02-01"}}, status=201)
    assert "no process has taken it up: the chain is serial, and run 1" in answer["message"]
    assert "It is queued, and no scheduler is running" in site.page("/runs/2")


def test_a_refused_alteration_comes_back_as_it_was_filled_in(site, project):
    project.chain(STALLING)
    project.cli("run", "c", code=3)
    form = {"step": "load", "state": "FAILED", "code": "x", "reason": "typed with care"}
    page = html.unescape(site.submit("/runs/1/alter", form, status=400))
    assert "cannot be set to 'FAILED:x'" in page
    assert 'value="typed with care"' in page
    site.submit("/runs/1/alter", form | {"code": "9", "skip": "on"})
    found = site.call("/runs/1")
    assert found["state"] == "CHAIN_STALLED"
    assert found["audit"][-1]["info"] == "FAILED -> FAILED with code 9; skip on; typed with care"


def test_a_job_and_a_chain_are_switched_and_it_is_audited(site, project):
    project.chain(FAILING)
    text = words(site.submit("/jobs/nightly/disable", {"reason": "maintenance"}))
    assert "web:operator DISABLE job nightly; maintenance" in text
    assert site.call("/jobs")[0]["state"] == "DISABLED"
    assert "It fires next at" in site.submit("/jobs/nightly/enable")
    site.submit("/chains/c/disable")
    assert "the chain c is disabled" in site.submit("/jobs/nightly/run", status=409)
    assert ("BLOCKED", "nightly") in [
        (each["state"], each["job"]) for each in site.call("/status")["attention"]
    ]
