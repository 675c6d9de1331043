"""Events to write, and ways to read back what a store made of them."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress

import numpy as np

from marsrank.ranker.catalog import Catalog
from marsrank.ranker.trend import RATES, decay
from marsrank.store.store import Store, StoreError

T0 = 1_700_000_000_000


def events(count: int, start: int = 0, item: str = "") -> list[tuple[int, str, str]]:
    return [(T0 + 1000 * number, item or f"{number:08}", "view") for number in range(start, start + count)]


async def stored(store: Store, user_id: str) -> list[tuple[int, str, str]]:
    return (await store.history(user_id)).events()


async def counted(store: Store) -> int:
    await store.refresh()
    return round(store.catalog.totals[-1])


def attributes(catalog: Catalog, item: str) -> str:
    return catalog.attribute_texts[catalog.attribute_codes[catalog.rows.get(item, 0)]]


def assert_trend(catalog: Catalog, counted_events) -> None:
    """The catalogue holds exactly these events, each decayed on its own."""
    newest_ms = max((event[0] for event in counted_events), default=0)
    assert catalog.newest_ms == newest_ms
    expected = np.zeros_like(catalog.trend)
    for time_ms, item, _ in sorted(counted_events, reverse=True):
        row = expected[catalog.rows[item]]
        row[:RATES] += decay(newest_ms - time_ms)
        row[RATES:] = time_ms, 1
    scale = decay(newest_ms - catalog.reference_ms)
    np.testing.assert_allclose(catalog.trend[:, :RATES] * scale, expected[:, :RATES], rtol=1e-9, atol=1e-100)
    np.testing.assert_array_equal(catalog.trend[:, RATES:], expected[:, RATES:])
    np.testing.assert_allclose(catalog.totals * scale, expected[:, :RATES].sum(axis=0), rtol=1e-9)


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
