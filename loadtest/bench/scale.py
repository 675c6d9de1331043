"""Import and a whole default training run on a large generated log."""

from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.bench.logs import write_items, write_tastes
from loadtest.bench.measuring import print_table
from loadtest.bench.servers import CURRENT
from marsrank.versions.bundle import read_card
from tests.redis_servers import RedisServer


def main(folder: Path, events: str = "10000000", items: str = "300000", *options: str) -> None:
    log = write_tastes(folder / f"scale-{events}-{items}.csv", int(events), int(events) // 15, int(items))
    files = log, "--items", write_items(folder / f"scale-{items}.csv", int(items))
    with RedisServer() as redis:
        imported = CURRENT.run("import", *files, "--store", redis.url)
    with TemporaryDirectory(dir=folder) as models:
        trained = CURRENT.run("train", *files, "--out", models, *options)
        top = read_card(Path(models, "v1")).quality.top[0]
    costs = {"`import` to Redis": imported, "`train`": trained}
    print_table(["", "seconds", "peak GB"], [[title, seconds, f"{gb:.1f}"] for title, (seconds, gb) in costs.items()])
    lists = {"marsrank": top.model} | top.lists
    print_table(["validation", *lists], [["NDCG@10", *(f"{one.ndcg:.4f}" for one in lists.values())]])
