from tests.results.journals import GeneratedJournal
from tests.running import marsrank

SHELF, ARMS = "<script>alert(1)</script>", ("[bold]old\x9b2J", '"><img src=x onerror=alert(1)>', "n" * 64)


def test_the_page_has_charts_fits_a_phone_and_keeps_names_as_text(page, tmp_path):
    journal = GeneratedJournal(tmp_path / "journal")
    journal.crowd(3000, (0.1, 0.3, 0.1), shares=(0.4, 0.3, 0.3), arms=ARMS, shelf=SHELF)
    printed = marsrank("results", "--journal", journal.written(), "--out", tmp_path / "results.html")
    assert "[bold]old\\x9b2J" in printed and "\x9b" not in printed

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((tmp_path / "results.html").as_uri())
    assert SHELF in page.inner_text("h2") and f"{ARMS[1]!r} wins" in page.inner_text(".verdict")
    assert [page.locator(what).count() for what in ("script, img", ".bar", "svg polyline")] == [0, 3, 2]
    assert page.evaluate("document.documentElement.scrollWidth") == 375
