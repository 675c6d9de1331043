"""The training report and experiments."""

import re

import numpy as np
import pytest

from marsrank.evaluation.assessment import assess
from marsrank.evaluation.sample import later_events
from marsrank.ranker.requests.query import Query
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank_train.experiment.runs import Gains, Run, lead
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
    sparse = assess(folder, timeline, start_ms).findings.decays[0]
    assert (sparse.route, sparse.requests) == ("sparse", len(rates)) and len(rates) < len(queries)
    assert np.array(sparse.rate_quantiles)[:, 2] == pytest.approx(np.median(rates, axis=0), rel=0.01)
    signals = {one.signal for one in read_card(folder).reference.distributions}
    assert signals == {"route", "unknown_items", "idle_days", "score", "lambda", "alpha"}


def test_an_experiment_resumes_names_the_best_and_labels_each_chart(tmp_path):
    events, items = generate(users=150).write(tmp_path)
    command = ("experiment", events, "--items", items, "--epochs", 1, "--seeds", 1, "--out", tmp_path / "out")
    only = ("--only", "dnn,dnn+mars,tin,tin-tte-p,fixed-rate-0.1")
    first = marsrank(*command, *only)
    assert "4 runs to do" in first and "What MARS adds" in first
    values = {name: float(value) for name, value in re.findall(r"^ +(\S+) +(0\.\d{4}) +(?:best|\S+ ±)", first, re.M)}
    assert len(values) == 5 and values[re.search(r"The best variant is (\S+),", first)[1]] == max(values.values())
    assert values[re.search(r"lead over (\S+)", first)[1]] == max(values[name] for name in ("dnn", "dnn+mars", "tin"))

    next((tmp_path / "out" / "runs").iterdir()).unlink()
    second = marsrank(*command, *only)
    assert "1 runs to do" in second and second[second.index("Study") :] == first[first.index("Study") :]
    report = (tmp_path / "out" / "report.html").read_text()
    assert set(re.findall(r"<figcaption>(\S+): Pearson", report)) == set(values)
    assert "Time decay: sparse route, fixed-rate-0.1" in report


def test_an_experiments_interval_widens_when_the_seeds_disagree():
    def runs(*shifts):
        by_user = np.linspace(0, 1, 100)
        gains = (Gains(totals=(by_user * (1 + shift)).tolist(), rows=[1] * 100) for shift in shifts)
        return [Run.model_construct(gains={"all": one}) for one in gains]

    steady, lucky = lead(runs(0.1, 0.1, 0.1), runs(0, 0, 0), "all"), lead(runs(0.3, 0, 0), runs(0, 0, 0), "all")
    assert steady.mean == pytest.approx(lucky.mean) == pytest.approx(0.05)
    assert steady.clearly_above and not lucky.clearly_above
