"""/v1/recommend: beside ALS, on a real log and on catalogues of up to a million items, in a shop that reports lists."""

import random
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from loadtest.bench.measuring import QUICK, Server, print_table, take_client_core, take_turns, times
from loadtest.bench.servers import CURRENT, ask, peer, require_whole_job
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
NEW_ITEMS, REPORTED_LISTS, CLICKED_SHARE = 100, 2, 0.02
USERS = 300 if QUICK else 1500


def prepare(folder: Path, split: str | None = None) -> None:
    for items in CATALOGUES:
        World.generated(folder, items).models()
    if split:
        World.of_split(folder, Path(split)).models()


def main(folder: Path, split: str | None = None) -> None:
    prepare(folder, split)
    take_client_core()
    if split:
        on_a_real_log(World.of_split(folder, Path(split)))
    on_catalogues(folder)


def report_lists(server: Server, asked: list[dict[str, Any]]) -> None:
    """Gives fatigue and exploration their work: some items are new, and every second user has been shown lists."""
    chance = random.Random(0)
    new = [{"item_id": f"new{n:05}", "category": f"c{n}", "features": {"price": 1 + n}} for n in range(NEW_ITEMS)]
    ask(server, "/v1/items", {"items": new})
    with httpx.Client(base_url=server.url, timeout=30, trust_env=False) as client:

        def answer_to(body: dict[str, Any]) -> Any:
            return client.post("/v1/recommend", json=body).raise_for_status().json()

        for earlier in range(REPORTED_LISTS, 0, -1):
            events = []
            for body in asked[::2]:
                answer = answer_to(body)
                shown = {"user_id": body["user_id"], "request_id": answer["request_id"]}
                shown["timestamp"] = int(answer["t_now"]) - 60 * earlier
                events += [
                    shown | {"item_id": one["item_id"], "position": at, "label": int(chance.random() < CLICKED_SHARE)}
                    for at, one in enumerate(answer["ranked"])
                ]
            for start in range(0, len(events), 1000):
                ask(server, "/v1/events", {"events": events[start : start + 1000]})
        if all(answer_to(body)["ranked"] == answer_to(body | {"fatigue": False})["ranked"] for body in asked[:200:2]):
            raise SystemExit("fatigue changed no list")
        if not any(one.get("explored") for body in asked[:200] for one in answer_to(body)["ranked"]):
            raise SystemExit("no item was explored")


def on_a_real_log(world: World) -> None:
    """The users of the log's newest events ask just after its end."""
    events = sorted(events_of(world.events), key=lambda event: event["timestamp"])
    users = list(dict.fromkeys(event["user_id"] for event in reversed(events)))[:USERS]
    asked = [{"user_id": user, "at": events[-1]["timestamp"] + 3600} for user in users]
    load = [encode("/v1/recommend", body) for body in asked]
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        world.load(redis.url)
        server = stack.enter_context(CURRENT.serve(world.models(), redis.url, drift_replays=True))
        report_lists(server, asked)
        als = stack.enter_context(peer("implicit", "/v1/recommend", asked[0], events=world.events))
        ours, theirs = take_turns({TOP_TEN: (server, load), ALS: (als, load)}).values()
        require_whole_job(server)
    title = f"{world.folder.name}, {len({event['item_id'] for event in events}):,} items"
    print_table(["requests per CPU second", TOP_TEN, ALS, "ratio"], [[title, ours, theirs, times(ours / theirs)]])


def on_catalogues(folder: Path) -> None:
    chance, users = random.Random(0), [f"h{length}-{user}" for user in range(1000) for length in LENGTHS][:USERS]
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
            server = stack.enter_context(CURRENT.serve(world.models(), redis.url, namespace=items))
            report_lists(server, [{"user_id": user} for user in users])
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
    ]
    print_table(["requests per CPU second", *(f"{items:,} items" for items in CATALOGUES)], rows)
