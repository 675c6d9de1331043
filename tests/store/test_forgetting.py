"""One behaviour on every backend: deleted items and junk ids give up their rows."""

import asyncio
import gc
import weakref

import numpy as np
import pytest

from marsrank.events import DAY_MS
from marsrank.store.catalog import compaction, forgetting
from tests.store.samples import T0, catalog_of, compact, counts_of, random_log, rows_of


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    monkeypatch.setattr(forgetting, "LEAST_ROWS", 50)
    monkeypatch.setattr(compaction, "_ROWS_REVIEWED_A_SECOND", 10**12)


@pytest.mark.fault
async def test_deleted_items_give_up_their_rows_and_links_and_stay_deleted(worker, record_property):
    """Articles are added each day, and each is deleted after a week"""
    store, rows = worker(), []
    await store.set_items(["front page"], [{}])
    for day in range(40):
        articles, at_ms = [f"{day}-{number}" for number in range(20)], T0 + day * DAY_MS
        await store.set_items(articles, [{"title": article} for article in articles])
        await store.add_events({one: [(at_ms, "front page", ""), (at_ms + 1, one, "")] for one in articles})
        await store.refresh()
        await store.items.delete([f"{day - 7}-{number}" for number in range(20 * (day >= 7))])
        await compact(store)
        catalog = store.catalog
        linked = catalog.links.table.neighbours[catalog.items.rows["front page"]]
        assert linked.any() and not catalog.items.deleted[linked].any()
        rows.append(len(catalog.items.ids))
    assert max(rows) < 7 * 20 + 70 and "0-0" not in catalog.items.rows
    await store.add_events({"late": [(at_ms, "front page", ""), (at_ms + 1, "0-0", "")]})
    await store.set_items(["0-1"], [{"title": "back"}])
    for one in store, worker():
        items = (await catalog_of(one)).items
        assert items.listed[items.find(["0-0", "0-1"])].tolist() == [False, True]
        assert items.have_tombstones(["0-2", "never"]).tolist() == [True, False]
        assert not counts_of(one.catalog, ["front page", "0-0"])["links"].any()
        assert one.catalog.trend.totals[-1] == pytest.approx(2 * 20 * 40 + 2) and one.replica.flushes == 0
    record_property("outcome", f"at most {max(rows)} rows for 140 articles of 800; no link leads to a deleted one")


@pytest.mark.fault
async def test_bare_ids_go_weakest_first_and_when_their_counts_fade(worker, record_property):
    """Events for many junk ids"""
    store, lasting = worker(max_bare_items=100), {"posted", "in a model"}

    async def use_model(follower):
        await follower.add_model_items(["in a model"])

    async def known_after(events):
        await store.add_events({str(place): [event] for place, event in enumerate(events)})
        await compact(store)
        return set((await catalog_of(worker())).items.rows)

    store.replica.on_load = use_model
    await store.set_items(["posted"], [{}])
    junk = [(T0 + number, f"junk{number}", "") for number in range(400)]
    known = await known_after([*((T0 - 1, item, "") for item in lasting), *[(T0, "popular", "")] * 50, *junk])
    assert known == {*lasting, "popular", *(item for _, item, _ in junk[-99:])}
    assert await known_after([(T0 + 130 * DAY_MS, "new", "")]) == {*lasting, "popular", "new"}
    assert len(store.catalog.items.ids) == 5 and np.count_nonzero(store.catalog.trend.first_ms) == 4
    record_property("outcome", "past `--max-bare-items` the weakest go, and the others once their counts fade")


async def test_a_replaced_catalogue_is_freed_at_once_and_no_request_notices(worker, run_import):
    store = worker()
    await store.set_items(["a"], [{"price": 1}])
    replaced = weakref.ref(await catalog_of(store))
    await run_import(rows_of(random_log(0)))
    gc.disable()
    try:
        renewal = asyncio.create_task(store.refresh())
        while not renewal.done():
            assert await store.get_item("a") == {"price": 1}
            await asyncio.sleep(0)
        await renewal
        await asyncio.sleep(0.01)
        assert replaced() is None
    finally:
        gc.enable()
