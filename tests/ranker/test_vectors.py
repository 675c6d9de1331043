"""Lists and signals over generated vectors: each item is its topic's direction, plus what all share, plus noise."""

from types import SimpleNamespace

import numpy as np
import pytest

from marsrank.ranker.lists import shortlist
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import Feature, FeatureGroup
from marsrank.ranker.model.signals.inputs import Offer, Past
from marsrank.ranker.model.signals.vectors import BEST_OF, VECTOR_ALL, VECTOR_BEST, VECTOR_PLACE, VectorSignals
from marsrank.ranker.requests.messages import BadRequestError
from marsrank.ranker.vectors import packed
from tests.ranker.shelf import Shelf

TOPICS, LENGTH = 40, 300
DIRECTIONS = np.random.default_rng(0).standard_normal((TOPICS + 1, LENGTH))


def looks(topic, seed=0):
    noise = np.random.default_rng([topic, seed]).standard_normal(LENGTH)
    return (DIRECTIONS[topic] + 3 * DIRECTIONS[-1] + 0.5 * noise).tolist()


def shop(each=20, vectors=("looks",)):
    records = {
        f"{n % TOPICS}-{n}": {"looks": looks(n % TOPICS, n), "odd": n // TOPICS % 2} for n in range(TOPICS * each)
    }
    return Shelf(records, vectors=vectors)


def topics(items):
    return [int(item.split("-")[0]) for item in items]


def test_similar_follows_what_is_posted_or_sent():
    shelf = shop()
    shelf.post({"7-new": {"looks": packed(np.array(looks(7)))}})
    assert topics(shelf.similar("7-new")) == [7] * 10
    assert shelf.similar("unheard of", top_k=1, features=[{"looks": looks(7)}]) == ["7-new"]
    odd = shelf.similar("7-new", filter={"odd": 1})
    assert topics(odd) == [7] * 10 and all(shelf.items.get(item)["odd"] for item in odd)
    shelf.post({"7-new": {"looks": looks(8)}})
    assert topics(shelf.similar("7-new")) == [8] * 10
    shelf.post({"7-new": {"looks": None}})
    assert len(set(topics(shelf.similar("7-new")))) > 3


def test_variety_sinks_like_vectors_and_no_others():
    shelf, items = shop(), ["0-0", "0-40", "0-80", "1-1", "2-2"]
    assert [item for item, _ in shelf.rank(items, variety=1, top_k=3)] == ["0-0", "1-1", "2-2"]
    sent = [{}, {"looks": looks(5)}, {}, {}, {}]
    assert [item for item, _ in shelf.rank(items, variety=1, top_k=2, features=sent)] == ["0-0", "0-40"]
    assert not shelf.ask("rank", items, variety=1)[1].warnings


@pytest.mark.parametrize("is_large", [False, True])
def test_the_shortlist_has_unchosen_items_like_the_users(monkeypatch, is_large):
    monkeypatch.setattr(shortlist, "EXACT_UP_TO", 100 if is_large else 20_000)
    found = []
    for shelf in shop(), shop(vectors=()):
        shelf.post({"3-new": {"looks": looks(3)}} | {f"0-later{n}": {} for n in range(50)})
        shelf.buy(*[[item] for item in shelf.items.ids[1:400]])
        found.append("3-new" in shelf.candidates(past=["3-3", "3-43"]))
    assert found == [True, False]


def test_exploration_is_offered_the_newcomers_that_fit(monkeypatch):
    monkeypatch.setattr(shortlist, "OF_TASTE", 0)
    shelf = shop()
    shelf.buy(*[[item] for item in shelf.items.ids[1:300]])
    new = np.arange(301, 701, dtype=np.int32)
    shelf.lists.explorer = SimpleNamespace(offered=lambda _: (new[:0], new))
    query, rules = shelf.ask("recommend", past=["3-3"], top_k=10)
    rules.explored_places, events = 3, shelf.items.find(["3-3"]).astype(np.int32)[None]
    users = SimpleNamespace(event_rows=events, event_weights=np.ones((1, 1), np.float32), interest=None)
    assert {item for item in shelf.ids(new) if item.startswith("3-")} <= set(
        shelf.ids(shelf.lists.shortlist(users, [query], [rules])[0])
    )


@pytest.mark.parametrize("value", [[0.5, 0.5], [0.0] * LENGTH, "red", 5, ["a"] * LENGTH], ids=lambda one: str(one)[:9])
def test_a_stored_value_that_is_no_such_vector_is_missing(value):
    shelf = shop(2)
    shelf.post({"new": {"looks": value}})
    assert shelf.model.item_features.missing[shelf.items.find(["new", "0-0"]), 0].tolist() == [True, False]
    assert shelf.ask("similar", ["0-0", "new"])[1].warnings == [
        "items: the stored 'looks' of 'new' is no vector of 300 numbers"
    ]


def test_rules_on_a_vector():
    shelf, undeclared = shop(2), shop(2, vectors=())
    for one in shelf, undeclared:
        one.post({"bare": {}, "new": {"looks": packed(np.array(looks(7)))}})
        assert one.recommend(filter={"looks": None}) == ["bare"]
        assert "no item has a number for 'looks'" in one.ask("recommend", boost=[{"by": "looks"}])[1].warnings[0]
    boost = [{"filter": {"looks": {"gt": 0}}, "factor": 2}]
    for rule in {"filter": {"Looks": 0.5}}, {"max_per": {"looks": 1}}, {"boost": boost}:
        with pytest.raises(BadRequestError, match="ooks: is a vector"):
            shelf.ask("recommend", **rule)
        assert "has held vectors" in undeclared.ask("recommend", **rule)[1].warnings[0]
    with pytest.raises(BadRequestError, match=r"items\[1\].features.looks: has 2 numbers, and the model reads 300"):
        shelf.similar("a", "b", features=[{}, {"looks": [0.1, 0.2]}])


def test_the_signals_are_mean_cosines_over_all_vectors():
    random = np.random.default_rng(0)
    columns = {"a": list(random.random((50, 5))), "price": random.random(50), "b": list(random.random((50, 90)))}
    kinds = {"a": "vector", "price": "numeric", "b": "vector"}
    group = FeatureGroup(features=[Feature.fit(name, kinds[name], column) for name, column in columns.items()])
    encoded = group.encode({name: [None, *column] for name, column in columns.items()}, 51)
    a, b = encoded.numbers[:, :5], encoded.numbers[:, 8:72]
    assert np.allclose(np.linalg.norm([b[1:], b[1:]], axis=2), 1) and encoded.numbers.shape[1] == 73
    cosines, events = (a @ a.T + b @ b.T) / 2, np.array([range(1, 31), [0] * 30], np.int32)
    past = Past(events, events, events, np.zeros((2, 20, 2), np.float32), events, np.zeros(2, np.int64))
    own = Overrides(np.array([0]), np.array([1]), encoded._make(part[[45]] for part in encoded))
    rows = np.array([[18, 2, 40, -1]] * 2, np.int32)
    raw = np.zeros((2, 4, 3), np.float32)
    VectorSignals(group, lambda: encoded).fill(past, Offer(rows, own), raw)
    read = cosines[[18, 45, 40, 0], 1:21]
    expected = np.array([read.mean(axis=1), read @ (1 / np.arange(1, 21)), read[:, :BEST_OF].max(axis=1)]).clip(0)
    assert np.allclose(raw[0][:, [VECTOR_ALL, VECTOR_PLACE, VECTOR_BEST]].T, expected, atol=1e-6)
    assert not raw[1].any()
