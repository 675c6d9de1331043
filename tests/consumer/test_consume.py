"""`marsrank consume` against librdkafka's mock cluster and a real Redis."""

import asyncio
import json
import random
import socket
import ssl
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

from marsrank.consumer import topics
from marsrank.consumer.metrics import Metrics
from marsrank.consumer.settings import Subscription
from marsrank.errors import MarsrankError
from marsrank.journal.format import EventsRecord, read_journal
from tests.consumer.mock_kafka import PARTITIONS, MockKafka, RunningConsumer
from tests.redis_servers import HOST, Certificate, Forwarder, RedisServer, wait_until
from tests.store.samples import PlainStore

NOW = int(time.time())
LAG = "marsrank_kafka_lag_messages"
QUICK_GROUP = "session.timeout.ms=3000\nheartbeat.interval.ms=300"


@pytest.fixture
def kafka():
    with MockKafka() as cluster:
        yield cluster


@pytest.fixture
def redis():
    with RedisServer("--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


def generated(count, first=0):
    """Each user has two events, so that the trend counts every one in full."""
    chance = random.Random(first)
    numbers = range(first, first + count)
    return [{"user_id": f"u{n // 2}", "item_id": f"i{n % 2}-{chance.randrange(9)}", "timestamp": NOW} for n in numbers]


def state(url, events, namespace="marsrank", write=False):
    """The users' histories, and each item's trend."""

    async def read():
        async with PlainStore(url, namespace, deadline_ms=10_000) as store:
            users = {event["user_id"]: [] for event in events}
            for event in events * write:
                users[event["user_id"]].append((event["timestamp"] * 1000, event["item_id"], ""))
            await store.add_events(users if write else {})
            await store.refresh()
            histories = [(await store.history(user)).events() for user in list(users)[::10]]
            rows = store.catalog.add(sorted({event["item_id"] for event in events}))
            return histories, store.catalog.trend.counts[rows] * store.catalog.trend.left()

    return asyncio.run(read())


def assert_stored_once(url, events):
    (histories, trend), (expected_histories, expected_trend) = state(url, events), state(url, events, "once", True)
    assert histories == expected_histories
    assert expected_trend.min() > 0
    np.testing.assert_allclose(trend, expected_trend, rtol=1e-4)


def test_events_items_and_bad_messages(kafka, redis, tmp_path):
    event = {"user_id": "u", "item_id": "a", "timestamp": NOW}
    bad = {
        b"{cut": "is not JSON",
        b'{"user_id": "\xff"}': "is not JSON",
        None: "is empty",
        b"[]": "Expected `object`",
        json.dumps(event | {"timestamp": NOW + 86_400}).encode(): "timestamp",
        json.dumps({"item_id": "a", "timestamp": NOW}).encode(): "user_id",
        json.dumps({"item_id": "a", "price": 5}).encode(): "price",
        json.dumps({"item_id": "a", "features": {" ": 5}}).encode(): "features",
        json.dumps({"item_id": "a", "features": {"looks": [0.5] * 2049}}).encode(): "length <= 2048",
    }
    newest = {"price": 2, "looks": [0.1, -0.2] * 1024}
    items = [{"item_id": "a", "category": ["x"], "features": {"price": 1}}, {"item_id": "a", "features": newest}]
    shown = event | {"item_id": "b", "label": 0, "request_id": "r", "position": 3}
    kafka.send([*bad, event | {"session": "ignored"}, *items, shown], partition=lambda _: 1)
    with RunningConsumer(kafka, "--journal", tmp_path, store=redis.url) as consumer:
        kafka.wait_for_commits()
        assert consumer.samples("marsrank_kafka_messages_total") == [4, len(bad)]
        assert consumer.samples(LAG) == [0] * PARTITIONS
        lines = (consumer.folder / "marsrank-rejected.jsonl").read_text().splitlines()
        posted = [row for record in read_journal(tmp_path) if isinstance(record, EventsRecord) for row in record.events]
    assert consumer.process.returncode == 0
    rejected = sorted(map(json.loads, lines), key=lambda line: line["offset"])
    assert [line["offset"] for line in rejected] == list(range(len(bad)))
    assert all(words in line["cause"] for words, line in zip(bad.values(), rejected, strict=True)), rejected
    assert rejected[0]["value"] == "{cut"
    assert posted[-1] == ("u", NOW * 1000, "b", "", 0, "r", 3, None)

    async def stored():
        async with PlainStore(redis.url, deadline_ms=10_000) as store:
            return (await store.history("u")).items, await store.get_item("a")

    assert asyncio.run(stored()) == (["a"], {"category": ["x"], **newest})


@pytest.mark.fault
def test_a_kill_and_a_rebalance_lose_nothing_and_count_nothing_twice(kafka, redis):
    """`kill -9` of a Kafka consumer, amid a rebalance"""
    events = generated(24_000)
    with RunningConsumer(kafka, store=redis.url, config=QUICK_GROUP) as first:
        first.wait_for_partitions(PARTITIONS)
        with RunningConsumer(kafka, store=redis.url, config=QUICK_GROUP) as second:
            kafka.send(events[:4000])
            second.wait_for_partitions(PARTITIONS // 2)
            first.wait_for_partitions(PARTITIONS // 2)
            keys = redis.command("DBSIZE")
            kafka.send(events[4000:])
            wait_until(lambda: redis.command("DBSIZE") > keys + 1000, "a part of the events to be stored")
            first.process.kill()
            assert kafka.committed() < len(events)
            kafka.wait_for_commits()
    assert_stored_once(redis.url, events)


@pytest.mark.fault
def test_nothing_is_committed_while_the_store_is_down(kafka, redis):
    """The store is down under a Kafka consumer"""
    events = generated(2000)
    with RunningConsumer(kafka, store=redis.url) as consumer:
        kafka.send(events[:1000])
        kafka.wait_for_commits()
        redis.kill()
        kafka.send(events[1000:])
        consumer.wait_for(1000, LAG)
        wait_until(lambda: consumer.samples("marsrank_kafka_write_errors_total")[0] >= 3, "some retries", 60)
        assert kafka.committed() == 1000
        redis.start()
        kafka.wait_for_commits()
        consumer.wait_for(0, LAG)
    assert_stored_once(redis.url, events)


def test_tls_is_verified_and_sasl_is_asked_for(kafka, tmp_path, monkeypatch):
    """The mock has neither, so a relay in front of it speaks TLS, and the mock then declines the login."""
    certificate = Certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.path, certificate.key)

    def relay(listener):
        with suppress(OSError):
            while client := listener.accept()[0]:
                with (
                    suppress(OSError),
                    context.wrap_socket(client, server_side=True) as secured,
                    socket.create_connection(("127.0.0.1", kafka.port)) as broker,
                ):
                    while request := secured.recv(65_536):
                        broker.sendall(request)
                        secured.sendall(broker.recv(65_536))

    def refusal(port, *lines):
        login = ["# a comment", "security.protocol = SASL_SSL", "sasl.mechanism=PLAIN", "sasl.username=a"]
        (tmp_path / "client").write_text("\n".join([*login, "sasl.password=s3=cret", *lines]))
        with pytest.raises(MarsrankError) as caught:
            topics.Topics(Subscription.of(f"kafka://127.0.0.1:{port}/t", "g", None, tmp_path / "client"), Metrics())
        assert "cret" not in str(caught.value)
        return str(caught.value)

    monkeypatch.setattr(topics, "CONNECT_WAIT_S", 2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, thread = listener.getsockname()[1], threading.Thread(target=relay, args=[listener], daemon=True)
        thread.start()
        assert "certificate verify failed" in refusal(port)
        assert "SASL Handshake not supported" in refusal(port, f"ssl.ca.location={certificate.path}")
        assert "JAAS configuration is not supported" in refusal(port, "sasl.jaas.config=password s3cret")
        assert "line 6: is not NAME=VALUE" in refusal(port, "s3cret")
        listener.shutdown(socket.SHUT_RDWR)
    thread.join()


def test_urls_and_properties(tmp_path):
    (tmp_path / "client").write_text("enable.auto.offset.store=true\ngroup.id=theirs\nbootstrap.servers=other")
    found = Subscription.of("kafka://a:1,b:2/x,y", "default", None, tmp_path / "client")
    names = "bootstrap.servers", "group.id", "enable.auto.offset.store"
    assert (found.topics, *map(found.properties.get, names)) == (["x", "y"], "a:1,b:2", "theirs", "false")
    for url in ("kafka://a:1", "redis://a:1/x", "kafka://user:s3cret@a:1/x"):
        with pytest.raises(MarsrankError, match=r"^give the topic as kafka://HOST:PORT/TOPIC, and a login in a file"):
            Subscription.of(url, "default", None, None)


@pytest.mark.fault
def test_item_changes_are_appended_once_while_the_replica_lags(kafka, redis, record_property):
    """Item changes of 1 KB come from Kafka while the replica lags"""
    items = [{"item_id": f"i{number}", "features": {"text": "x" * 1000}} for number in range(3000)]
    with Forwarder(redis) as link, RedisServer("--replicaof", HOST, str(link.port)):
        redis.wait_for_replica()
        with RunningConsumer(kafka, store=redis.url) as consumer:
            kafka.send(items[:1])
            kafka.wait_for_commits()
            link.passes.clear()
            kafka.send(items[1:])
            wait_until(lambda: sum(consumer.samples("marsrank_kafka_write_errors_total")) >= 2, "two failed tries")
            link.passes.set()
            kafka.wait_for_commits()
    bodies = [fields[-1] for _, fields in redis.command("XRANGE", "marsrank:{catalog}:changes", "-", "+")]
    assert sum(body.count(b"x" * 1000) for body in bodies) == 3000 and max(map(len, bodies)) < 270_000
    record_property("outcome", "each is in the change log once, in entries of about 256 KB")
