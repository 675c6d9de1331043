"""Each rule of a list through HTTP, Python and the command line, in shops that have reports, new items and vectors."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb

import marsrank
from loadtest.bench.costs import caller_cost, server_costs
from loadtest.bench.logs import LOT
from loadtest.bench.measuring import Server, print_table
from loadtest.bench.servers import CURRENT
from loadtest.bench.world import ITEMS, TRAINING, World, bodies
from loadtest.client import encode
from tests.redis_servers import RedisServer
from tests.results.journals import GeneratedJournal

NEW_ITEMS, SHOWN, WIDTH = 200, 20, 384
SHELVES = """
[home]
filter = { price = { lte = 90 } }
[home.arms]
bestsellers = { share = 0.1, ranker = "trending" }
ours = { share = 0.45 }
capped = { share = 0.45, max_per = { category = 2 } }
"""
BARE = {"fatigue": False, "explore": 0}
RULES: dict[str, dict[str, Any]] = {
    "`fatigue`": {"fatigue": True},
    "`explore`": {"explore": 0.2},
    "a `shelf` with three arms": {"shelf": "home"},
    "`variety`": {"variety": 0.5},
    "`max_per`": {"max_per": {"category": 2, "price": 1}},
    "`fields`": {"fields": ["title", "price"]},
    "`because`": {"because": True},
    "a `boost` by price": {"boost": [{"by": "price", "power": 0.5}]},
}
ALL_RULES = {name: value for rule in RULES.values() for name, value in rule.items()}


class Shop(NamedTuple):
    log: tuple[Path, Path, Path]  # models, events and items
    server: Server
    ranker: marsrank.Ranker


class Column(NamedTuple):
    shop: Shop
    length: int  # of its users' histories
    top_k: int


def prepare(folder: Path) -> None:
    World.generated(folder, 10 * ITEMS).models()
    with_vectors(World.generated(folder))


def with_vectors(world: World) -> World:
    world = replace(world, folder=world.folder / "vectors")
    items, config = world.folder / "items.parquet", world.folder / "config.toml"
    if not (world.folder / "models/active.json").exists():
        world.folder.mkdir(exist_ok=True)
        vector = f"[(lot(substr(item_id, 2)::BIGINT * {WIDTH} + k, 0) - 0.5)::FLOAT FOR k IN range({WIDTH})]"
        with duckdb.connect() as db:
            db.execute(f"{LOT}; COPY (SELECT *, {vector} AS embedding FROM '{world.items}') TO '{items}'")
        features = '[features]\nitem = { embedding = "vector" }\n'
        config.write_text(f"{TRAINING}validation_share = {world.validation_share}\n{features}")
        out = world.folder / "models"
        CURRENT.run("train", world.training_events, "--items", items, "--out", out, "--config", config)
    return replace(world, items=items)


@contextmanager
def opened(world: World, trained: Path) -> Iterator[Shop]:
    """Adds shelves, items that training never saw, and yesterday's showings of the most popular items."""
    with TemporaryDirectory() as scratch, RedisServer() as redis:
        log = models, events, items = [Path(scratch, name) for name in ("models", "events.parquet", "items.parquet")]
        shutil.copytree(trained, models)
        (models / "shelves.toml").write_text(SHELVES)
        with duckdb.connect() as db:
            db.execute(f"""SET enable_progress_bar = false;
                CREATE TABLE events AS SELECT *, 1 AS label FROM '{world.events}';
                COPY (FROM events UNION ALL BY NAME
                    SELECT DISTINCT user_id, printf('i%07d', n) AS item_id, 0 AS label, n % 10 AS position,
                        {int(time.time())} - 86400 + n // 10 * 3600 AS timestamp
                    FROM events, range({SHOWN}) AS places(n) WHERE user_id LIKE 'h%') TO '{events}';
                COPY (FROM '{world.items}' UNION ALL
                    (SELECT * REPLACE ('n' || item_id AS item_id) FROM '{world.items}' LIMIT {NEW_ITEMS})) TO '{items}'
            """)
        CURRENT.run("import", events, "--items", items, "--store", redis.url)
        with CURRENT.serve(models, redis.url) as server:
            with marsrank.Client(server.url) as client:
                client.report("reporter", client.recommend("reporter"))  # exploration waits for a report
            yield Shop(tuple(log), server, marsrank.Ranker.load(*log))


def main(folder: Path) -> None:
    small, large = World.generated(folder), World.generated(folder, 10 * ITEMS)
    with opened(small, small.models()) as shop:
        require_effect(shop)
        rows = {"`recommend` with no rule": {}, **RULES, "all of these": ALL_RULES, "`only_seen`": {"only_seen": True}}
        with opened(large, large.models()) as larger:
            cases = {title: ("recommend", BARE | rule) for title, rule in rows.items()}
            table([Column(shop, 8, 10), Column(larger, 50, 100)], cases)
        commands(shop)
    vectors(with_vectors(small))


def vectors(world: World) -> None:
    with opened(world, world.folder / "models") as shop:
        vector = [round(number * 37 % 101 / 101 - 0.5, 6) for number in range(WIDTH)]
        brought = [{"item_id": f"b{number}", "features": {"embedding": vector}} for number in range(20)]
        cases = {
            f"`recommend` with vectors of {WIDTH} numbers": ("recommend", BARE),
            "`variety`": ("recommend", BARE | {"variety": 0.5}),
            "`fields` with the vector": ("recommend", BARE | {"fields": ["embedding"]}),
            "`similar`": ("similar", {"items": ["i0000007"]}),
            "`rank` of 20 items that bring their vectors": ("rank", {"items": brought}),
        }
        table([Column(shop, 8, 10), Column(shop, 50, 100)], cases)


def require_effect(shop: Shop) -> None:
    """With no showings or no new items, these two would cost nothing."""
    asked = bodies(8, 0, **BARE)[:100]
    with marsrank.Client(shop.server.url) as client:
        for way in (client, shop.ranker):
            for title in ("`fatigue`", "`explore`"):
                if all(_listed(way, one) == _listed(way, one | RULES[title]) for one in asked):
                    raise SystemExit(f"{title} changes no list of a {type(way).__name__}")


def _listed(way: Any, fields: dict[str, Any]) -> list[str]:
    return [one.item_id for one in way.recommend(**fields).ranked]


def table(columns: list[Column], cases: dict[str, tuple[str, dict[str, Any]]]) -> None:
    loads, in_python = {}, {}
    for title, (kind, fields) in cases.items():
        for place, (shop, length, top_k) in enumerate(columns):
            asked = [body | fields for body in bodies(length, 0, top_k=top_k)]
            loads[title, place] = shop.server, [encode(f"/v1/{kind}", body) for body in asked]
            in_python[title, place] = caller_cost(getattr(shop.ranker, kind), asked)
    ways = server_costs(loads), in_python
    rows = [[title, *(costs[title, place] for costs in ways for place in range(len(columns)))] for title in cases]
    print_table(["µs of CPU a list", "HTTP, small", "large", "`Ranker`, small", "large"], rows)


def commands(shop: Shop) -> None:
    models, events, items = shop.log
    mailing = "recommend", events, "--items", items, "--models", models, "--out", models.parent / "lists.jsonl"
    options = [
        word
        for name, value in ALL_RULES.items()
        for word in [f"--{name.replace('_', '-')}", *([] if value is True else [_as_option(value)])]
    ]
    columns = []
    for users, in_test in (("user_id LIKE 'h8-%'", 1000), ("user_id < 'u0007000'", 100_000)):  # 1,000 and 10,000
        journal = GeneratedJournal(models.parent / f"journal-{in_test}")
        journal.crowd(in_test, buys=(0.1, 0.11), clicks=(0.05, 0.06))
        lists, results = (*mailing, "--where", users), ("results", "--journal", journal.written())
        runs = {
            "`marsrank recommend` for 1,000 and 10,000 users": lists,
            "with all those rules": (*lists, *options),
            "`marsrank results` for 1,000 and 100,000 users": results,
            "with `--out`": (*results, "--out", models.parent / "page.html"),
        }
        columns.append([f"{CURRENT.run(*words)[0]:.1f}" for words in runs.values()])
    print_table(["seconds, with Python's start", "small", "large"], zip(runs, *columns, strict=True))


def _as_option(value: Any) -> str:
    if isinstance(value, list) and isinstance(value[0], str):
        return ",".join(value)
    return value if isinstance(value, str) else json.dumps(value)
