"""Scores and writes against a service, from a thread, with every outcome kept."""

import asyncio
import itertools
import os
import threading
import time
from collections import Counter

import orjson
import uvloop

from loadtest.client import Connection, encode

# `scripts/faults` sets this. The runs are then long, and answers are held to the deadline.
FULL = bool(os.environ.get("FAULTS_IN_FULL"))
ITEMS = [f"i{number}" for number in range(50)]
WRITERS = 500


class Traffic:
    def __init__(self, port, scorers=4, writers=2):
        self.outcomes, self.refusals, self.slowest_s = Counter(), set(), 0.0
        self.acknowledged = []
        self._port, self._stop, self._numbers = port, threading.Event(), itertools.count()
        self._callers = [self._score] * scorers + [self._write] * writers

    def __enter__(self):
        self._thread = threading.Thread(target=lambda: uvloop.run(self._run()))
        self._thread.start()
        self.run_for_a_while()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        print(f"\n{dict(sorted(self.outcomes.items()))}; slowest score {self.slowest_s * 1000:.0f} ms")

    def run_for_a_while(self):
        time.sleep(3 if FULL else 0.3)

    def lost(self, service):
        acknowledged = set(self.acknowledged[:])
        stored = {
            (user, event["item_id"])
            for user in {user for user, _ in acknowledged}
            for event in service.get(f"/v1/users/{user}")["events"]
        }
        return len(acknowledged - stored)

    async def _run(self):
        await asyncio.gather(*map(self._keep_calling, self._callers))

    async def _keep_calling(self, call):
        connection = None
        while not self._stop.is_set():
            await asyncio.sleep(0.005)
            try:
                if not connection or connection.transport.is_closing():
                    connection = await Connection.open(self._port)
            except OSError:
                self.outcomes["no connection"] += 1
            else:
                await call(connection)
        if connection:
            connection.transport.close()

    async def _score(self, connection):
        reply = await connection.send(encode("/v1/score", {"user_id": f"u{next(self._numbers) % 300}", "items": ITEMS}))
        self.slowest_s = max(self.slowest_s, reply.seconds)
        degraded = reply.status == 200 and orjson.loads(reply.body)["degraded"]
        self.outcomes["score degraded" if degraded else f"score {reply.status}"] += 1

    async def _write(self, connection):
        number = next(self._numbers)
        user, item = f"writer{number % WRITERS}", f"written{number}"
        event = {"user_id": user, "item_id": item, "timestamp": time.time()}
        reply = await connection.send(encode("/v1/events", {"events": [event]}))
        self.outcomes[f"write {reply.status}"] += 1
        if reply.status == 200:
            self.acknowledged.append((user, item))
        elif reply.status:
            self.refusals.add(orjson.loads(reply.body)["detail"])
