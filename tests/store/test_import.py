import asyncio
import csv
import random

import pytest

from marsrank.cli.importing import import_log
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.store.bulk import batches, loader
from marsrank.store.errors import StoreError
from marsrank.store.rewriting import Rewriter
from tests.store.samples import T0, assert_trend, attributes, counted, events, stored

CAP = 10


@pytest.fixture
def run_import(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_EVENTS", 100)
    monkeypatch.setattr(loader, "_USERS_AT_ONCE", 3)

    def run(rows, items):
        with (tmp_path / "events.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("user_id", "timestamp", "item_id", "action", "label"), *rows])
        (tmp_path / "items.csv").write_text("item_id,category\n" + items)
        with open_log(tmp_path / "events.csv", tmp_path / "items.csv" if items else None, ReadOptions()) as log:
            import_log(log, open_store.url, open_store.namespace, CAP, 730)

    return lambda rows, items="": asyncio.to_thread(run, rows, items)


def random_rows(actions: int):
    chance = random.Random(actions)
    items = ["007", "7", "Z", "é", "\uffee", "🛒" * 70, "x" * 40]
    names = ["", *(f"action {number}" for number in range(1, actions))]
    rows = [
        (
            f"u{int(chance.expovariate(0.1))}",
            T0 + chance.randrange(9) * 1000 + (chance.random() < 0.05),
            chance.choice(items),
            chance.choice(names),
            1,
        )
        for _ in range(400)
    ]
    return rows + rows[:50]


@pytest.mark.parametrize("actions", [1, 5, 80])
async def test_an_import_equals_posting_the_events_and_a_repeat_changes_nothing(worker, run_import, actions, capsys):
    rows, by_user = random_rows(actions), {}
    for user, *event, _ in rows:
        by_user.setdefault(user, []).append(tuple(event))
    imported, posted = worker(max_events=CAP), worker(max_events=CAP, namespace=worker.namespace + "2")
    await posted.add_events(by_user)
    for new in len(set(rows)), 0:
        await run_import(rows, "7,shoes\n")
        assert f"({new} new)" in capsys.readouterr().out
        await imported.refresh()
        assert_trend(imported.catalog, [row[1:4] for row in set(rows)])
        assert [await stored(imported, user) for user in by_user] == [await stored(posted, user) for user in by_user]
    assert await imported.add_events(by_user) == 0
    assert attributes(imported.catalog, "7") == '{"category":"shoes"}'


async def test_an_import_merges_with_live_events_and_respects_deletions_and_labels(worker, run_import):
    store = worker(max_events=CAP)
    await store.add_events({"live": events(3, 2)})
    await store.delete_user("deleted")
    rows = [(user, *event, 1) for user in ("live", "deleted") for event in events(4)]
    await run_import(rows + [("shown", *event, 0) for event in events(30)])
    assert [await stored(store, user) for user in ("live", "deleted", "shown")] == [events(5), [], []]
    assert await counted(store) == 5


async def test_a_log_of_impressions_alone_imports_nothing(worker, run_import):
    await run_import([("shown", *event, 0) for event in events(3)])
    assert await counted(worker()) == 0


async def test_an_import_that_fails_midway_is_finished_by_the_next(worker, run_import, monkeypatch):
    rows, rewrite, allowed = random_rows(2), Rewriter.rewrite, iter(range(4))

    async def fail_soon(*arguments):
        if next(allowed, None) is None:
            raise StoreError("out of memory")
        await rewrite(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(Rewriter, "rewrite", fail_soon)
        await run_import(rows)
    assert 0 < await counted(worker()) < len(set(rows))
    await run_import(rows)
    assert await counted(worker()) == len(set(rows))
