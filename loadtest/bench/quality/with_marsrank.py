"""marsrank under the same protocols as its peers: trained by its command, and asked through its ranker."""

import csv
import gzip
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np

from loadtest.bench.quality.clicks import judge_clicks
from loadtest.bench.quality.protocol import TOP, Answers, Split, best, gain
from loadtest.bench.splits import rows_of, wanted_actions
from marsrank.evaluation.clicks import later_slates, slate_query
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.sample import Routing
from marsrank.evaluation.saved import read_for
from marsrank.logs.options import ReadOptions
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.messages import RecommendRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import STORED_EVENTS
from marsrank.versions.bundle import read_card
from marsrank.versions.loading import load_ranker
from marsrank.versions.pointer import Versions

# Where times say nothing but the order, each user's events are an hour apart and end at this time.
ORDER_END_S, ORDER_STEP_S = 1_700_000_000, 3600


def items_of(folder: Path) -> Path | None:
    return path if (path := folder / "items.csv.gz").exists() else None


def write_csv(path: Path, rows: list[dict[str, object]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def config_of(folder: Path) -> Path | None:
    return path if (path := folder / "features.toml").exists() else None


def train(events: Path, items: Path | None, config: Path | None, wanted: Sequence[str], out: Path) -> Path:
    given = {"items": items, "config": config, "positive-actions": ",".join(wanted), "out": out}
    options = [f"--{name}={value}" for name, value in given.items() if value]
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "marsrank", "train", events, *options], check=True, stdout=sys.stderr)
    print(f"Training took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return out


@contextmanager
def live_ranker(
    logs: Sequence[list[dict[str, object]]],
    items: Path | None,
    models: Path | None,
    config: Path | None,
    wanted: Sequence[str] = (),
) -> Iterator[tuple[CoreRanker, Replay]]:
    """Trains on the first log unless `models` is given. The replay holds all logs, and has counted the first."""
    with tempfile.TemporaryDirectory(prefix="marsrank-bench-") as name:
        folder = Path(name)
        models = models or train(write_csv(folder / "train.csv", logs[0]), items, config, wanted, folder / "models")
        version = Versions(models).path("active")
        card, whole = read_card(version), write_csv(folder / "whole.csv", [row for log in logs for row in log])
        timeline = read_for([card], whole, items, ReadOptions(), lambda _: None)
        replay = Replay(timeline, Catalog())
        replay.advance(card.trained_until_ms + 1)
        yield load_ranker(version, replay.catalog), replay


def history_of(split: Split, events: np.ndarray, times_s: np.ndarray) -> History:
    items = [split.item_ids[item] for item in split.item[events].tolist()]
    actions = split.action[events].tolist()
    return History.of(zip((times_s[events] * 1000).tolist(), items, actions, strict=True))[-STORED_EVENTS:]


def rankers(split: Split, models: Path | None, config: Path | None) -> Iterator[tuple[str, Answers]]:
    logs = [rows_of(split.folder / name) for name in ("train.csv.gz", "later.csv.gz")]
    number = {item: code for code, item in enumerate(split.item_ids)}
    rules, recommended, scored = RecommendRequest(exclude_seen=not split.repeats), [], []
    config, wanted = config or config_of(split.folder), wanted_actions(split.folder)
    with live_ranker(logs, items_of(split.folder), models, config, wanted) as (ranker, replay):
        in_timeline = np.searchsorted(replay.timeline.item_ids, split.item_ids)
        for request in split.requests:
            replay.advance(at_ms := request.at_s * 1000)
            history = history_of(split, split.past(request), split.time_s)
            query = Query(None, [], at_ms, history=history, kind="recommend", top_k=TOP, rules=rules)
            recommended.append([number.get(item, -1) for item in ranker.answer([query])[0].items])
            [scores] = ranker.score_rows([Query(None, [], at_ms, history=history)], replay.rows[in_timeline])
            scored.append(best(scores, split.allowed(request)))
    yield "marsrank, recommend", iter(recommended)
    yield "marsrank, every item scored", iter(scored)


def clicks(folder: Path, models: Path | None, config: Path | None) -> dict[str, float]:
    logs = [rows_of(folder / name) for name in ("train.csv.gz", "later.csv.gz")]
    with live_ranker(logs, items_of(folder), models, config or config_of(folder)) as (ranker, replay):
        timeline, shown = replay.timeline, replay.timeline.impressions
        routing = Routing(ranker.model.dense_from, STORED_EVENTS)
        starts = later_slates(shown, ranker.model.trained_until_ms + 1)
        scores, labels = [], []
        for start in starts[np.argsort(shown.rows.time_ms[starts], kind="stable")]:
            replay.advance(shown.rows.time_ms.item(start))
            rows = np.arange(start, shown.request.searchsorted(shown.request[start], "right"))
            scores.append(ranker.answer([slate_query(timeline, shown, rows, routing)])[0].scores)
            labels.append(shown.label[rows])
    return judge_clicks(np.concatenate(scores).astype(np.float64), np.concatenate(labels))


def leave_one_out(path: Path, config: Path | None) -> dict[str, float]:
    """The papers' protocol on their file, whose lines hold a user and then their items in order.

    Training has all but each user's last two items. The last is ranked among all items that the user has not had. Times
    hold only the order, and neither held-out item is ever counted in the trend or the links.
    """
    with gzip.open(path, "rt") as file:
        users = {user: items for user, *items in map(str.split, file)}

    def timed(items: list[str]) -> list[tuple[int, str]]:
        return [(ORDER_END_S - ORDER_STEP_S * (len(items) - 1 - place), item) for place, item in enumerate(items)]

    log: list[dict[str, object]] = [
        {"user_id": user, "item_id": item, "timestamp": at_s}
        for user, items in users.items()
        for at_s, item in timed(items)[:-2]
    ]
    number = {item: code for code, item in enumerate(dict.fromkeys(chain.from_iterable(users.values())))}
    gains = []
    with live_ranker([log], None, None, config) as (ranker, replay):
        rows = replay.catalog.add(list(number))
        for items in users.values():
            history = History.of((at_s * 1000, item, "") for at_s, item in timed(items)[:-1])[-STORED_EVENTS:]
            allowed = np.ones(len(rows), bool)
            allowed[[number[item] for item in items[:-1]]] = False
            [scores] = ranker.score_rows([Query(None, [], ORDER_END_S * 1000, history=history)], rows)
            gains.append(gain(best(scores, allowed), number[items[-1]]))
    return {"ndcg@10": round(fmean(gains), 4), "hit@10": round(fmean(one > 0 for one in gains), 4)}
