"""What `marsrank retrain` reads, from a store that a real service has written."""

import asyncio
import csv
import time
from collections import Counter

import orjson
import pytest

from marsrank.deletions import hash_user
from marsrank.errors import MarsrankError
from marsrank.gathering.gather import Sources, gather
from marsrank.logs.options import ReadOptions
from marsrank.store.backends.backend import ANY, Write
from marsrank.store.settings import StoreSettings
from marsrank.store.stamps import new_stamp
from tests.redis_servers import RedisCluster, RedisServer
from tests.running import RunningService, marsrank

START = int(time.time()) - 10 * 86400
USERS = {hash_user(name).hex(): name for name in ("ann", "bob", "visitor", "gone", "ghost", "old")}


def row(user_id, item_id, minutes, **fields):
    return {"user_id": user_id, "item_id": item_id, "timestamp": START + 60 * minutes, **fields}


def written(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for one in rows for name in one)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def gathering(store, journal=None, events=None, items=None, features=None, with_labels=False):
    sources = Sources(StoreSettings(store), journal, events, items, ReadOptions())
    return gather(sources, features or {}, with_labels)


def rows_of(gathered):
    """Each row's user, item and label, with how often it is there."""
    rows = gathered.db.sql("SELECT user_id, item_id, label FROM events").fetchall()
    return Counter((USERS[user], item, label) for user, item, label in rows)


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def any_store(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/any.db"
    else:
        with RedisServer() if request.param == "redis" else RedisCluster(replicas=False) as server:
            yield server.url


def test_the_store_gives_every_user_with_what_the_cap_pushed_out_and_no_other_namespace(any_store, tmp_path):
    rows = [row(f"u{user}", f"i{item}", item) for user in range(1200) for item in range(5)]
    rows.append(row("u1", "i9", 9, action="refund"))
    marsrank("import", written(tmp_path / "log.csv", rows), "--max-events", 2, store=any_store)
    marsrank("import", written(tmp_path / "other.csv", [row("x", "y", 1)]), store=any_store, namespace="marsrank:2")
    with gathering(any_store) as gathered:
        found = gathered.db.sql("SELECT user_id, item_id, timestamp_ms // 1000, label FROM events").fetchall()
    expected = [(hash_user(one["user_id"]).hex(), one["item_id"], one["timestamp"], None) for one in rows]
    expected[-1] = (*expected[-1][:3], -1)
    assert Counter(found) == Counter(expected)


@pytest.fixture(scope="module")
def served(shop, tmp_path_factory):
    """A store and a journal, and a team's own log that overlaps both."""
    folder = tmp_path_factory.mktemp("served")
    store, journal = f"sqlite:///{folder}/store.db", folder / "journal"
    earlier = [row("ann", "i1", 0), row("visitor", "i2", 1), row("gone", "i3", 2), row("ghost", "i4", 3)]
    marsrank("import", written(folder / "first.csv", earlier), store=store)
    with RunningService(models=shop.models, store=store, journal=journal) as service:
        service.request("POST", "/v1/items", {"items": [{"item_id": "i1", "features": {"price": 5}}]})
        service.post_events([row("ann", "i5", 5) | {"timestamp": START + 300.25}, row("gone", "i5", 6)])
        cited = {"request_id": service.score("visitor", ["i6", "i7"], context={"Page": "home"})["request_id"]}
        shown = [row("visitor", item, 0, label=0, **cited) | {"timestamp": time.time() + 2} for item in ("i6", "i7")]
        service.post_events([*shown, click := shown[0] | {"label": 1, "timestamp": time.time() + 3}])
        service.request("POST", "/v1/users/bob/merge", {"from": "visitor"})
        service.request("POST", "/v1/users/gone/merge", {"from": "ghost"})
        service.request("DELETE", "/v1/users/gone")
    # Its times are whole seconds, and it knows neither labels nor requests.
    clicked = {"user_id": "visitor", "item_id": "i6", "timestamp": int(click["timestamp"])}
    log = written(folder / "log.csv", [*earlier, row("ann", "i5", 5), row("old", "i8", -9), clicked])
    return store, journal, log


def test_all_three_sources_count_each_row_once_under_its_present_owner(served):
    with gathering(*served, features={"page": "categorical"}) as gathered:
        assert rows_of(gathered) == dict.fromkeys(
            [
                *[("ann", "i1", None), ("ann", "i5", None), ("old", "i8", None)],
                *[("bob", "i2", None), ("bob", "i6", 1), ("bob", "i7", 0)],
            ],
            1,
        )
        pages = gathered.db.sql('SELECT item_id, "f:page" FROM events WHERE "f:page" NOTNULL ORDER BY 1').fetchall()
        assert pages == [("i6", "home"), ("i7", "home")]
        assert "Left out 2 rows of the log, whose users were deleted" in gathered.account


def test_a_model_of_clicks_gets_the_showings_of_the_store_and_none_twice(served, tmp_path):
    store, journal, _ = served
    marsrank("export", "--journal", journal, "--out", tmp_path / "clicks.parquet", store=store)
    for sources in (), (journal,), (None, tmp_path / "clicks.parquet"), (journal, tmp_path / "clicks.parquet"):
        with gathering(store, *sources, with_labels=True) as gathered:
            found = rows_of(gathered)
        assert (found["bob", "i6", 1], found["bob", "i7", 0], found.total()) == (1, 1, 5)
        # The journal has this imported click too, but only in a served history, which has no labels.
        assert found["bob", "i2", 1] or tmp_path / "clicks.parquet" in sources


def test_the_journal_keeps_a_deleted_user_out_of_a_store_that_was_restored(served, tmp_path):
    _, journal, log = served
    marsrank("import", log, store=(restored := f"sqlite:///{tmp_path}/restored.db"))
    with gathering(restored) as without, gathering(restored, journal) as gathered:
        assert {user for user, *_ in rows_of(without)} - {user for user, *_ in rows_of(gathered)} == {"gone", "ghost"}


def test_an_items_file_fills_the_gaps_of_the_store_and_need_not_have_every_feature(served, tmp_path):
    store, _, log = served
    items = written(tmp_path / "items.csv", [{"item_id": "i1", "title": "kettle", "category": "home"}])
    with gathering(store, None, log, items, {"price": "numeric", "title": "text", "size": "numeric"}) as gathered:
        [(attributes,)] = gathered.db.sql("SELECT attributes FROM items WHERE item_id = 'i1'").fetchall()
        assert orjson.loads(attributes) == {"title": "kettle", "category": "home", "price": 5}
        assert (gathered.share_with("price"), gathered.share_with("size")) == (0.2, 0)


def test_a_damaged_record_is_left_out_with_a_warning(tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    marsrank("import", written(tmp_path / "log.csv", [row("ann", "i1", 0), row("bob", "i1", 0)]), store=store)

    async def damage():
        async with StoreSettings(store).open_store() as opened:
            await opened.backend.commit([Write(opened.keys.user("bob"), ANY, new_stamp() + b"\xc1")])

    asyncio.run(damage())
    with gathering(store) as gathered:
        assert rows_of(gathered) == {("ann", "i1", None): 1}
        assert "a damaged record for 1 user" in gathered.warnings[0]


def test_an_empty_store_and_a_missing_journal_are_refused(served, tmp_path):
    with pytest.raises(MarsrankError, match="check --store and --namespace"), gathering(f"sqlite:///{tmp_path}/no.db"):
        pass
    with pytest.raises(MarsrankError, match="there is no folder"), gathering(served[0], tmp_path / "absent"):
        pass
    with gathering(served[0], tmp_path) as gathered:
        assert gathered.warnings == [f"{tmp_path} holds no journal yet."]
