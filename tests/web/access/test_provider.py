"""Signing in through an OpenID provider: who gets in, and which answers are refused."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest

from chainflow.web.access.provider import MOST_AT_ONCE
from chainflow.web.address import Address, read_url
from tests.project import eventually
from tests.web.access.provider import CLIENT_SECRET, SIGNERS, Provider
from tests.web.site import FAILING, Site, words

SETTINGS = """
people:
  Checker@example.com: {role: operator}
sign_in:
  issuer: ISSUER
  client_id: chainflow
  client_secret: ${file:secret}
  claims:
    groups:
      staff: {role: viewer}
"""
STAFF = {"email": "clerk@example.com", "groups": ["staff"]}


@pytest.fixture
def provider(project):
    with Provider().serving() as provider:
        project.chain(FAILING)
        project.write("secret", CLIENT_SECRET)
        project.write("chainflow.yaml", SETTINGS.replace("ISSUER", provider.issuer))
        yield provider


def sign_in(site, provider, claims=(), page="", **answer):
    client = site.app.test_client()
    url = client.get("/sign-in/provider", query_string={"next": page}).location
    answer = provider.authorize(url, dict(claims)) | answer
    return client, client.get("/sign-in/callback", query_string=answer)


def assert_refused(attempt, status, message):
    client, response = attempt
    assert (response.status_code, message in response.text) == (status, True), words(response.text)
    assert client.get("/jobs").status_code == 401


def edit(project, old, new):
    project.write("chainflow.yaml", project.read("chainflow.yaml").replace(old, new))


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_listed_person_comes_back_to_their_page(site, provider, project, method):
    provider.configuration = {"token_endpoint_auth_methods_supported": [method]}
    client, response = sign_in(site, provider, page="jobs?q=night")
    assert response.location == "/jobs?q=night"
    assert "Checker@example.com operator" in words(client.get("/jobs").text)
    assert project.sql("SELECT operation, user_name FROM log") == [("SIGN_IN", "Checker@example.com")]


@pytest.mark.parametrize(
    ("claim", "value", "message"),
    [
        ("nonce", "another", "nonce"),
        ("nonce", None, "nonce"),
        ("aud", "another", "aud"),
        ("aud", ["chainflow", "another"], "azp"),
        ("iss", "https://elsewhere.invalid", "iss"),
        ("exp", int(time.time()) - 60, "expired"),
        ("exp", None, "exp"),
    ],
    ids=lambda value: "a time" if isinstance(value, int) else None,
)
def test_a_wrong_claim_is_refused(site, provider, claim, value, message):
    attempt = sign_in(site, provider, {claim: value})
    assert_refused(attempt, 401, "answer was refused")
    assert message in attempt[1].text.partition("was refused (")[2].partition(")")[0]


@pytest.mark.parametrize("signer", sorted(SIGNERS.keys() - {"right"}))
def test_a_wrong_signature_is_refused(site, provider, signer):
    provider.signer = signer
    assert_refused(sign_in(site, provider), 401, "answer was refused")


def test_a_wrong_state_is_refused_and_so_is_the_answer_to_another_browser(site, provider):
    for state in ("another", "", "é"):
        assert_refused(sign_in(site, provider, state=state), 401, "begun in this browser")
    answer = provider.authorize(site.app.test_client().get("/sign-in/provider").location, {})
    other = site.app.test_client()
    assert_refused((other, other.get("/sign-in/callback", query_string=answer)), 401, "begun in this browser")
    assert_refused(sign_in(site, provider, code=answer["code"]), 401, "invalid_grant")
    assert_refused(sign_in(site, provider, error="access_denied"), 401, "access_denied")


@pytest.mark.parametrize(
    "configuration",
    [
        {"issuer": "https://elsewhere.invalid"},
        {"authorization_endpoint": "http://elsewhere.invalid/authorize"},
    ],
)
def test_a_doubtful_configuration_is_refused(site, provider, configuration):
    provider.configuration = configuration
    client = site.app.test_client()
    assert_refused((client, client.get("/sign-in/provider")), 401, "answer was refused")


def test_claims_that_name_nobody_give_nothing(site, provider):
    assert_refused(sign_in(site, provider, STAFF | {"groups": ["guests"]}), 403, "you have no role here")
    for verified in (False, "false", None):
        assert_refused(sign_in(site, provider, {"email_verified": verified}), 403, "has verified the address")
    for name in (None, ["checker@example.com"], "web:operator"):
        assert_refused(sign_in(site, provider, STAFF | {"email": name}), 403, "no name that can be used")


def test_what_the_id_token_lacks_is_asked_for(site, provider):
    provider.userinfo = STAFF | {"email_verified": True}
    thin = {"email": None, "email_verified": None}
    assert "clerk@example.com viewer" in words(sign_in(site, provider, thin)[0].get("/jobs").text)
    assert_refused(sign_in(site, provider, {"email_verified": None}), 403, "has verified the address")
    provider.userinfo["sub"] = "2"
    assert_refused(sign_in(site, provider, thin), 401, "answer was refused")


@pytest.mark.parametrize(
    ("claims", "old", "new"),
    [
        (STAFF, "people:", "people:\n  CLERK@example.com: {role: none}"),
        (STAFF, "staff:", "others:"),
        (STAFF, "issuer: http://127.0.0.1", "issuer: http://localhost"),
        ({"groups": ["staff"]}, "Checker@", "another@"),
    ],
)
def test_an_edit_ends_access_at_once(site, provider, project, claims, old, new):
    client, _ = sign_in(site, provider, claims)
    assert client.get("/jobs").status_code == 200
    edit(project, old, new)
    assert client.get("/jobs").status_code == 401


def test_revoking_a_name_ends_a_session_from_the_provider(site, provider, project):
    client, _ = sign_in(site, provider, STAFF)
    assert project.json("token", "revoke", "Clerk@example.com") == {"revoked": [], "sessions": 1}
    assert client.get("/jobs").status_code == 401


def test_behind_a_proxy_the_way_back_is_the_public_address_of_any_server(provider, project):
    url = read_url("https://ops.example/flow")
    one, other = (Site(project, Address("127.0.0.1", port, url), tokens={}).app for port in (8080, 8081))
    inside = {"base_url": "https://localhost/flow"}
    assert (
        'href="https://ops.example/flow/sign-in/provider?next=jobs"'
        in one.test_client().get("/jobs", **inside).text
    )
    for page, back in [
        ("jobs", "/flow/jobs"),
        ("//elsewhere.invalid", "/flow/elsewhere.invalid"),
        ("%2E./x", "/flow/"),
    ]:
        away = one.test_client().get("/sign-in/provider", query_string={"next": page}, **inside)
        assert parse_qs(urlsplit(away.location).query)["redirect_uri"] == [
            "https://ops.example/flow/sign-in/callback"
        ]
        cookie, answer = away.headers["Set-Cookie"], provider.authorize(away.location, {})
        assert {"Secure", "HttpOnly", "Path=/flow"} <= set(cookie.split("; "))
        response = other.test_client(use_cookies=False).get(
            "/sign-in/callback", query_string=answer, headers={"Cookie": cookie.partition(";")[0]}, **inside
        )
        assert response.location == back


def test_a_server_in_the_clear_sends_nobody_to_the_provider(provider, project):
    site = Site(project, Address("127.0.0.1", 8080, read_url("http://ops.example")))
    assert "needs an https --url" in site.app.test_client().get("/sign-in/provider").text


def test_a_provider_that_hangs_or_is_down_holds_up_nothing_else(site, provider):
    client, _ = sign_in(site, provider)
    waiting, go_on = [], threading.Event()

    def hang():
        waiting.append(1)
        go_on.wait(30)

    provider.before_answering = hang

    def begin(_=None):
        return site.app.test_client().get("/sign-in/provider")

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        pool.map(begin, range(MOST_AT_ONCE))
        eventually(lambda: len(waiting) == MOST_AT_ONCE)
        one_more = begin()
        go_on.set()
    assert (one_more.status_code, len(waiting)) == (503, MOST_AT_ONCE)
    provider.stop()
    assert (begin().status_code, "provider does not answer" in begin().text) == (503, True)
    assert client.get("/jobs").status_code == 200


def test_a_secret_that_is_wrong_or_missing_is_named_and_never_shown(site, provider, project, caplog):
    project.write("secret", "not-the-right-one")
    attempt = sign_in(site, provider)
    assert_refused(attempt, 401, "invalid_client")
    assert "not-the-right-one" not in attempt[1].text + caplog.text
    (project.root / "secret").unlink()
    assert "cannot read its client_secret" in site.app.test_client().get("/sign-in/provider").text


def test_a_step_that_prints_the_secret_has_it_masked(provider, project):
    project.one_step({"shell": "cat secret"})
    project.cli("run", "c")
    log = project.cli("logs", "1").output
    assert ("***" in log, CLIENT_SECRET in log) == (True, False)
