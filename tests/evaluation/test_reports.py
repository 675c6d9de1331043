"""The training report."""

import re
import zlib

import numpy as np
import pytest

from marsrank.evaluation.assessment import assess
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.sample import later_events
from marsrank.events import format_time, now_ms
from marsrank.logs.options import ReadOptions
from marsrank.ranker.requests.query import Query
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank_train.config import TrainConfig
from marsrank_train.pipeline import train
from tests.evaluation.logs import timeline_of, write
from tests.running import marsrank
from tests.shops import generate

LONG = "Electronics > Computers <img src=x onerror=alert(1)> > "


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """What `train` printed, and its report, for five users and long names of categories."""
    folder, log = tmp_path_factory.mktemp("tiny"), generate(users=5, days=60)
    items = write(folder / "items.csv", [item | {"category": LONG + item["category"]} for item in log.items])
    events = write(folder / "events.csv", log.events)
    return marsrank("train", events, "--items", items, "--out", folder, "--epochs", 1), folder / "v1" / "report.html"


def test_the_terminal_and_the_report_say_the_same_of_a_tiny_log(page, tiny):
    printed, report = tiny
    page.goto(report.as_uri())
    assert "too small" in page.inner_text(".warning") and page.locator(".heat .empty").count() > 10
    terminal = " ".join(printed.split())
    shown = page.locator(".warning, section:has(.figures) :is(h2, p, tr), section:first-of-type p").all_inner_texts()
    assert len(shown) > 15 and not [text for text in shown if " ".join(text.split()) not in terminal]


@pytest.mark.parametrize("width", [375, 1280])
def test_a_report_fits_the_screen_and_shows_whole_names(page, tiny, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(tiny[1].as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    names = page.locator(".heat").first.locator("th[scope=row]")
    assert len(set(names.all_inner_texts())) == names.count() > 1
    assert LONG in names.first.inner_text() and page.locator("img").count() == 0
    assert page.locator("svg").evaluate_all("all => all.length > 3 && all.every(svg => svg.querySelector('polyline'))")
    assert page.locator("polyline").first.bounding_box()["width"] > 50
    assert names.evaluate_all("all => all.every(th => th.scrollWidth <= th.clientWidth + 1)")


def test_a_routes_decay_is_that_of_the_users_whom_it_serves(shop):
    timeline, folder = timeline_of(shop.log.events, shop.log.items), shop.models / "v1"
    start_ms, ranker = shop.log.events[-400]["timestamp"] * 1000, load_ranker(folder)
    users, times_ms = (
        column[later_events(timeline, start_ms)] for column in (timeline.events.user, timeline.events.time_ms)
    )
    queries = [
        Query(None, ["i1"], int(at), history=timeline.history(user, at))
        for user, at in zip(users, times_ms, strict=True)
    ]
    rates = [result.rates for result in ranker.answer(queries) if result.route == "sparse"]
    sparse = assess(measure([folder], timeline, start_ms), timeline).findings.decays[0]
    assert (sparse.route, sparse.requests) == ("sparse", len(rates)) and len(rates) < len(queries)
    assert np.array(sparse.rate_quantiles)[:, 2] == pytest.approx(np.median(rates, axis=0), rel=0.01)
    signals = {one.signal for one in read_card(folder).reference.distributions}
    assert signals == {"route", "unknown_items", "idle_days", "score", "lambda", "alpha"}


def test_a_report_names_its_version_log_and_date_and_counts_each_kind_of_row(page, tmp_path):
    log = generate(users=40, days=60, shown=5)
    stop = log.events[len(log.events) // 2]["timestamp"]
    rows = [row if row["timestamp"] < stop else row | {"label": ""} for row in log.events]
    rows = [row for row, shown in zip(rows, log.events, strict=True) if row["label"] != "" or shown["label"]]
    events, config = write(tmp_path / "spring.csv", rows), TrainConfig(epochs=1, final_epochs=0)
    (tmp_path / "v6").mkdir()
    before = format_time(now_ms())
    page.goto((tmp_path / train(events, None, tmp_path, config, ReadOptions()) / "report.html").as_uri())
    title, made = page.title().rsplit(", ", 1)
    assert title == page.inner_text("h1") == "Version v7, trained on spring.csv"
    assert before <= made <= format_time(now_ms()) and made in page.inner_text("body")
    skipped = [row["timestamp"] for row in rows if row["label"] == 0]
    text = page.inner_text("body")
    assert f"{len(rows):,} distinct rows: {len(rows) - len(skipped):,} chosen" in text
    assert f"{len(skipped):,} shown and not chosen, up to {format_time(max(skipped) * 1000)}" in text


def test_a_report_explains_its_symbols_and_colours_and_prints_them(page, tiny):
    page.goto(tiny[1].as_uri())
    assert re.search("k numbers .* λ is .* α is ", page.inner_text("body"))
    for figure in page.locator("figure:has(.heat)").all():
        values = figure.locator("td:not(.empty)").evaluate_all("cells => cells.map(cell => +cell.title)")
        assert list(map(float, figure.locator(".key").inner_text().split()[:2])) == [0, max(values)]
    # A PDF's drawing commands are compressed. One of them must fill with the heat maps' colour, 194 65 12.
    streams = re.findall(rb"FlateDecode[^>]*>> stream\n(.*?)\nendstream", page.pdf(print_background=False), re.S)
    cells = sum(len(re.findall(rb"\.7608 \.2549 \.0471 rg", zlib.decompress(stream))) for stream in streams)
    assert cells >= page.locator(".heat td:not(.empty)").count() / 2
