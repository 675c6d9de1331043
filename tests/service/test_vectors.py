"""From an items file with vectors to the lists of a service. Only the vectors tell the items' kinds."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import marsrank as library
from marsrank.client import Client
from marsrank.ranker.requests.messages import BadRequestError
from marsrank_train.generated.shop import GeneratedLog
from tests.ranker.test_vectors import looks
from tests.redis_servers import RedisServer
from tests.running import RunningService, marsrank
from tests.shops import END, event, generate, moved, publish

KINDS = 12  # of the generated shop, whose item n is of kind n % 12


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, plain = tmp_path_factory.mktemp("vectors"), generate(users=1500, days=120)
    items = [{"item_id": f"i{n}", "looks": str(looks(n % KINDS, n))} for n in range(240)]
    log = GeneratedLog(plain.events, items)
    version = publish(log, folder / "models", epochs=4, features={"item": {"Looks": "vector"}})
    events, items = moved(log, [version], int(time.time()) - END).write(folder)
    with RedisServer() as redis:
        marsrank("import", events, "--items", items, store=redis.url)
        service = RunningService(models=folder / "models", store=redis.url, journal=folder / "journal")
        with service, Client(str(service.http.base_url)) as client:
            yield SimpleNamespace(folder=folder, events=events, items=items, redis=redis, client=client)


def history(kind):
    return [event("anyone", f"i{kind + KINDS * n}", 60 * n) for n in (1, 2)]


def test_an_item_that_was_just_posted_is_ranked_by_its_vector(shop):
    new, vectors = [f"new {kind}" for kind in range(KINDS)], np.float32([looks(kind, 999) for kind in range(KINDS)])
    sent = [{"item_id": item, "features": {"looks": vector}} for item, vector in zip(new, vectors, strict=True)]
    asked = [{"history": history(kind), "at": time.time() + 60} for kind in range(KINDS)]
    before = [shop.client.score(None, sent, **fields).scores for fields in asked]
    shop.client.set_items(sent)
    for kind, fields in enumerate(asked):
        assert np.array_equal(np.float32(shop.client.get_item(new[kind]).features["looks"]), vectors[kind])
        answer = shop.client.score(None, new, **fields)
        assert np.argmax(answer.scores) == np.argmax(before[kind]) == kind and not answer.missing_features
        assert {int(one.item_id[1:]) % KINDS for one in shop.client.similar([new[kind]]).ranked} == {kind}
        assert new[kind] in [one.item_id for one in shop.client.recommend(top_k=60, **fields).ranked]


def test_the_library_and_the_service_agree(shop):
    ranker = library.Ranker.load(shop.folder / "models", shop.events, shop.items)
    fields = {"top_k": 6, "variety": 0.5, "fields": ["looks"], "history": history(3), "at": time.time() + 60}
    items = [f"i{n}" for n in range(240)]
    ours, theirs = (one.rank(None, items, **fields).ranked for one in (ranker, shop.client))
    assert [(one.item_id, one.attributes) for one in ours] == [(one.item_id, one.attributes) for one in theirs]
    assert [one.score for one in ours] == pytest.approx([one.score for one in theirs], rel=1e-3)
    number = int(ours[0].item_id[1:])
    assert ours[0].attributes["looks"] == pytest.approx(looks(number % KINDS, number), rel=1e-6)


def test_a_repeated_import_changes_nothing(shop):
    assert "(0 changed)" in marsrank("import", shop.events, "--items", shop.items, store=shop.redis.url)


@pytest.mark.parametrize(
    "value, cause",
    [
        ([0.5] * 2049, "length <= 2048"),
        ([0.5] * 299 + [float("nan")], "got `null`"),
        ([0.5] * 299 + [1e39], "a number beyond"),
        (["red"] * 300, "only a vector has more than 256|got `str`"),
    ],
    ids=["long", "nan", "huge", "texts"],
)
def test_what_is_no_vector_is_refused(shop, value, cause):
    items = [{"item_id": "refused"}, {"item_id": "refused", "features": {"looks": value}}]
    for call in shop.client.set_items, lambda items: shop.client.score("u1", items):
        with pytest.raises(BadRequestError, match=rf"items\[1\].features.*({cause})"):
            call(items)
    assert shop.client.get_item("refused") is None


def test_a_vector_of_another_length_is_stored_for_another_model(shop):
    items = [{"item_id": "longer", "features": {"looks": [0.5] * 512}}]
    with pytest.raises(BadRequestError, match="has 512 numbers, and the model reads 300"):
        shop.client.score("u1", items)
    shop.client.set_items(items)
    assert shop.client.get_item("longer").features == items[0]["features"]
    assert shop.client.score("u1", ["i1", "longer"]).missing_features == ["Looks"]
    assert "no vector of 300 numbers" in shop.client.similar(["longer"]).warnings[0]
