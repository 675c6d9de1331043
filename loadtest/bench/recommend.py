"""/v1/recommend: on a real log beside the earlier release, and on catalogues of up to a million items beside ALS."""

import random
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from loadtest.bench.measuring import QUICK, print_table, take_client_core, take_turns, times
from loadtest.bench.servers import CURRENT, earlier_release, peer, require_whole_job
from loadtest.bench.splits import events_of
from loadtest.bench.world import LENGTHS, World, requests
from loadtest.client import encode
from tests.redis_servers import RedisServer

CATALOGUES = (10_000, 100_000) if QUICK else (10_000, 100_000, 1_000_000)
FILTERS = {
    "a filter that half of the items match": lambda _: {"price": {"lte": 50}},
    "one of 20 categories, each with 1 item in 500": lambda chance: {"category": f"c{chance.randrange(20)}"},
    "a new filter in each request": lambda chance: {"price": {"lte": round(chance.uniform(10, 90), 3)}},
}
TOP_TEN, SCORE, ALS = "`/v1/recommend`, top 10", "`/v1/score`, 100 candidates", "`implicit`'s ALS behind FastAPI"


def prepare(folder: Path, split: str | None = None) -> None:
    for items in CATALOGUES:
        World.generated(folder, items).models()
    for release in (CURRENT, earlier_release(folder)) if split else ():
        World.of_split(folder, Path(split)).models(release)


def main(folder: Path, split: str | None = None) -> None:
    prepare(folder, split)
    take_client_core()
    if split:
        on_a_real_log(World.of_split(folder, Path(split)), folder)
    on_catalogues(folder)


def on_a_real_log(world: World, folder: Path) -> None:
    """The users of the log's newest 2,000 events ask just after its end."""
    events, chance, earlier = events_of(world.events), random.Random(0), earlier_release(folder)
    events.sort(key=lambda event: event["timestamp"])
    items = sorted({event["item_id"] for event in events})
    asked = [{"user_id": event["user_id"], "at": events[-1]["timestamp"] + 1} for event in events[-2000:]]
    loads = {
        CURRENT: [encode("/v1/recommend", body) for body in asked],
        earlier: [encode("/v1/rank", body | {"items": chance.sample(items, 1000), "top_k": 10}) for body in asked],
    }
    with ExitStack() as stack:
        redis, cases = stack.enter_context(RedisServer()), {}
        for release, load in loads.items():
            world.load(redis.url, release, release.name)
            serving = release.serve(world.models(release), redis.url, namespace=release.name, drift_replays=True)
            cases[release] = stack.enter_context(serving), load
        ours, theirs = take_turns(cases).values()
        require_whole_job(cases[CURRENT][0])
    header = ["requests per CPU second", TOP_TEN, f"{earlier.name}'s `/v1/rank`, 1,000 candidates", "ratio"]
    print_table(header, [[f"{world.folder.name}, {len(items):,} items", ours, theirs, times(ours / theirs)]])


def on_catalogues(folder: Path) -> None:
    chance, starts = random.Random(0), []
    users = [f"h{length}-{user}" for user in range(1000) for length in LENGTHS]
    plain = [encode("/v1/recommend", {"user_id": user}) for user in users]
    loads = {TOP_TEN: plain} | {
        title: [encode("/v1/recommend", {"user_id": user, "filter": draw(chance)}) for user in users]
        for title, draw in FILTERS.items()
    }
    with ExitStack() as stack:
        redis, cases = stack.enter_context(RedisServer()), {}
        for items in CATALOGUES:
            world = World.generated(folder, items)
            world.load(redis.url, namespace=str(items))
            start = time.perf_counter()
            server = stack.enter_context(CURRENT.serve(world.models(), redis.url, namespace=items))
            starts.append((time.perf_counter() - start, psutil.Process(server.pid).memory_full_info().uss / 1e6))
            cases |= {(title, items): (server, load) for title, load in loads.items()}
            cases[SCORE, items] = server, requests(25, 100, items=items)
            als = peer("implicit", "/v1/recommend", {"user_id": users[0]}, events=world.events)
            cases[ALS, items] = stack.enter_context(als), plain
        rates = take_turns(cases)
        for items in CATALOGUES:
            require_whole_job(cases[TOP_TEN, items][0])

    def row(title: str) -> list[float]:
        return [rates[title, items] for items in CATALOGUES]

    def against(ours: list[float], theirs: list[float]) -> list[str]:
        return [times(one / other) for one, other in zip(ours, theirs, strict=True)]

    rows = [
        [TOP_TEN, *row(TOP_TEN)],
        [ALS, *row(ALS)],
        ["**marsrank ÷ ALS**", *against(row(TOP_TEN), row(ALS))],
        ["**its cost ÷ the cost at 10,000 items**", *against(row(TOP_TEN)[:1] * len(CATALOGUES), row(TOP_TEN))],
        *([f"the cost with {title} ÷ the cost without", *against(row(TOP_TEN), row(title))] for title in FILTERS),
        [SCORE, *row(SCORE)],
        ["seconds until a worker is ready", *(f"{seconds:.1f}" for seconds, _ in starts)],
        ["a worker's memory, MB", *(memory for _, memory in starts)],
    ]
    print_table(["requests per CPU second", *(f"{items:,} items" for items in CATALOGUES)], rows)
