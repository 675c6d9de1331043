"""What every peer does for a request. The item trend is a fixed table here, which spares the peers its cost."""

import json
import os
import time
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import redis

from marsrank.ranker.featuriser import HISTORY_INPUTS, MASK, Inputs
from marsrank.versions.graph import SCORES, Graph

MODEL_EVENTS = 50
# The most events × candidates in one run of the tiled graph. Larger runs outgrow the CPU's caches, and cost more.
TILED_CELLS = 3200

Job = tuple[list[str], list[bytes], float | None]
Answer = dict[str, list[float]]


def key_of(user_id: str) -> str:
    return f"events:{user_id}"


def tile(inputs: Inputs) -> Inputs:
    """[B, L + N, ...] -> [B · N, L + 1, ...]"""
    users, length = inputs[MASK].shape
    count = inputs["item_ids"].shape[1] - length
    tiled = {}
    for name, array in inputs.items():
        if name in HISTORY_INPUTS:
            tiled[name] = array.repeat(count, axis=0)
        else:
            rows = np.empty((users, count, length + 1, *array.shape[2:]), array.dtype)
            rows[:, :, :length], rows[:, :, length] = array[:, None, :length], array[:, length:]
            tiled[name] = rows.reshape(-1, *rows.shape[2:])
    return tiled


class PeerModel:
    def __init__(self) -> None:
        graph, folder = Path(os.environ["PEER_GRAPH"]), Path(os.environ["PEER_FOLDER"])
        self._graph, self._is_tiled = Graph(graph), graph.stem == "tiled"
        self._tables = dict(np.load(folder / "items.npz"))
        self._row = json.loads((folder / "rows.json").read_text())
        self._redis = redis.Redis.from_url(os.environ["PEER_REDIS"])

    def score(self, items: list[str], stored: list[bytes], at: float | None) -> Answer:
        return self._run([(items, stored, at)])[0]

    def score_batch(self, requests: list[dict[str, Any]]) -> list[Answer]:
        pipeline = self._redis.pipeline(transaction=False)
        for request in requests:
            pipeline.lrange(key_of(request["user_id"]), -MODEL_EVENTS, -1)
        jobs = [(one["items"], stored, one.get("at")) for one, stored in zip(requests, pipeline.execute(), strict=True)]
        answers = []
        # The benchmark sends one size at a time, which spares the peers any padding.
        for (count, length), group in groupby(jobs, lambda job: (len(job[0]), len(job[1]))):
            alike = list(group)
            at_once = max(1, TILED_CELLS // (count * length)) if self._is_tiled else len(alike)
            for start in range(0, len(alike), at_once):
                answers += self._run(alike[start : start + at_once])
        return answers

    def _run(self, jobs: list[Job]) -> list[Answer]:
        names, ages = [], []
        for items, stored, at in jobs:
            events, now = orjson.loads(b"[" + b",".join(reversed(stored)) + b"]"), int(at or time.time())
            names += [event["item_id"] for event in events] + items
            ages.append([now - event["timestamp"] for event in events])
        rows = np.fromiter(map(self._row.get, names, repeat(0)), np.int32, len(names)).reshape(len(jobs), -1)
        ages_days = (np.maximum(ages, 1) / 86400).astype(np.float32)
        inputs = {name: table.take(rows, axis=0) for name, table in self._tables.items()}
        inputs |= {"item_keys": rows, "ages_days": ages_days, MASK: np.ones_like(ages_days)}
        scores = self._graph.run(tile(inputs) if self._is_tiled else inputs)[SCORES]
        return [{"scores": row} for row in scores.reshape(len(jobs), -1).tolist()]
