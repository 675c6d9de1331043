"""Events to write, and ways to read back what a store made of them."""

import asyncio
import csv
import itertools
import random
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import numpy as np

from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import KINDS, links_left
from marsrank.ranker.catalog.trend import FIRST_RATES, decay
from marsrank.store.backends.backend import Write
from marsrank.store.backends.sqlite import SqliteBackend
from marsrank.store.store import Store, StoreError
from marsrank.store.users.state import Posted, distinct_skips

T0 = 1_700_000_000_000


def events(count: int, start: int = 0, item: str = "") -> list[tuple[int, str, str]]:
    return [(T0 + 1000 * number, item or f"{number:08}", "view") for number in range(start, start + count)]


class PlainStore(Store):
    """Takes lists of events and of skips, in any order."""

    async def add_events(self, events, skips=None, probe=False):
        skips = skips or {}
        by_user = {
            user: Posted(sorted(set(events.get(user, ()))), distinct_skips(skips.get(user, ())))
            for user in events | skips
        }
        return (await self.add(by_user, probe)).new_events

    async def deleted_until(self, user_ids):
        await self.open()
        return [state.record.deleted_until_ms for state in await self.users.load(list(map(self.keys.user, user_ids)))]


async def stored(store: Store, user_id: str) -> list[tuple[int, str, str]]:
    return (await store.history(user_id)).events()


async def counted(store: Store) -> int:
    await store.refresh()
    return round(store.catalog.trend.totals[-1])


async def catalog_of(store: Store) -> Catalog:
    await store.refresh()
    return store.catalog


async def compact(store: Store) -> None:
    """A snapshot if one is due, and the two rounds after it that end in a trim."""
    for _ in range(3):
        await store.refresh()
        await store.replica.compact()


def setting(keys, value: bytes = b"any value", lifetime_ms: int = 0) -> list[Write]:
    return [Write(key, b"", value, lifetime_ms) for key in keys]


def assert_trend(catalog: Catalog, counted_events) -> None:
    """The trend holds exactly these events, each in full and decayed on its own."""
    trend = catalog.trend
    newest_ms = max((event[0] for event in counted_events), default=0)
    assert trend.newest_ms == newest_ms
    counts, first_ms = np.zeros_like(trend.counts), np.zeros_like(trend.first_ms)
    for time_ms, item, _ in sorted(counted_events, reverse=True):
        counts[catalog.items.rows[item]] += decay(newest_ms - time_ms)
        first_ms[catalog.items.rows[item]] = time_ms
    np.testing.assert_allclose(trend.counts * trend.left(), counts, rtol=1e-9, atol=1e-100)
    np.testing.assert_array_equal(trend.first_ms, first_ms)
    np.testing.assert_allclose(trend.totals * trend.left(), counts.sum(axis=0), rtol=1e-9)


def as_trained(by_user, skips=()) -> Catalog:
    """The catalogue that training counts from these users' whole histories, with no store."""
    catalog = Catalog()
    log = [(user, *event) for user, events in enumerate(by_user.values()) for event in sorted(set(events))]
    users, times_ms, items, _ = zip(*log, strict=True)
    rows = catalog.add(items)
    catalog.count(Activity.of_log(catalog.items.ids[1:], np.array(users), rows - 1, np.array(times_ms)))
    if skips:
        times_ms, items, _ = zip(*skips, strict=True)
        catalog.skips.count_events(catalog.add(items), np.array(times_ms), np.ones(len(skips)))
    return catalog


def counts_of(catalog: Catalog, ids: list[str]) -> dict:
    """The trend, the skips and the links of some items, as of the newest event and whatever their rows."""
    rows, table, newest_ms = catalog.items.find(ids), catalog.links.table, catalog.trend.newest_ms
    links = np.zeros((len(ids), len(catalog.items.ids), KINDS))
    for place, row in enumerate(rows):
        left = [links_left(table, row, newest_ms, kind) for kind in range(KINDS)]
        links[place, table.neighbours[row]] = table.counts[row] * left
    return {
        "newest": newest_ms - T0,
        "trend": catalog.trend.counts[rows] * catalog.trend.left(),
        "firsts": catalog.trend.first_choices[rows] * catalog.trend.left().take(FIRST_RATES),
        "first totals": catalog.trend.first_totals * catalog.trend.left().take(FIRST_RATES),
        "skips": catalog.skips.counts[rows, -1],
        "links": links[:, rows],
    }


def assert_same_counts(catalog: Catalog, expected: Catalog, tolerance: float = 1e-4, names=None) -> None:
    ids = sorted({*catalog.items.rows, *expected.items.rows})
    found, wanted = counts_of(catalog, ids), counts_of(expected, ids)
    for name in names or wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=tolerance, atol=tolerance, err_msg=name)


def random_log(seed: int, users: int = 30, items: int = 25, most: int = 12) -> dict[str, list[tuple[int, str, str]]]:
    """With repeats and baskets, and too few items for a row of links to fill."""
    chance = random.Random(seed)
    return {
        f"u{user}": sorted(
            {
                (T0 + chance.randrange(60) * DAY_MS // 2, f"i{chance.randrange(items)}", chance.choice(["", "buy"]))
                for _ in range(chance.randint(1, most))
            }
        )
        for user in range(users)
    }


def rows_of(by_user) -> list[tuple]:
    return [(user, *event, 1) for user, events in by_user.items() for event in events]


def write_log(path: Path, rows) -> Path:
    header = ("user_id", "timestamp", "item_id", "action", "label", "category")[: len(rows[0])]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


async def eventually(attempt, seconds: float = 20.0):
    give_up_at = time.monotonic() + seconds
    while time.monotonic() < give_up_at:
        with suppress(StoreError):
            result = attempt()
            if await result if asyncio.iscoroutine(result) else result:
                return
        await asyncio.sleep(0.02)
    raise AssertionError(f"not within {seconds} s")


@asynccontextmanager
async def following(store: Store):
    task = asyncio.create_task(store.follow())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def fail_from(monkeypatch, write: int) -> itertools.count:
    """Like `kill -9`: from this write on, nothing reaches the store."""
    writes, real = itertools.count(), SqliteBackend._write

    def fail_soon(self, job):
        if next(writes) >= write:
            raise StoreError("killed")
        return real(self, job)

    monkeypatch.setattr(SqliteBackend, "_write", fail_soon)
    return writes
