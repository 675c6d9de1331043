"""The console, the API page and the report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from marsrank_train.generated.shop import GeneratedLog
from tests.running import RunningService
from tests.shops import event, generate, publish

MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    """Fails the test on a script error, a dialog, or a request to anywhere but this machine."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        expect.set_options(timeout=30_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda one: one.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(one))
        yield page
        browser.close()
    assert not faults


def test_the_console_asks_for_the_key_ranks_and_follows_the_slider(page, own):
    with RunningService(**own, api_key="open sesame", read_key="scores only") as service:
        service.post_events([event(MARKUP, MARKUP), event(MARKUP, "i0")])
        page.goto(service.url)
        page.fill("#key", "scores only")
        page.click("text=Use key")
        expect(page.locator("body")).to_contain_text("a read-only key may not see")
        page.fill("#key", "open sesame")
        page.click("text=Use key")
        expect(page.locator("#version")).to_have_text("v1 is active")
        expect(page.locator("#events tr")).to_have_count(1 + 8)
        expect(page.locator("#drift-status")).to_have_text("too few samples")

        page.fill("#user", MARKUP)
        page.click("button:text('Rank')")
        expect(page.locator("#events")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
        weight = page.locator("#events tr:nth-child(2) td:nth-child(3)")
        assert float(weight.inner_text()) > 0.99
        page.locator("#days").fill("100")
        expect(page.locator("#ranking")).to_contain_text("▲")
        assert float(weight.inner_text()) < 0.2

        page.fill("#history", "i1, 2\ni2, 0.5\ni3, 40")
        page.click("button:text('Rank')")
        expect(page.locator("#reason")).to_contain_text("the user has 3 events")
        assert not any(one["samples"] for one in service.get("/v1/drift")["signals"])


def test_the_api_page_sends_its_examples(page, own):
    with RunningService(**own) as service:
        page.goto(f"{service.url}/docs")
        for operation in ("score", "rank", "events", "items", "get_user", "get_drift"):
            page.click(f"#{operation} button")
            expect(page.locator(f"#{operation} pre")).to_contain_text("200 {")


def test_the_report_draws_its_charts_and_keeps_text_as_text(page, tmp_path):
    log = generate(users=200)
    items = [row | {"category": MARKUP + row["category"]} for row in log.items]
    folder = publish(GeneratedLog(log.events, items), tmp_path, epochs=1, final_epochs=0, sparse_model="tin+mars")
    page.goto((folder / "report.html").as_uri())
    for title in ("Calibration", "Decay at the median rates", "The distribution of λ", "α against history length"):
        assert page.get_by_label(title).first.locator("polyline").first.bounding_box()["width"] > 0
    expect(page.locator(".heat").first).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
