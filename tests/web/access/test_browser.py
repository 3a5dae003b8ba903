"""A real browser signs in to the real server, through a provider that is not of our making."""

import json
import shutil
import socket
import subprocess

import pytest

from tests.browser import press, shows
from tests.project import eventually
from tests.servers import free_port, unavailable
from tests.web.site import FAILING

SETTINGS = """
sign_in:
  issuer: ISSUER
  client_id: chainflow
  client_secret: ${file:secret}
  claims: {groups: {batch: {role: operator}}}
"""
USERS = [
    {"sub": name, "email": f"{name}@example.com", "email_verified": True, "groups": [group]}
    for name, group in (("checker", "batch"), ("guest", "visitors"))
]


@pytest.fixture
def issuer():
    if not (program := shutil.which("oidc-provider-mock")):
        unavailable("there is no oidc-provider-mock on the PATH. `.ci/run` shows how to install it")
    port, users = free_port(), [f"--user-claims={json.dumps(user)}" for user in USERS]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [program, "--host=127.0.0.1", f"--port={port}", "--require-nonce=true", *users]
    ) as process:
        try:
            eventually(is_listening)
            # To a browser this is another site than the server's 127.0.0.1, as a provider is.
            yield f"http://localhost:{port}"
        finally:
            process.kill()


def test_a_browser_signs_in_through_a_provider_and_out_again(browser, project, issuer):
    project.chain(FAILING)
    project.write("secret", "the-secret-of-the-client")
    project.write("chainflow.yaml", SETTINGS.replace("ISSUER", issuer))
    home = project.spawn("web", "--port", 0, "--no-shared-tokens").stdout.readline().strip()
    with browser.new_context() as context:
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
