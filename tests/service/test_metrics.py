"""Counts that several workers share. Each Monitor here stands for a worker."""

import resource
import shutil
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from prometheus_client import Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from marsrank.monitoring.exposition import declared_metrics
from marsrank.monitoring.metrics import LATENCY_EDGES_S, METRICS, Declaration
from marsrank.monitoring.monitor import Monitor


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "lists", Declaration("Lists.", ("shelf", "arm")))
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Monitor(tmp_path / "shared", 60)))


def samples(monitor, name):
    page = SimpleNamespace(collect=lambda: declared_metrics(monitor))
    families = text_string_to_metric_families(generate_latest(page).decode())
    return [sample for family in families for sample in family.samples if sample.name.startswith(f"marsrank_{name}")]


def lists(monitor):
    return {(one.labels["shelf"], one.labels["arm"]): one.value for one in samples(monitor, "lists")}


def test_labels_may_be_any_text_and_workers_may_meet_them_in_any_order(worker):
    first, second = worker(), worker()
    names = [(f"shelf {n}", "ours") for n in range(500)] + [('a"}\n\\', "é\0"), ("a,b", ""), ("a", "b,")]
    for amount, labels in enumerate(names):
        first.count("lists", amount, labels)
    for labels in reversed(names):
        second.count("lists", 0.5, labels)
    assert lists(first) == lists(second) == {labels: amount + 0.5 for amount, labels in enumerate(names)}


def test_a_wrong_number_of_labels_is_refused(worker):
    with pytest.raises(ValueError, match="shelf"):
        worker().count("lists", 1, ("home",))


def test_a_histogram_is_the_one_that_prometheus_client_makes(worker):
    seconds = [*LATENCY_EDGES_S, 0, 0.0003, 0.0004, 99, 0.0003]
    first, second = worker(), worker()
    first.observe("request_seconds", seconds[:5], ("v1", "cold"))
    second.observe("request_seconds", [*seconds[5:], float("nan")], ("v1", "cold"))
    reference = Histogram("marsrank_request_seconds", "", buckets=LATENCY_EDGES_S, registry=None)
    for one in seconds:
        reference.observe(one)
    found, expected = (
        {(one.name, one.labels.get("le")): one.value for one in each if not one.name.endswith("_created")}
        for each in (samples(first, "request_seconds"), reference.collect()[0].samples)
    )
    assert found == pytest.approx(expected)


def test_counts_of_live_and_dead_workers_outlast_a_cleaner_that_comes_twice(worker, tmp_path):
    first, second, dead = worker(), worker(), worker()
    dead.count("lists", 100, ("home", "old"))
    for turn in (1, 2):
        first.flush(), second.flush()
        shutil.rmtree(tmp_path / "shared")
        second.count("lists", 1, ("home", "ours"))
        first.flush()
        second.count("lists", 1, ("home", "ours"))
        second.flush()
        second.count("lists", 1, ("home", "ours"))
        assert lists(first) == lists(worker()) == {("home", "old"): 100, ("home", "ours"): 3 * turn}


@pytest.mark.parametrize("room", [0, 3, 8, 20])
def test_counting_goes_on_while_the_file_cannot_grow(worker, tmp_path, room):
    first, second = worker(), worker()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = next((tmp_path / "shared").glob("*.counts")).stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, limits[1]))
    try:
        first.count("lists", 2, ("home", "ours"))
        first.count("lists", 3, ("home", "old"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    expected = {("home", "ours"): 2, ("home", "old"): 3}
    assert (lists(first), lists(second)) == (expected, {})
    first.flush()
    assert lists(second) == expected
