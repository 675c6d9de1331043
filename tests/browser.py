"""Fixtures for a real browser: Chromium, as the system's package installs it."""

import shutil

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OWN = ("http://127.0.0.1:", "file:", "data:", "blob:")


@pytest.fixture(scope="module")
def browser():
    """One for each module: while Playwright runs, its event loop keeps other tests from starting theirs."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, a breach of the page's policy, or a request to another host."""
    faults = []
    page = browser.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(OWN) or faults.append(request))
    yield page
    page.close()
    assert not faults
