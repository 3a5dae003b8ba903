"""A real headless Chromium, and the real server for it to visit."""

import shutil
from contextlib import contextmanager

import pytest

from tests.servers import unavailable

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MS = 30_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed: there is no chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser,
    ):
        yield browser


@contextmanager
def visiting(browser, project):
    """Give what starts the server and opens its link. No page may raise, break the policy, or reach elsewhere."""
    faults = []
    with browser.new_context() as context:

        def visit(role, path=""):
            server = visit.server = project.spawn("web", "--port", 0)
            links = dict(server.stdout.readline().split() for _ in range(2))
            home, token = links[f"{role}:"].split("?")
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on(
                "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
            )
            page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
            page.goto(f"{home}{path}?{token}")
            assert page.url == home + path
            return page

        yield visit
    assert faults == []


def shows(locator, text):
    from playwright.sync_api import expect

    expect(locator).to_contain_text(text, timeout=PATIENCE_MS)


def press(page, name):
    page.get_by_role("link", name=name, exact=True).or_(
        page.get_by_role("button", name=name, exact=True)
    ).click()
