"""A request that comes twice is carried out once."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest

from chainflow.api import idempotency
from chainflow.api.context import Context
from chainflow.api.runs import background
from chainflow.workspace.folder import Folder
from tests.needs.workspaces import DAILY, write_chain
from tests.web.actions.open_form import OpenForm
from tests.web.site import Site, bearer

# Each start is a new instance, so nothing but the key keeps it from being doubled.
EVER_NEW = "params: {at: {default: '{{ planned }}'}}"
SKIPPED = {"run": "true", "skip": True}


def post(site, path, body, key="k"):
    headers = bearer("operator") | {"Idempotency-Key": key}
    return site.app.test_client().post(f"/api/v1{path}", json=body, headers=headers)


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_requests_that_race_through_two_servers_get_one_answer(
    project, undriven, store, request, monkeypatch
):
    if store == "postgres":
        monkeypatch.setenv("CHAINFLOW_DB", request.getfixturevalue("postgres_store"))
        project.folder = Folder.at()
    project.one_step(SKIPPED)
    servers, together = [Site(project), Site(project)], Barrier(4)
    assert servers[0].call("/runs") == []
    find = idempotency._find

    def find_together(context, sent):
        found = find(context, sent)
        if context.request_key is None:
            together.wait(30)  # All have now seen that the key is new.
        return found

    for path, body in [("/chains/c/run", {}), ("/events", {"name": "go"}), ("/runs/1/stop", {})]:
        with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
            patch.setattr(idempotency, "_find", find_together)
            answers = list(pool.map(post, servers * 2, [path] * 4, [body] * 4, [path] * 4))
        answers.append(post(Site(project), path, body, path))
        assert len({(each.status_code, each.text, each.location) for each in answers}) == 1
        assert answers[0].status_code in (200, 201)
        assert sum("Idempotent-Replayed" in each.headers for each in answers) == 4
    assert len(servers[0].call("/runs")) == 1
    assert len(project.json("view", "events")) == 1
    assert (project.root / ".chainflow/state.db").exists() == (store == "sqlite")


def test_a_crash_after_the_work_is_finished_by_the_repeat(site, project, monkeypatch):
    project.one_step(SKIPPED)
    monkeypatch.setattr(idempotency, "ANSWER_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(background, "hand_over", lambda *_: 1 / 0)
        assert post(site, "/chains/c/run", {}).status_code == 500
    assert site.call("/runs/1")["state"] == "QUEUED"
    again = post(site, "/chains/c/run", {})
    assert (again.status_code, again.json["run"], "a process of its own" in again.json["message"]) == (
        201,
        1,
        True,
    )
    site.reaches(1, "SUCCEEDED")
    assert post(site, "/chains/c/run", {}).text == again.text


def test_a_key_serves_one_request_and_keeps_its_refusal(site, project, undriven):
    project.one_step(SKIPPED, "params: {n: {type: int}}")
    assert post(site, "/chains/c/run", {"params": {"n": "x"}}).status_code == 400
    assert post(site, "/chains/c/run", {"params": {"n": 1}, "plan": True}).status_code == 200
    assert post(site, "/chains/c/run", {"params": {"n": 1}}).status_code == 201
    for path, body in [("/chains/c/run", {"params": {"n": 2}}), ("/chains/c/disable", {})]:
        other = post(site, path, body)
        assert (other.status_code, "a different request" in other.json["error"]) == (409, True)

    site.call("/chains/c/disable", {})
    refusal = post(site, "/chains/c/run", {"params": {"n": 2}}, "second")
    assert "To enable it: POST /chains/c/enable" in refusal.json["error"]
    site.call("/chains/c/enable", {})
    assert post(site, "/chains/c/run", {"params": {"n": 2}}, "second").text == refusal.text
    assert [post(site, "/events", {"name": "go"}, key).status_code for key in ("", "x" * 256)] == [400, 400]
    assert len(site.call("/runs")) == 1


def test_keys_belong_to_their_sender_and_expire(project):
    project.one_step(SKIPPED)

    def send(user, key="k"):
        context = Context(project.folder, user)
        answer = idempotency.act_once(
            context,
            key,
            [],
            lambda: background.send_event(context, "go", "", {}, None, None),
            keeps_refusal=True,
        )
        return answer.body["event"]

    assert [send("a"), send("b"), send("a")] == [1, 2, 1]
    long_ago = f"'{datetime.now(UTC) - timedelta(days=1):%F %T}'"
    project.sql(f"UPDATE request_keys SET expires_at = {long_ago}")
    assert send("a") == 3
    assert project.sql("SELECT sender FROM request_keys") == [("a",)]
    project.sql(f"UPDATE request_keys SET expires_at = {long_ago}")
    project.cli("db", "purge", "--older-than", "1h")
    assert project.sql("SELECT sender FROM request_keys") == []


def test_a_resent_form_gives_its_first_answer(site, project, undriven):
    project.one_step(SKIPPED, EVER_NEW)
    form = OpenForm(site, "/chains/c/run")
    assert "Run 1 is started" in form.send()
    assert "Run 1 is started. It is handed to the scheduler. This form had been sent before" in form.send()
    assert "sent with other values before" in form.send({"reason": "changed my mind"}, 409)
    assert len(site.call("/runs")) == 1


def test_an_action_takes_nothing_in_its_address(site, project):
    project.one_step(SKIPPED)
    for path in ("/chains/c/run?plan=true", "/chains/c/disable?dry_run", "/events?name=go"):
        assert "takes nothing in its address" in site.call(path, {}, status=400)["error"]
    form = OpenForm(site, "/chains/c/run")
    form.path += "?plan=true"
    assert "Leave out 'plan'" in form.send(status=400)
    assert site.call("/runs") == []


def test_what_is_pasted_into_a_form_is_trimmed(site, project):
    project.one_step(SKIPPED, "params: {region: {}}")
    project.cli("run", "c", "-p", "region=north")
    for pasted in ("north ", "\u00a0north\r\n", "north\u200b"):
        refusal = OpenForm(site, "/chains/c/run").send({"p.region": pasted}, 409)
        assert "has already succeeded, as run 1. To redo it from nothing, tick “Redo it”" in refusal


@pytest.mark.slow
def test_every_action_is_answered_from_its_receipt(site, project, undriven, monkeypatch):
    write_chain(project, "ingest", job=DAILY)
    write_chain(project, "report", "needs: [ingest]")
    monkeypatch.setattr(idempotency, "ANSWER_SECONDS", 0)
    for path, body, keys in [
        ("/chains/report/run", {"params": {"day": "2020-02-01"}}, {"run"}),
        ("/runs/1/waive", {"waive": ["ingest"], "reason": "a holiday"}, {"run"}),
        ("/runs/1/alter", {"steps": ["s"], "flags": {"pause": True}, "resume": True}, {"run"}),
        ("/runs/1/resume", {}, {"run"}),
        ("/runs/1/stop", {}, {"run"}),
        ("/runs/1/abandon", {}, {"run"}),
        ("/chains/ingest/run", {"params": {"day": "2020-01-01"}, "downstream": True}, {"run", "correction"}),
        ("/jobs/ingest_job/backfill", {"from": "2020-03-01", "to": "2020-03-02"}, {"firings", "correction"}),
        ("/events", {"name": "go"}, {"event"}),
        ("/chains/ingest/disable", {}, set()),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(idempotency, "_save_answer", lambda *_: 1 / 0)
            assert post(site, path, body, path).status_code == 500, path
        logged = project.sql("SELECT count(*) FROM log")
        again = post(site, path, body, path)
        assert again.status_code in (200, 201), again.text
        assert keys | {"message"} <= again.json.keys()
        assert project.sql("SELECT count(*) FROM log") == logged
    assert len(site.call("/runs")) == 4
