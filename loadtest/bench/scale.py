"""Import and training on a large generated log, and on a tenth of it."""

from pathlib import Path

from loadtest.bench.logs import write_events, write_items
from loadtest.bench.measuring import print_table
from loadtest.bench.servers import CURRENT
from tests.redis_servers import RedisServer


def measure(folder: Path, events: int, items: int, options: tuple[str, ...]) -> list[str]:
    log = write_events(folder / f"scale-{events}-{items}.csv", events, events // 15, items)
    files = log, "--items", write_items(folder / f"scale-{items}.csv", items)
    with RedisServer() as redis:
        imported = CURRENT.run("import", *files, "--store", redis.url)
    trained = CURRENT.run("train", *files, "--out", folder / f"scale-models-{items}", *options)
    return [f"{events:,}", f"{items:,}", *(f"{seconds:,.0f} s, {gb:.2f} GB" for seconds, gb in (imported, trained))]


def main(folder: Path, events: str = "30000000", items: str = "1000000", *options: str) -> None:
    for part in (10, 1):
        row = measure(folder, int(events) // part, int(items) // part, options)
        print_table(["events", "items", "`import`", "`train`"], [row])
