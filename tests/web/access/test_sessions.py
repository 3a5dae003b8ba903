"""Personal tokens and sessions, and each way in which access ends at once."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from chainflow.protocols.environment import utc_now
from chainflow.workspace import folder_cache
from chainflow.workspace.folder import Folder
from tests.web.site import FAILING, TOKENS, Site, bearer, hidden_fields, words

NAME = "checker@example.com"
PEOPLE = f"people:\n  {NAME}: {{role: operator}}\n"


@pytest.fixture
def token(project):
    project.chain(FAILING)
    project.write("chainflow.yaml", PEOPLE)
    return project.json("token", "create", NAME.upper())["token"]


def signed_in(site, token):
    client = site.app.test_client()
    assert client.post("/sign-in", data={"token": token}).status_code == 303
    return client


def copy_of(client, site):
    """Take the cookie of a session to another browser, and to any server."""
    copy, cookie = site.app.test_client(), client.get_cookie("chainflow-session-8080")
    copy.set_cookie(cookie.key, cookie.value)
    return copy


def statuses(client, token):
    by_token = client.get("/api/v1/jobs", headers={"Authorization": f"Bearer {token}"})
    return client.get("/jobs").status_code, by_token.status_code


def move_clock(monkeypatch, **span):
    monkeypatch.setattr("chainflow.web.app.utc_now", lambda: utc_now() + timedelta(**span))


def test_the_audit_trail_names_the_person_and_the_store_holds_no_secret(site, project, token):
    client = signed_in(site, token)
    cookie = client.get_cookie("chainflow-session-8080").value
    form = hidden_fields(client.get("/jobs/nightly/disable").text)
    assert client.post("/jobs/nightly/disable", data=form).status_code == 303
    client.post("/api/v1/jobs/nightly/enable", json={}, headers={"Authorization": f"Bearer {token}"})
    trail = project.sql(f"SELECT operation FROM log WHERE user_name = '{NAME}' ORDER BY id")
    assert trail == [("SIGN_IN",), ("DISABLE",), ("ENABLE",)]
    stored = b"".join(file.read_bytes() for file in (project.root / ".chainflow").glob("state.db*"))
    assert NAME.encode() in stored
    assert not [secret for secret in (token[-32:], cookie) if secret.encode() in stored]
    assert (
        project.sql(
            "SELECT name FROM sqlite_master WHERE type = 'view' AND (sql LIKE '%personal_tokens%' OR sql LIKE '%web_sessions%')"
        )
        == []
    )


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_copied_cookie_is_dead_after_sign_out_on_every_server(site, project, token, is_shared):
    token = TOKENS["operator"] if is_shared else token
    client, elsewhere = signed_in(site, token), signed_in(site, token)
    copy = copy_of(client, Site(project))
    assert copy.get("/jobs").status_code == 200
    assert client.post("/sign-out").status_code == 403
    client.post("/sign-out", data=hidden_fields(client.get("/jobs").text))
    assert (copy.get("/jobs").status_code, elsewhere.get("/jobs").status_code) == (401, 200)


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_revoking_a_token_ends_it_and_its_sessions_and_no_others(project, request, monkeypatch, store):
    if store == "postgresql":
        monkeypatch.setenv("CHAINFLOW_DB", url := request.getfixturevalue("postgres_store"))
        project.folder = Folder(project.root, url)
    token, site = request.getfixturevalue("token"), Site(project)
    second, third = (project.json("token", "create", NAME) for _ in range(2))
    clients = {each: signed_in(site, each) for each in (token, second["token"], third["token"])}
    for wanted, expected in [(second["id"], [200, 401, 200]), (token, [401, 401, 200]), (NAME, [401] * 3)]:
        assert project.cli("token", "revoke", wanted).output == "Revoked 1 token, and ended 1 session.\n"
        assert [statuses(client, each) for each, client in clients.items()] == [(s, s) for s in expected]
    assert token not in project.cli("token", "revoke", token, code=2).output


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ("people: {}", 401),
        (PEOPLE.replace("operator", "none"), 401),
        ("people: {other: {role: viewer}", 503),
        (PEOPLE.replace("operator", "nobody"), 503),
        (PEOPLE + "pools: {a: 0}", 503),
        (PEOPLE + PEOPLE.replace("operator", "none"), 503),
    ],
)
def test_an_edit_holds_at_once_and_a_bad_one_lets_no_person_in(
    site, project, token, monkeypatch, settings, status
):
    # As in a large workspace, whose files a server looks at only now and then.
    monkeypatch.setattr(folder_cache, "FEW_FILES", 0)
    monkeypatch.setattr(folder_cache.FolderWatcher, "_poll", lambda self: None)
    client = signed_in(site, token)
    assert statuses(client, token) == (200, 200)
    project.write("chainflow.yaml", settings)
    assert statuses(client, token) == (status, status)
    assert site.app.test_client().post("/sign-in", data={"token": token}).status_code == status
    assert statuses(signed_in(site, TOKENS["viewer"]), TOKENS["viewer"]) == (200, 200)
    assert project.json("token", "list")[0]["state"] == "LOCKED_OUT"


def test_a_lowered_role_refuses_a_form_that_is_already_open(site, project, token):
    client = signed_in(site, token)
    form = hidden_fields(client.get("/jobs/nightly/disable").text)
    project.write("chainflow.yaml", PEOPLE.replace("operator", "viewer"))
    response = client.post("/jobs/nightly/disable", data=form)
    assert (response.status_code, f"{NAME} is a viewer" in response.text) == (403, True)


def test_sessions_and_tokens_expire_and_are_purged(site, project, token, monkeypatch):
    short = project.json("token", "create", NAME, "--expires", "1h")["token"]
    clients = {each: signed_in(site, each) for each in (short, token, TOKENS["viewer"])}
    for span, expected in [
        ({"hours": 2}, [(401, 401), (200, 200), (200, 200)]),
        ({"hours": 13}, [(401, 401), (401, 200), (200, 200)]),
        ({"days": 91}, [(401, 401), (401, 401), (401, 200)]),
    ]:
        move_clock(monkeypatch, **span)
        assert [statuses(client, each) for each, client in clients.items()] == expected
    client = signed_in(site, TOKENS["viewer"])
    client.post("/sign-out", data=hidden_fields(client.get("/jobs").text))
    assert project.sql("SELECT count(*) FROM web_sessions") == [(1,)]
    for table in ("personal_tokens", "web_sessions"):
        project.sql(f"UPDATE {table} SET expires_at = '2020-01-01 00:00:00.000000'")
    assert {each["state"] for each in project.json("token", "list")} == {"EXPIRED"}
    project.cli("db", "purge", "--older-than", "1d")
    assert project.sql("SELECT digest FROM personal_tokens UNION SELECT digest FROM web_sessions") == []


def test_the_shared_tokens_can_be_changed_or_switched_off(site, project, token):
    shared, personal = site.signed_in(), signed_in(site, token)
    for tokens in (TOKENS | {"viewer": "another-token-of-a-viewer"}, {}):
        other = Site(project, tokens=tokens)
        assert copy_of(shared, other).get("/jobs").status_code == 401
        assert statuses(copy_of(personal, other), token) == (200, 200)
    for header in (bearer("operator"), {"Authorization": "Bearer "}):
        assert other.app.test_client().get("/api/v1/jobs", headers=header).status_code == 401
    assert "only personal ones" in words(other.app.test_client().get(f"/?token={TOKENS['operator']}").text)
    project.write("chainflow.yaml", "")
    assert "nobody could sign in" in project.cli("web", "--no-shared-tokens", code=2).output


def test_a_shared_token_signs_in_while_the_store_cannot_be_written(site, project, token, monkeypatch):
    assert site.call("/jobs")
    monkeypatch.setattr("chainflow.store.backends.sqlite.BUSY_SECONDS", 0.05)
    site = Site(project)
    with closing(sqlite3.connect(project.root / ".chainflow/state.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        client = signed_in(site, TOKENS["viewer"])
        response = client.post("/sign-out", data=hidden_fields(client.get("/runs").text))
        assert "a copy of the cookie would still work" in words(response.text)
        assert client.get("/runs").status_code == 401


@pytest.mark.parametrize("change", [("viewer.", "operator."), (".1", ".9"), (".", ".é")])
def test_a_shared_cookie_cannot_be_changed(site, token, change):
    client = signed_in(site, TOKENS["viewer"])
    cookie = client.get_cookie("chainflow-session-8080")
    client.set_cookie(cookie.key, cookie.value.replace(*change, 1))
    assert client.get("/jobs").status_code == 401


def test_opening_a_shared_link_again_keeps_the_session(site, token):
    client = site.signed_in()
    form = hidden_fields(client.get("/jobs/nightly/disable").text)
    client.get(f"/?token={TOKENS['operator']}")
    assert client.post("/jobs/nightly/disable", data=form).status_code == 303


def test_a_backup_keeps_tokens_and_no_session(site, project, token):
    client = signed_in(site, token)
    project.cli("db", "backup", "copy.db")
    shutil.copy(project.root / "copy.db", project.root / ".chainflow/state.db")
    assert statuses(client, token) == (401, 200)


def test_a_stranger_is_not_told_where_the_store_was(site, project, token):
    assert site.call("/jobs")
    (project.root / ".chainflow/state.db").unlink()
    response = site.app.test_client().get("/api/v1/jobs", headers={"Authorization": "Bearer chainflow_x"})
    assert (response.status_code, "state.db" in response.text) == (503, False)
    assert not (project.root / ".chainflow/state.db").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cheker@example.com"], f"Did you mean '{NAME}'"),
        ([NAME, "--expires", "367d"], "at most 366d"),
        ([NAME, "--expires", "0"], "at most 366d"),
        ([NAME, "--expires", "never"], "not a span of time"),
    ],
)
def test_a_token_needs_a_person_and_an_expiry(project, token, arguments, message):
    assert message in project.cli("token", "create", *arguments, code=2).output
    listed = project.cli("token", "list").output
    assert (listed.count(NAME), token[-32:] in listed) == (1, False)
