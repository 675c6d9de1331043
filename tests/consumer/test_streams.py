"""A stream's writer stops before each of its writes in turn, and the partition's next owner gets the events again."""

import asyncio
from itertools import count

import numpy as np
import pytest

from marsrank.events import now_ms
from marsrank.store import streams
from marsrank.store.store import Store
from marsrank.store.streams import Stream

NOW_MS = now_ms()
EVENTS = {f"u{user}": [(NOW_MS - 9, f"i{user % 3}", ""), (NOW_MS, "last", "")] for user in range(5)}
SKIPS = {"u1": [(NOW_MS, "shown", "")]}


class Killed(Exception):
    pass


def die_at(backend, fatal_write):
    """A swap of several keys that is cut short writes the first."""
    writes, swap, append = count(), backend.swap, backend.append

    async def swap_or_die(changes, lifetime_ms):
        if next(writes) == fatal_write:
            if len(changes) > 1:
                await swap(dict([*changes.items()][:1]), lifetime_ms)
            raise Killed
        return await swap(changes, lifetime_ms)

    async def append_or_die(*entry):
        if next(writes) == fatal_write:
            raise Killed
        await append(*entry)

    backend.swap, backend.append = swap_or_die, append_or_die


async def counts(store):
    await store.refresh()
    catalog = store.catalog
    rows = catalog.add(["i0", "i1", "i2", "last", "shown"])
    return np.array([each.counts[rows] * each.left() for each in (catalog.trend, catalog.skips)])


def test_a_kill_at_any_write_leaves_every_event_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "USERS_AT_ONCE", 2)

    async def run():
        async with Store(f"sqlite:///{tmp_path}/clean.db") as store:
            await store.add_events(EVENTS, SKIPS)
            expected = await counts(store)
        assert expected[0, :4].all() and expected[1, 4].all()
        for fatal_write in count():
            url = f"sqlite:///{tmp_path}/{fatal_write}.db"
            async with Store(url) as store:
                die_at(store.backend, fatal_write)
                try:
                    assert await Stream(store, "p").add_events(EVENTS, SKIPS) == 10
                    break
                except Killed:
                    pass
            async with Store(url, deadline_ms=10_000) as store:
                await Stream(store, "p").add_events(EVENTS, SKIPS)
                assert await counts(store) == pytest.approx(expected, rel=1e-5), fatal_write
                assert (await store.history("u4")).events() == EVENTS["u4"]
                (note,) = await store.backend.read([store.keys.stream("p")])
                assert b"last" not in note
        return fatal_write

    assert asyncio.run(run()) >= 10
