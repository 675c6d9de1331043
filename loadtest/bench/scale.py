"""Import and one epoch on a large generated log, and on a tenth of it."""

import os
import subprocess
import time
from pathlib import Path

from loadtest.bench.logs import write_log
from loadtest.bench.measuring import print_table
from tests.redis_servers import RedisServer
from tests.running import COMMAND

ONE_EPOCH = "epochs = 1\nfinal_epochs = 0\n"


def timed(*words: object) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"marsrank {words[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def build(folder: Path, redis: RedisServer, events: int, items: int, options: tuple[str, ...]) -> list[str]:
    log, listing = write_log(folder, events, events // 15, items)
    (folder / "config.toml").write_text(ONE_EPOCH)
    imported = timed("import", log, "--items", listing, "--store", redis.url, "--namespace", items)
    trained = timed(
        "train", log, "--items", listing, "--out", folder / str(items), "--config", folder / "config.toml", *options
    )
    row = [f"{events:,}", f"{items:,}", *(f"{seconds:,.0f} s, {gb:.2f} GB" for seconds, gb in (imported, trained))]
    print(row, flush=True)
    return row


def main(folder: Path, events: str = "30000000", items: str = "1000000", *options: str) -> None:
    with RedisServer() as redis:
        rows = [build(folder, redis, int(events) // part, int(items) // part, options) for part in (10, 1)]
    print_table(["events", "items", "import", "train, one epoch"], rows)
