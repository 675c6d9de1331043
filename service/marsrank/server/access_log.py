"""One JSON line on standard output for each request. No line holds a user id, an address or a key."""

import asyncio
import os
import select
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

import orjson

from marsrank.monitoring.monitor import Monitor
from marsrank.server.errors import Headers

WRITE_EVERY_S = 0.25
MOST_WAITING = 20_000
FIELD_OF_HEADER = {b"x-request-id": "x_request_id", b"traceparent": "traceparent"}


class AccessLog:
    """Lines are written in batches on a thread, so a reader that is slow or gone cannot stop the service."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._waiting: list[bytes] = []

    def add(self, method: str, endpoint: str | None, status: int, size: int, arrived_ns: int, trace: Headers) -> None:
        if len(self._waiting) >= MOST_WAITING:
            self._monitor.count("access_log_dropped")
            return
        line = {
            "time": datetime.fromtimestamp(arrived_ns / 1e9, UTC),
            "method": method,
            "endpoint": endpoint,
            "status": status,
            "duration_ms": (time.time_ns() - arrived_ns) // 1000 / 1000,
            "response_bytes": size,
        }
        for name, value in trace:
            line[FIELD_OF_HEADER[name]] = value.decode()
        self._waiting.append(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z))

    async def keep_writing(self) -> None:
        while True:
            await asyncio.sleep(WRITE_EVERY_S)
            await self.flush()

    async def flush(self) -> None:
        lines, self._waiting = self._waiting, []
        if lines and not await asyncio.to_thread(_write, lines):
            self._monitor.count("access_log_dropped", len(lines))


def _write(lines: list[bytes]) -> bool:
    """A pipe keeps a write whole only up to PIPE_BUF, and all workers write to the same one."""
    lines_a_write = max(1, select.PIPE_BUF // max(map(len, lines)))
    with suppress(OSError):
        for start in range(0, len(lines), lines_a_write):
            if not select.select([], [sys.stdout], [], 5)[1]:
                return False
            os.write(sys.stdout.fileno(), b"".join(lines[start : start + lines_a_write]))
        return True
    return False
