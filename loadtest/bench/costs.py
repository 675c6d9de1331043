"""µs of CPU for one call, from short rounds, for tables with many cells."""

from collections.abc import Callable, Mapping
from itertools import cycle
from statistics import median
from typing import Any

from loadtest.bench.measuring import ROUNDS, SECONDS, Key, Load, Server, microseconds, per_cpu_second


def server_costs(cases: Mapping[Key, tuple[Server, Load]]) -> dict[Key, float]:
    rounds = [{key: per_cpu_second(*case, SECONDS / 3) for key, case in cases.items()} for _ in range(ROUNDS)]
    return {key: 1e6 / median(rates[key] for rates in rounds) for key in cases}


def caller_cost(call: Callable[..., object], asked: list[dict[str, Any]]) -> float:
    fields = cycle(asked)
    return microseconds(lambda: call(**next(fields)))
