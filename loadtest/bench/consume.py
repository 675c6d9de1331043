"""Events per CPU second of `marsrank consume`, beside POST /v1/events. Kafka is librdkafka's mock cluster."""

import random
import signal
import time
from pathlib import Path

import orjson

from loadtest.bench.measuring import ON_SERVER_CORE, cpu_seconds, print_table, take_client_core
from marsrank.events import now_ms
from tests.consumer.mock_kafka import MockKafka, RunningConsumer
from tests.redis_servers import RedisServer
from tests.running import RunningService, marsrank

WARM_UP, EVENTS, USERS, ITEMS = 5000, 100_000, 20_000, 10_000
BATCHES = (100, 10_000)


def from_kafka(events: list[dict[str, object]], by_user: bool) -> float:
    partition = (lambda event: int(event["user_id"][1:])) if by_user else None
    with (
        RedisServer() as redis,
        MockKafka() as kafka,
        RunningConsumer(kafka, prefix=ON_SERVER_CORE, store=redis.url) as consumer,
    ):
        kafka.send(events[:WARM_UP], partition)
        consumer.wait_for(WARM_UP)
        before = cpu_seconds(consumer.process.pid)
        # A backlog, as the service's requests are ready too.
        consumer.process.send_signal(signal.SIGSTOP)
        kafka.send(events[WARM_UP:], partition)
        consumer.process.send_signal(signal.SIGCONT)
        while kafka.committed() < len(events):
            time.sleep(0.2)
        return EVENTS / (cpu_seconds(consumer.process.pid) - before)


def over_http(events: list[dict[str, object]], batch: int, models: Path) -> float:
    bodies = [orjson.dumps({"events": events[at : at + batch]}) for at in range(WARM_UP, len(events), batch)]
    with RedisServer() as redis, RunningService(prefix=ON_SERVER_CORE, models=models, store=redis.url) as service:
        service.post_events(events[:WARM_UP])
        before = cpu_seconds(service.process.pid)
        for body in bodies:
            service.http.post(
                "/v1/events", content=body, headers={"Content-Type": "application/json"}
            ).raise_for_status()
        time.sleep(0.5)  # the worker has yet to publish the last counts
        return EVENTS / (cpu_seconds(service.process.pid) - before)


def main(folder: Path, models: str = "") -> None:
    """Both get the same new events, in the same order, and a Redis of their own. Any models folder will do."""
    if not models:
        marsrank("demo", "--folder", folder, "--users", 300, "--no-serve")
    take_client_core()
    chance, start_ms = random.Random(0), now_ms() - WARM_UP - EVENTS
    events: list[dict[str, object]] = [
        {"user_id": f"u{chance.randrange(USERS)}", "item_id": f"i{chance.randrange(ITEMS)}", "timestamp": start_ms + at}
        for at in range(WARM_UP + EVENTS)
    ]
    rows = [
        ["`marsrank consume`, partitioned by user", from_kafka(events, by_user=True)],
        ["`marsrank consume`, users spread over all partitions", from_kafka(events, by_user=False)],
    ]
    for batch in BATCHES:
        rows.append(
            [f"POST /v1/events, {batch:,} a request", over_http(events, batch, Path(models or folder / "models"))]
        )
    print_table(["way in", "events per CPU second"], rows)
