"""What every peer does for a request. The item trend is a fixed table here, which spares the peers its cost."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import redis

from marsrank.contract.featuriser import Inputs
from marsrank.contract.graph import SCORES, Graph

MODEL_EVENTS = 50


def key_of(user_id: str) -> str:
    return f"events:{user_id}"


def tile(inputs: Inputs) -> Inputs:
    """[L + N, ...] -> [N, L + 1, ...]"""
    length = len(inputs["ages_days"])
    count = len(inputs["item_ids"]) - length
    tiled = {"ages_days": np.tile(inputs["ages_days"], (count, 1))}
    for name, array in inputs.items():
        if name.startswith("item_"):
            rows = tiled[name] = np.empty((count, length + 1, *array.shape[1:]), array.dtype)
            rows[:, :length], rows[:, length] = array[:length], array[length:]
    return tiled


class PeerModel:
    def __init__(self) -> None:
        graph, folder = Path(os.environ["PEER_GRAPH"]), Path(os.environ["PEER_FOLDER"])
        self._graph, self._is_tiled = Graph(graph), graph.stem == "tiled"
        self._tables = dict(np.load(folder / "items.npz"))
        self._row = json.loads((folder / "rows.json").read_text())
        self._redis = redis.Redis.from_url(os.environ["PEER_REDIS"])

    def score(self, items: list[str], stored: list[bytes], at: float | None) -> dict[str, list[float]]:
        events = orjson.loads(b"[" + b",".join(reversed(stored)) + b"]")
        rows = np.array([self._row.get(item, 0) for item in [event["item_id"] for event in events] + items], np.int32)
        ages = int(at or time.time()) - np.array([event["timestamp"] for event in events])
        inputs = {name: table.take(rows, axis=0) for name, table in self._tables.items()}
        inputs |= {"item_keys": rows, "ages_days": (np.maximum(ages, 1) / 86400).astype(np.float32)}
        return {"scores": self._graph.run(tile(inputs) if self._is_tiled else inputs)[SCORES].tolist()}

    def score_batch(self, requests: list[dict[str, Any]]) -> list[dict[str, list[float]]]:
        pipeline = self._redis.pipeline(transaction=False)
        for request in requests:
            pipeline.lrange(key_of(request["user_id"]), -MODEL_EVENTS, -1)
        pairs = zip(requests, pipeline.execute(), strict=True)
        return [self.score(request["items"], stored, request.get("at")) for request, stored in pairs]
