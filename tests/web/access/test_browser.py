"""A real browser signs in to the real server, through a provider that is not of our making."""

from operator import attrgetter

from authlib.oauth2.rfc6749 import OAuth2Request
from oidc_provider_mock import User, run_server_in_thread

from tests.browser import press, shows
from tests.web.site import FAILING

SETTINGS = """
sign_in:
  issuer: http://localhost:PORT
  client_id: chainflow
  client_secret: ${file:secret}
  claims: {groups: {batch: {role: operator}}}
"""
USERS = [
    User(sub=name, claims={"email": f"{name}@example.com", "email_verified": True, "groups": [group]})
    for name, group in (("checker", "batch"), ("guest", "visitors"))
]


def test_a_browser_signs_in_through_a_provider_and_out_again(browser, project, monkeypatch):
    # The provider's last release for Python 3.11 reads these where Authlib had them before 1.10.
    for name in ("redirect_uri", "data"):
        monkeypatch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    with run_server_in_thread(user_claims=USERS) as provider, browser.new_context() as context:
        project.chain(FAILING)
        project.write("secret", "the-secret-of-the-client")
        project.write("chainflow.yaml", SETTINGS.replace("PORT", str(provider.server_port)))
        # Only the provider is to have that leave.
        with monkeypatch.context() as plain:
            plain.delenv("AUTHLIB_INSECURE_TRANSPORT")
            home = project.spawn("web", "--port", 0, "--no-shared-tokens").stdout.readline().strip()
        # The provider's page would fetch its styles from the internet.
        context.route("https://**", lambda route: route.abort())
        page = context.new_page()
        page.goto(f"{home}jobs")
        press(page, "Sign in with localhost")
        press(page, "guest")
        shows(page.get_by_role("alert"), "guest@example.com, but you have no role here")
        press(page, "Sign in with localhost")
        press(page, "checker")
        shows(page.locator(".who"), "checker@example.com")
        assert page.url == f"{home}jobs"
        cookies = context.cookies()
        press(page, "Sign out")
        shows(page.locator("h1"), "Sign in")
        context.add_cookies(cookies)
        assert page.goto(home).status == 401
