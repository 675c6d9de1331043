"""CPU time, cores and tables."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple, TypeVar

import psutil
import uvloop

from loadtest.client import closed_loop

# Servers get the first core. The load and Redis get the last.
CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(CORES[0])]
ON_ALL_CORES = ["taskset", "-c", ",".join(map(str, CORES))]

# `--quick` only shows that a benchmark runs.
QUICK = "BENCH_QUICK" in os.environ
ROUNDS, SECONDS = (1, 0.2) if QUICK else (3, 0.8)

Key = TypeVar("Key")
Load = Sequence[bytes]


class Server(NamedTuple):
    pid: int
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def take_client_core() -> None:
    os.sched_setaffinity(0, {CORES[-1]})


def family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def per_cpu_second(server: Server, load: Load, seconds: float = SECONDS, connections: int = 16) -> float:
    before = cpu_seconds(server.pid)
    replies = uvloop.run(closed_loop(server.port, load, seconds, connections))
    if failed := [reply.status for reply in replies if reply.status != 200]:
        raise SystemExit(f"{len(failed)} requests failed, with status {failed[0]}")
    return len(replies) / max(cpu_seconds(server.pid) - before, 0.01)


def take_turns(cases: Mapping[Key, tuple[Server, Load]]) -> dict[Key, float]:
    """Each case's requests per CPU second, as the median of rounds in which all cases run once."""
    by_server: dict[Server, dict[Key, Load]] = defaultdict(dict)
    for key, (server, load) in cases.items():
        by_server[server][key] = load
    rates: dict[Key, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for server, loads in by_server.items():
            with _suspended(by_server.keys() - {server}):
                per_cpu_second(server, next(iter(loads.values())), SECONDS / 3)
                for key, load in loads.items():
                    rates[key].append(per_cpu_second(server, load))
    return {key: median(rates[key]) for key in cases}


@contextmanager
def _suspended(servers: Iterable[Server]) -> Iterator[None]:
    """Some servers poll while they are idle."""
    processes = [process for server in servers for process in family(server.pid)]
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()


def microseconds(work: Callable[[], object]) -> float:
    """This process's CPU time for one call."""
    work()
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS / 2:
        work()
        calls += 1
    return spent / calls * 1e6


def times(ratio: float) -> str:
    return f"**{ratio:.2f}×**" if ratio < 2 else f"**{ratio:.1f}×**"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
