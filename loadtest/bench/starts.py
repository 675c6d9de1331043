"""How long a first answer takes with and without compiled kernels, and a worker's start on large catalogues."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import psutil

from loadtest.bench.measuring import ON_ALL_CORES, QUICK, cpu_seconds, print_table
from loadtest.bench.servers import CURRENT, ask
from loadtest.bench.world import ITEMS, World
from marsrank.ranker.kernel_cache import LEVELS
from tests.redis_servers import RedisServer

CATALOGUES = (ITEMS,) if QUICK else (ITEMS, 100_000, 1_000_000)
COMPILE = [sys.executable, "-c", "from marsrank.ranker.usual_kernels import compile_all; compile_all()"]


def prepare(folder: Path, *_: str) -> None:
    for items in CATALOGUES:
        World.generated(folder, items).models()


def main(folder: Path, *_: str) -> None:
    prepare(folder)
    with RedisServer() as redis:
        starts = []
        for items in CATALOGUES:
            (world := World.generated(folder, items)).load(redis.url, namespace=str(items))
            start(world, redis.url, items)  # it compiles what is missing, and brings the files into memory
            starts.append(start(world, redis.url, items))
        first_answers(World.generated(folder), redis.url)
    titles = "seconds until a worker has answered", "its CPU seconds", "its memory, MB"
    print_table(["", *(f"{items:,} items" for items in CATALOGUES)], zip(titles, *starts, strict=True))


def first_answers(world: World, store: str) -> None:
    """An image's cache has nothing for the CPU of another machine but the code for its level. So this one has only the
    lowest level's."""
    level = list(LEVELS)[-1]
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as portable:
        variables = {"NUMBA_CACHE_DIR": portable, "NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ""}
        subprocess.run(COMPILE, env=os.environ | variables, check=True, stderr=subprocess.DEVNULL)
        rows = []
        for title, cache in ("none", empty), (f"from another CPU, for {level}", portable):
            with patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
                rows.append([title, start(world, store, ITEMS)[0]])
    rows.append(["all, for this CPU", start(world, store, ITEMS)[0]])
    print_table(["compiled kernels", "seconds until the first answer"], rows)


def start(world: World, store: str, items: int) -> tuple[str, str, float]:
    began = time.perf_counter()
    with CURRENT.serve(world.models(), store, ON_ALL_CORES, namespace=items) as server:
        ask(server, "/v1/recommend", {"user_id": "h25-0"})
        seconds, memory = time.perf_counter() - began, psutil.Process(server.pid).memory_full_info()
        return f"{seconds:.1f}", f"{cpu_seconds(server.pid):.1f}", memory.uss / 1e6
