import re

import pytest

from chainflow.protocols.errors import BadInput
from chainflow.web.access import Role, Tokens
from chainflow.web.address import Address, read_url
from tests.web.site import FAILING, STALLING, TOKENS, Site, bearer, hidden_fields

SAMPLES = {
    "run": "1",
    "name": "c",
    "step": "load",
    "kind": "chain",
    "number": 1,
    "day": "2026-01-31",
    "file": "rejects.csv",
    "filename": "style.css",
}


def every_route(site, method):
    for rule in site.app.url_map.iter_rules():
        if method in rule.methods:
            verbs = re.search(r"any\(([^)]*)\):verb", rule.rule)
            for verb in verbs[1].split(", ") if verbs else [None]:
                values = {name: SAMPLES.get(name, verb) for name in rule.arguments}
                yield site.app.url_map.bind("localhost").build(rule.endpoint, values, method)


@pytest.fixture
def stalled(project):
    project.chain(STALLING)
    project.cli("run", "c", code=3)
    before = project.sql("SELECT * FROM log")
    yield
    assert project.sql("SELECT * FROM log") == before


def test_without_a_token_only_health_and_styles_are_served(site, stalled):
    client = site.app.test_client()
    answers = {
        (method, path): client.open(path, method=method).status_code
        for method in ("GET", "POST")
        for path in every_route(site, method)
    }
    assert len(answers) > 40
    assert {key for key, status in answers.items() if status != 401} == {
        ("GET", "/healthz"),
        # These answer 404, since the workspace names no provider.
        ("GET", "/sign-in/provider"),
        ("GET", "/sign-in/callback"),
        ("GET", "/static/style.css"),
    }


def test_a_viewer_is_refused_every_action(site, stalled):
    client = site.signed_in("viewer")
    form = hidden_fields(client.get("/").text)
    actions = [path for path in every_route(site, "POST") if not path.startswith("/sign-")]
    assert len(actions) == 25
    for path in actions:
        response = client.post(path, data=form, headers=bearer("viewer"))
        why = "never a shared token" if "/steps/" in path else "can look, but not act"
        assert (response.status_code, why in response.text) == (403, True), path


def test_an_action_needs_the_forms_own_secret_and_origin(site, stalled):
    client = site.signed_in()
    ours, anothers = (hidden_fields(each.get("/").text) for each in (client, site.signed_in()))
    for form, origin in [
        ({}, "same-origin"),
        ({"csrf": "é"}, "same-origin"),
        (anothers, "same-origin"),
        (ours, "same-site"),
    ]:
        assert client.post("/runs/1/stop", data=form, headers={"Sec-Fetch-Site": origin}).status_code == 403
    assert client.post(f"/runs/1/stop?token={TOKENS['operator']}").status_code == 303
    assert client.get("/runs/1/stop").status_code == 200


def test_a_cookie_does_not_open_the_api(site, stalled):
    response = site.signed_in().post("/api/v1/runs/1/stop")
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_a_link_signs_in_and_leaves_no_token_behind(site):
    response = site.app.test_client().get(f"/runs?chain=c&token={TOKENS['viewer']}")
    assert response.location == "/runs?chain=c"
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=Lax" in cookie
    assert TOKENS["viewer"] not in cookie


@pytest.mark.parametrize(
    "page", ["//elsewhere.invalid", "/\\elsewhere.invalid", "\t/elsewhere.invalid", "a\r\nb"]
)
def test_signing_in_leads_only_to_our_own_pages(site, page):
    response = site.app.test_client().post("/sign-in", data={"token": f" {TOKENS['viewer']}\n", "next": page})
    assert response.location in ("/", "/elsewhere.invalid")


def test_a_wrong_token_is_named_and_signing_out_ends_the_session(site, project):
    project.chain(FAILING)
    assert "not a token of this server" in site.app.test_client().get("/?token=é").text
    client = site.signed_in()
    client.post("/sign-out", data=hidden_fields(client.get("/").text))
    assert client.get("/").status_code == 401


def test_another_host_name_is_refused_even_with_a_token(site, project):
    project.chain(FAILING)
    for path in ("/api/v1/jobs", f"/?token={TOKENS['operator']}", "/sign-in"):
        response = site.app.test_client().get(path, headers=bearer("operator") | {"Host": "rebound.invalid"})
        assert (response.status_code, "--url" in response.text) == (400, True)


@pytest.mark.parametrize(
    ("host", "url", "header", "answers"),
    [
        ("127.0.0.1", None, "localhost:9000", True),
        ("127.0.0.1", None, "[::1]:8080", True),
        ("127.0.0.1", None, "192.0.2.7", False),
        ("127.0.0.1", None, "localhost.rebound.invalid", False),
        ("127.0.0.1", None, "[", False),
        ("127.0.0.1", "https://Ops.example/flow", "ops.example", True),
        ("0.0.0.0", None, "192.0.2.7:8080", True),
        ("0.0.0.0", None, "rebound.invalid", False),
    ],
)
def test_the_names_that_it_answers_to(host, url, header, answers):
    assert Address(host, 8080, url and read_url(url)).accepts_host(header) is answers


def test_behind_tls_the_cookie_is_secure(project):
    site = Site(project, Address("127.0.0.1", 8080, read_url("https://ops.example")))
    assert "Secure" in site.app.test_client().get(f"/?token={TOKENS['viewer']}").headers["Set-Cookie"]


def test_every_answer_carries_the_policy(site, project):
    project.chain(FAILING)
    for path in ("/", "/nowhere", "/api/v1/jobs", "/static/icon.svg"):
        policy = site.signed_in().get(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_only_a_listed_name_can_be_run_and_never_a_path(site, project):
    project.chain(FAILING)
    project.write("stray.yaml", STALLING)
    for name in ("stray.yaml", "chains%252Fc.yaml"):
        assert "there is no chain" in site.call(f"/chains/{name}/run", {}, status=404)["error"]


def test_tokens_are_taken_out_of_the_environment_and_must_be_long_and_differ():
    environment = {Role.VIEWER.variable: "x" * 16 + "\n"}
    tokens = Tokens.pop_from(environment)
    assert (environment, tokens.role_of("x" * 16), tokens.role_of("")) == ({}, Role.VIEWER, None)
    assert tokens.by_role[Role.OPERATOR] != Tokens.pop_from({}).by_role[Role.OPERATOR]
    with pytest.raises(BadInput, match="16 or more"):
        Tokens.pop_from({Role.OPERATOR.variable: "secret"})
    with pytest.raises(BadInput, match="are the same"):
        Tokens.pop_from({role.variable: "x" * 16 for role in Role})
