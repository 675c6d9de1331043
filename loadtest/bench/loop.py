"""Clicks of simulated users, who want what real ones chose in a split's later events."""

import random
from collections import defaultdict
from pathlib import Path

from loadtest.bench.measuring import ON_ALL_CORES, QUICK, print_table
from loadtest.bench.servers import CURRENT
from loadtest.bench.splits import events_of, rows_of
from loadtest.simulated_users import PLACES, Market, visit
from marsrank import Client
from tests.redis_servers import RedisServer

USERS, VISITS = 50 if QUICK else 2500, 10
VARIANTS = {"neither": {"fatigue": False, "explore": 0}, "fatigue": {"explore": 0}, "fatigue and exploration": {}}


def market_of(split: Path) -> tuple[Market, list[str]]:
    """With the items that only the items file names, which never go on sale."""
    had = {(row["user_id"], row["item_id"]) for row in rows_of(split / "train.csv.gz")}
    trained, later = {item for _, item in had}, events_of(split / "later.csv.gz")
    listed = split / "items.csv.gz"
    features = {row.pop("item_id"): row for row in rows_of(listed)} if listed.exists() else {}
    wants, launches = defaultdict(set), {}
    for row in later:
        user, item = row["user_id"], row["item_id"]
        if (user, item) not in had:
            wants[user].add(item)
        if item not in trained and item not in launches:
            launches[item] = row["timestamp"], {"item_id": item, "features": features.get(item, {})}
    users = random.Random(0).sample(sorted(wants), min(USERS, len(wants)))
    span_s = later[0]["timestamp"], later[-1]["timestamp"]
    market = Market({user: wants[user] for user in users}, list(launches.values()), *span_s)
    return market, sorted(features.keys() - trained - launches.keys())


def main(folder: Path, *splits: str) -> None:
    rows = []
    for split in map(Path, splits):
        log = [split / "train.csv.gz", *["--items", split / "items.csv.gz"] * (split / "items.csv.gz").exists()]
        models, (market, never_sold) = folder / f"loop-{split.name}", market_of(split)
        if not models.exists():
            config = ["--config", split / "features.toml"] * (split / "features.toml").exists()
            CURRENT.run("train", *log, *config, "--out", models)
        for name, rules in VARIANTS.items():
            with RedisServer() as redis:
                CURRENT.run("import", *log, "--store", redis.url)
                with CURRENT.serve(models, redis.url, ON_ALL_CORES) as server, Client(server.url) as client:
                    client.set_items([{"item_id": item, "available": False} for item in never_sold])
                    counts = visit(client, market, VISITS, **rules)
            share = counts["explored places"] / (len(market.wants) * VISITS * PLACES)
            rows.append([split.name, name, counts["clicks"], counts["clicks on new items"], f"{share:.1%}"])
    print_table(["split", "lists with", "clicks", "on new items", "places explored"], rows)
