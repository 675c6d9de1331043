"""CPU time, cores and tables."""

import os
import time
from collections.abc import Callable, Iterable, Sequence

import psutil
import uvloop

from loadtest.client import closed_loop

# Servers get the first core. The load and Redis get the last.
CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(CORES[0])]


def take_client_core() -> None:
    os.sched_setaffinity(0, {CORES[-1]})


def family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def per_cpu_second(pid: int, port: int, requests: Sequence[bytes], seconds: float, connections: int = 16) -> float:
    before = cpu_seconds(pid)
    replies = uvloop.run(closed_loop(port, requests, seconds, connections))
    if failed := [reply.status for reply in replies if reply.status != 200]:
        raise SystemExit(f"{len(failed)} requests failed, with status {failed[0]}")
    return len(replies) / (cpu_seconds(pid) - before)


def microseconds(work: Callable[[], object], seconds: float = 0.4) -> float:
    work()
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < seconds:
        work()
        calls += 1
    return spent / calls * 1e6


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
