"""The library, both clients and plain HTTP give the same answers, however a value is spelled."""

import asyncio
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import marsrank
from tests import running
from tests.redis_servers import wait_until
from tests.shops import DAY, generate

NOW = int(time.time())
ITEMS = [f"i{number}" for number in range(12)]
FEATURES = {
    "item": {"price": "numeric", "size": "categorical"},
    "user": {"tier": "categorical"},
    "context": {"mobile": "numeric", "Device": "categorical"},
}


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("parity"), generate(until=NOW - 60, users=300, items=48, days=60)
    # As pandas writes them: whole numbers in a column of floats, and booleans with a capital.
    events = pd.DataFrame(log.events)[["user_id", "item_id", "timestamp"]]
    events = events.assign(tier=events.index % 3 + 4.0, mobile=events.index % 2 == 0)
    events["device"] = np.where(events.index % 3, "phone", "desk")
    items = pd.DataFrame(log.items)[["item_id", "category"]]
    items = items.assign(Price=items.index % 7 + 0.5, size=items.index % 3 + 4.0)
    events.to_csv(folder / "events.csv", index=False)
    items.to_csv(folder / "items.csv", index=False)

    assert marsrank.train(events, items, folder / "models", epochs=1, features=FEATURES) == "v1"
    settings = {"models": folder / "models", "store": f"sqlite:///{folder}/store.db", "journal": folder / "journal"}
    running.marsrank("import", folder / "events.csv", "--items", folder / "items.csv", **settings)
    ranker = marsrank.Ranker.load(folder / "models", events, items)
    with running.RunningService(**settings) as service, marsrank.Client(service.url) as client:
        yield SimpleNamespace(folder=folder, ranker=ranker, service=service, client=client, settings=settings)


def comparable(answer):
    fields = {name: value for name, value in msgspec.to_builtins(answer).items() if name != "request_id"}
    if "ranked" in fields:
        ranked = fields.pop("ranked")
        fields |= {"order": [one["item_id"] for one in ranked], "scores": [one["score"] for one in ranked]}
    return fields


def agreed(ways, kind, **fields):
    """Asks in every way, and returns the answer that all gave."""
    fields = {"user_id": "u1", "at": NOW} | fields

    async def ask():
        async with marsrank.AsyncClient(ways.service.url) as client:
            return await getattr(client, kind)(**fields)

    over_http = comparable(ways.service.request("POST", f"/v1/{kind}", fields))
    assert comparable(getattr(ways.client, kind)(**fields)) == comparable(asyncio.run(ask())) == over_http
    in_library = comparable(getattr(ways.ranker, kind)(**fields))
    assert in_library == over_http | {"scores": pytest.approx(over_http["scores"], rel=1e-4)}
    return over_http


@pytest.mark.parametrize("user", ["u0", "u1", "u2", "nobody"])
def test_every_kind_of_answer_is_the_same(ways, user):
    assert len(agreed(ways, "score", user_id=user, items=[*ITEMS, "new"])["scores"]) == 13
    assert len(agreed(ways, "rank", user_id=user, items=ITEMS, top_k=5, exclude=["i1"])["order"]) == 5
    assert len(agreed(ways, "recommend", user_id=user, filter={"price": {"lte": 3}}, max_per_category=2)["order"]) > 5
    assert len(agreed(ways, "similar", user_id=user, items=["i1", "i2"], top_k=4)["order"]) == 4


@pytest.mark.parametrize(
    ("field", "spellings", "another"),
    [
        ("user_features", [{"tier": 5}, {"tier": 5.0}, {"tier": "5.0"}, {" Tier": "5"}], {"tier": 4}),
        ("context", [{"mobile": True}, {"mobile": 1}, {"mobile": "TRUE"}, {"Mobile": "1.0"}], {"mobile": False}),
        ("context", [{"device": "phone"}, {"Device": "phone"}], {"device": "desk"}),
        ("features", [{"price": 6}, {"Price": 6.0}, {"PRICE": "6"}], {"price": 1}),
        ("features", [{"size": 5}, {"Size": 5.0}, {"size": "5.0"}], {"size": 6}),
    ],
)
def test_a_value_reaches_the_model_in_every_spelling(ways, field, spellings, another):
    def scores(values):
        given = (
            {"items": [{"item_id": "i0", field: values}]} if field == "features" else {"items": ["i0"], field: values}
        )
        return tuple(agreed(ways, "score", **given)["scores"])

    [same] = set(map(scores, spellings))
    assert same not in (scores(another), scores({}))


def test_a_time_means_the_same_in_every_spelling(ways):
    moment = datetime.fromtimestamp(NOW - DAY, UTC)
    texts = [NOW - DAY, (NOW - DAY) * 1000, moment.isoformat(), moment.strftime("%Y-%m-%d %H:%M:%S UTC")]
    [expected] = {tuple(agreed(ways, "score", items=ITEMS, at=at)["scores"]) for at in texts}
    naive = moment.replace(tzinfo=None)
    for at in (moment, naive, pd.Timestamp(moment).tz_convert("Asia/Tokyo"), np.datetime64(naive, "ns")):
        assert tuple(ways.client.score("u1", ITEMS, at=at).scores) == expected


def test_the_journal_of_such_values_replays(ways):
    agreed(ways, "score", items=[{"item_id": "i0", "features": {"Price": 5.0}}], context={"Mobile": True})
    agreed(ways, "recommend", user_features={"Tier": 5.0}, boost=[{"filter": {"size": 5}, "factor": 3}])
    agreed(ways, "score", items=ITEMS * 5)
    last = ways.client.similar(["i1"]).request_id
    files = ways.settings["journal"].glob
    wait_until(lambda: any(last.encode() in path.read_bytes() for path in files("*.journal")), "the journal")
    [row] = [
        line.split() for line in running.marsrank("skew", **ways.settings).splitlines() if "v1" in line.split()[:1]
    ]
    assert int(row[1]) >= 9
    assert row[2:4] == ["0", "0"]


def test_columns_and_numpy_values_serve_as_arguments(ways):
    expected = ways.ranker.score("u1", ITEMS, at=NOW, user_features={"tier": 5}).scores
    features = {"tier": np.float32(5), "age": float("nan")}
    for items in (
        np.array(ITEMS),
        pd.Series(ITEMS),
        pl.Series(ITEMS),
        pa.array(ITEMS),
        iter(ITEMS),
        dict.fromkeys(ITEMS).keys(),
    ):
        assert ways.ranker.score(np.str_("u1"), items, at=np.int64(NOW), user_features=features).scores == expected


def test_a_path_and_every_kind_of_table_load_alike(ways):
    events, items = ways.folder / "events.csv", ways.folder / "items.csv"
    expected = comparable(ways.ranker.recommend("u1", at=NOW))
    for table in (str(events), pl.read_csv(events), pl.read_csv(events).to_arrow()):
        assert (
            comparable(marsrank.Ranker.load(ways.folder / "models" / "v1", table, items).recommend("u1", at=NOW))
            == expected
        )


def test_many_users_at_once_get_what_each_gets_alone(ways):
    users = [*ways.ranker.user_ids[:30], "nobody"]
    together = ways.ranker.recommend_many(users, top_k=4, at=NOW, exclude=iter(ITEMS))
    for user, answer in zip(users, together, strict=True):
        alone = comparable(ways.ranker.recommend(user, top_k=4, at=NOW, exclude=ITEMS))
        assert comparable(answer) == alone | {"scores": pytest.approx(alone["scores"], rel=1e-4)}


@pytest.mark.parametrize(
    ("kind", "fields", "field"),
    [
        ("score", {"items": []}, "items"),
        ("score", {"items": "i1"}, "items"),
        ("score", {"items": ["i1", 2.5]}, "items[1]"),
        ("score", {"items": [object()]}, "body"),
        ("score", {"items": ITEMS, "at": "soon"}, "at"),
        ("score", {"items": ITEMS, "context": {"mobile": "perhaps"}}, "context.mobile"),
        ("score", {"items": ITEMS, "exclude": ["i1"]}, "exclude"),
        ("recommend", {"user_id": None}, "user_id"),
        ("recommend", {"top_k": 0}, "top_k"),
        ("recommend", {"filter": {"colour": "red"}}, "filter.colour"),
    ],
)
def test_a_bad_argument_is_the_same_error(ways, kind, fields, field):
    messages = set()
    for way in (ways.ranker, ways.client):
        with pytest.raises(marsrank.BadRequestError) as raised:
            getattr(way, kind)(**{"user_id": "u1"} | fields)
        assert raised.value.field == field
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_a_mistaken_keyword_or_folder_is_named(ways, tmp_path):
    with pytest.raises(marsrank.MarsrankError, match="'colum' is no option"):
        marsrank.Ranker.load(ways.folder / "models", colum={})
    with pytest.raises(marsrank.MarsrankError, match="`column` must map"):
        marsrank.Ranker.load(ways.folder / "models", column=["item_id=sku"])
    with pytest.raises(marsrank.MarsrankError, match="holds no model"):
        marsrank.Ranker.load(tmp_path)
    with pytest.raises(marsrank.MarsrankError, match="epocs"):
        marsrank.train(ways.folder / "events.csv", out=tmp_path, epocs=1)
