"""What every peer does for a request. It has marsrank's ranker, on a catalogue that it reads once and never follows."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import redis

from loadtest.bench.peers.histories import MODEL_EVENTS, key_of
from loadtest.bench.peers.tiled import score_tiled
from marsrank.arrays import Floats
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import ROUTES
from marsrank.store.store import Store
from marsrank.versions.graph import Graph
from marsrank.versions.loading import load_ranker


async def _read_catalog(url: str) -> Catalog:
    async with Store(url) as store:
        await store.refresh()
    return store.catalog


class PeerModel:
    def __init__(self) -> None:
        url, version = os.environ["PEER_REDIS"], Path(os.environ["PEER_VERSION"])
        # On a thread, since some peers make their model inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            catalog = thread.submit(asyncio.run, _read_catalog(url)).result()
        self._ranker, self._redis = load_ranker(version, catalog), redis.Redis.from_url(url)
        if os.environ["PEER_GRAPH"] == "tiled graph":
            heads = {route: Graph(version / f"{route}.textbook.onnx") for route in ROUTES}
            self._ranker.model.score = partial(score_tiled, self._ranker.model, heads)

    def score(self, items: list[str], stored: list[bytes], at: float | None) -> dict[str, list[float]]:
        return {"scores": self._ranker.answer([_query(items, stored, at)])[0].scores.tolist()}

    def score_batch(self, requests: list[dict[str, Any]]) -> list[Floats]:
        pipeline = self._redis.pipeline(transaction=False)
        for request in requests:
            pipeline.lrange(key_of(request["user_id"]), -MODEL_EVENTS, -1)
        pairs = zip(requests, pipeline.execute(), strict=True)
        queries = [_query(request["items"], stored, request.get("at")) for request, stored in pairs]
        return [result.scores for result in self._ranker.answer(queries)]


def _query(items: list[str], stored: list[bytes], at: float | None) -> Query:
    events = orjson.loads(b"[" + b",".join(stored) + b"]")
    times_ms = np.array([event["timestamp"] * 1000 for event in events], np.int64)
    history = History(times_ms, [event["item_id"] for event in events], [""] * len(events))
    return Query(None, items, int((at or time.time()) * 1000), history=history)
