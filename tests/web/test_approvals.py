"""Approvals on the pages and by the API."""

from functools import partial
from pathlib import Path

import pytest

from tests.approvals.conftest import office  # noqa: F401
from tests.approvals.test_starters import assert_barred
from tests.browser import press, shows
from tests.web.site import MARKUP, TOKENS, hidden_fields, words

STEP = "/runs/1/steps/check"


@pytest.fixture
def tokens(office, project):  # noqa: F811
    office.start("-p", f"amount={MARKUP}")
    names = ("maker", "first", "second", "outsider")
    return TOKENS | {name: project.json("token", "create", name)["token"] for name in names}


@pytest.fixture
def call(site, tokens):
    def call(name, path, body=None, status=200, **headers):
        response = site.app.test_client().open(
            f"/api/v1{path}",
            method="GET" if body is None else "POST",
            json=body,
            headers={"Authorization": f"Bearer {tokens[name]}", **headers},
        )
        assert response.status_code == status, response.text
        return response.json if response.is_json else response.text

    return call


def signed_in(site, token):
    client = site.app.test_client()
    client.post("/sign-in", data={"token": token} | hidden_fields(client.get("/sign-in").text))
    return client


def test_by_the_api(office, project, tokens, call):  # noqa: F811
    for name in ("operator", "viewer", "maker", "outsider"):
        assert call(name, "/approvals") == []
        call(name, f"{STEP}/approve", {}, 403)
    call("outsider", f"{STEP}/approval/files/1", status=403)
    assert call("second", f"{STEP}/approval/files/1") == "sepa.xml"
    (asked,) = call("second", "/approvals")
    call("second", "/runs/1/steps/pay/approve", {}, 404)
    call("second", f"{STEP}/approve", {"fingerprint": "other"}, 409)
    body, key = {"fingerprint": asked["fingerprint"], "reason": "ok"}, {"Idempotency-Key": "k"}
    assert call("second", f"{STEP}/approve", body, **key) == call("second", f"{STEP}/approve", body, **key)
    tokens["second again"] = project.json("token", "create", "SECOND")["token"]
    assert "counts once" in call("second again", f"{STEP}/approve", body, 409)["error"]

    project.write("sepa.xml", "more")
    call("first", f"{STEP}/approval/files/1", status=409)
    assert "sepa.xml has changed" in call("first", f"{STEP}/approve", {}, 409)["error"]
    now = call("first", f"{STEP}/approval")
    call("first", f"{STEP}/reject", {"fingerprint": now["fingerprint"], "reason": "it has changed"})
    assert office.ends() == 125


def test_a_key_is_one_persons_and_is_not_answered_once_their_access_has_changed(office, call):  # noqa: F811
    send = partial(call, path=f"{STEP}/approve", body={}, **{"Idempotency-Key": "k"})
    assert send("first")["approved_by"] == ["first"]
    assert send("second")["approved_by"] == ["first", "second"]
    office.edit("viewer, groups: [Finance]", "viewer", "chainflow.yaml")
    assert "is not repeated" in send("second", status=403)["error"]
    assert send("first")["approved_by"] == ["first"]
    office.edit("first: {role: operator", "first: {role: none", "chainflow.yaml")
    send("first", status=401)


def test_a_rejection_by_the_api_counts_without_a_reason(call):
    assert call("first", f"{STEP}/reject", {})["summary"] == "rejected by first: no reason given"


@pytest.mark.slow
def test_whoever_runs_its_job_under_a_scheduler_cannot_decide(office, project, site):  # noqa: F811
    office.edit("steps:", "jobs: {yearly: {schedule: '@yearly'}}\nsteps:")
    office.until(lambda: project.sql("SELECT name FROM jobs"))
    headers = {"Authorization": f"Bearer {project.json('token', 'create', 'first')['token']}"}
    assert site.app.test_client().post("/api/v1/jobs/yearly/run", headers=headers).status_code == 201
    assert_barred(office, "first")


def test_on_the_page(project, site, tokens):
    client = signed_in(site, tokens["second"])
    for path in ("/", "/approvals", "/runs/1", STEP):
        assert f'href="{STEP}/approval"' in client.get(path).text
    page = client.get(f"{STEP}/approval").text
    assert "<script>document" not in page
    project.write("sepa.xml", "more")
    refused = client.post(f"{STEP}/approval", data=hidden_fields(page) | {"decision": "approve"})
    assert (refused.status_code, "sepa.xml has changed" in refused.text) == (409, True)
    form = hidden_fields(refused.text) | {"decision": "approve"}
    assert client.post(f"{STEP}/approval", data=form | {"confirm": ""}).status_code == 409
    for _ in range(2):
        sent = client.post(f"{STEP}/approval", data=form, follow_redirects=True)
        assert "It waits for 1 more of finance" in words(sent.text)
    assert "never a shared token" in site.page(f"{STEP}/approval")


def test_on_the_command_line_a_personal_token_says_who_decides(office, project, tokens, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CHAINFLOW_TOKEN", tokens["operator"])
    assert "CHAINFLOW_TOKEN" in office.cli("third", "approve", 1, "check", code=4)
    monkeypatch.setenv("CHAINFLOW_TOKEN", tokens["first"])
    office.cli("oncall", "approve", 1, "check")
    assert office.view().approved_by == ["first"]
    office.stop()
    project.one_step({"shell": 'test -z "$CHAINFLOW_TOKEN"'})
    assert project.json("run", "c", "--again")["audit"][0]["user"] == "first"


@pytest.mark.slow
def test_in_a_browser_on_a_phone(office, tokens, visit):  # noqa: F811
    page = visit("viewer")
    page.set_viewport_size({"width": 390, "height": 800})
    press(page, "Sign out")
    page.locator("[name=token]").fill(tokens["second"])
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Pay <").click()
    shows(page.locator("#text"), MARKUP)
    assert page.evaluate(Path(__file__).with_name("layout_faults.js").read_text()) == []
    with page.expect_download() as download:
        press(page, "sepa.xml")
    assert download.value.path().read_text() == "sepa.xml"
    press(page, "Approve")
    shows(page.locator("main"), "It waits for 1 more of finance")
    assert office.view().approved_by == ["second"]
