"""Import and one epoch on a large log and on a tenth of it, then serving its catalogue beside a small one."""

import os
import random
import subprocess
import time
from pathlib import Path
from statistics import median

from loadtest.bench.logs import write_log
from loadtest.bench.measuring import per_cpu_second, print_table
from loadtest.client import encode
from tests.redis_servers import RedisServer
from tests.running import COMMAND, RunningService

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
    most_events, most_items, small = int(events), int(items), 10_000
    with RedisServer() as redis:
        rows = [build(folder, redis, most_events // part, most_items // part, options) for part in (10, 1)]
        print_table(["events", "items", "import", "train, one epoch"], rows)
        build(folder, redis, 300_000, small, options)

        rows, chance = [], random.Random(0)
        for count in (small, most_items):
            settings = {"models": folder / str(count), "store": redis.url, "namespace": count}
            # Users of the same tier in both logs, and candidates from the whole catalogue.
            users = (most_events if count == most_items else 300_000) // 15
            bodies = [
                {
                    "user_id": f"u{chance.randrange(users // 2, users):07}",
                    "items": [f"i{chance.randrange(count):07}" for _ in range(100)],
                }
                for _ in range(20_000)
            ]
            load, start = [encode("/v1/score", body) for body in bodies], time.perf_counter()
            with RunningService(**settings) as service:
                ready_s = time.perf_counter() - start
                cost = median(1e6 / per_cpu_second(service.process.pid, service.port, load, 3) for _ in range(3))
            with RunningService(**settings, workers=2) as service:
                per_cpu_second(service.process.pid, service.port, load, 3, connections=64)
                own = max(worker.memory_full_info().uss for worker in service.workers())
                weights = [one for one in service.workers()[0].memory_maps() if one.path.endswith(".weights")]
                mapped, copied = sum(one.size for one in weights), sum(one.anonymous for one in weights)
            rows.append([f"{count:,}", f"{ready_s:.1f} s", cost, own / 1e6, f"{mapped / 1e6:.0f} ({copied / 1e6:.0f})"])
        print_table(["items", "ready", "µs a request", "a worker's own MB", "MB of weights mapped (copied)"], rows)
