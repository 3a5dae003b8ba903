"""A real headless Chromium."""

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
def watched_page(browser, home, **options):
    """Give a page of a new profile. None of its pages may raise, break the policy, or reach elsewhere."""
    faults = []
    with browser.new_context(**options) as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        context.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        yield context.new_page()
    assert faults == []


def shows(locator, text):
    from playwright.sync_api import expect

    expect(locator).to_contain_text(text, timeout=PATIENCE_MS)


def press(page, name):
    page.get_by_role("link", name=name, exact=True).or_(
        page.get_by_role("button", name=name, exact=True)
    ).click()
