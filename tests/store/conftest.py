"""Runs async tests on uvloop, and gives them stores over real backends."""

import asyncio
import inspect
import uuid

import pytest
import uvloop

from marsrank.cli.importing import import_log
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.store.catalog import compaction
from marsrank.store.importing import batches
from marsrank.store.settings import StoreSettings
from marsrank.store.store import Store
from tests.redis_servers import RedisCluster, RedisServer
from tests.store.samples import PlainStore, write_log


class Workers:
    """Opens stores that share one namespace, as a service's workers do."""

    def __init__(self) -> None:
        self.url, self.namespace = "", f"t{uuid.uuid4().hex[:7]}"
        self.opened: list[Store] = []

    def __call__(self, url: str = "", **settings) -> Store:
        # A busy test machine must not look like a slow store.
        self.opened.append(
            PlainStore(url or self.url, **{"namespace": self.namespace, "deadline_ms": 2000, **settings})
        )
        return self.opened[-1]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None

    async def run():
        try:
            await pyfuncitem.obj(*(pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters))
        finally:
            for store in pyfuncitem.funcargs.get("open_store", Workers()).opened:
                await store.close()

    uvloop.run(run())
    return True


@pytest.fixture(scope="session")
def shared_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def shared_cluster():
    with RedisCluster(replicas=False, node_timeout_ms=15_000) as cluster:
        yield cluster


@pytest.fixture
def own_redis(open_store):
    with RedisServer() as server:
        open_store.url = server.url
        yield server


@pytest.fixture
def eager_compaction(monkeypatch):
    monkeypatch.setattr(compaction, "COMPACT_FROM_BYTES", 0)
    monkeypatch.setattr(compaction, "TRIM_WAIT_S", 0)
    monkeypatch.setattr(compaction, "ERASURE_WAITS_S", (0, 0))


@pytest.fixture
def run_import(open_store, tmp_path, monkeypatch):
    """Imports rows, and the text of an items file, in small batches."""
    monkeypatch.setattr(batches, "BATCH_ROWS", 100)

    def run(rows, items, max_events):
        path = write_log(tmp_path / f"{uuid.uuid4().hex}.csv", rows)
        (tmp_path / "items.csv").write_text(items)
        with open_log(path, tmp_path / "items.csv" if items else None, ReadOptions()) as log:
            import_log(log, StoreSettings(open_store.url, open_store.namespace, max_events))

    return lambda rows, items="", max_events=200: asyncio.to_thread(run, rows, items, max_events)


@pytest.fixture
def open_store():
    return Workers()


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def worker(request, open_store, tmp_path):
    """`open_store`, on each kind of backend in turn."""
    if request.param == "sqlite":
        open_store.url = f"sqlite:///{tmp_path}/store.db"
    else:
        open_store.url = request.getfixturevalue(f"shared_{request.param}").url
    return open_store
