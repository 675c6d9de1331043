"""What real topics do: retention, transactions, other formats, and users who ask to be deleted."""

import asyncio
import json
import time
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from marsrank.consumer.formats import format_of
from marsrank.consumer.set_aside import SetAside
from marsrank.deletions import hash_user
from tests.consumer.mock_kafka import TOPIC, MockKafka, RunningConsumer
from tests.redis_servers import wait_until
from tests.store.samples import PlainStore

NOW = int(time.time())
FRAMING = b"\0\0\0\0\x07"
AVRO = FRAMING + b"\x04u1\x04i1\xd0\x0f"


@pytest.fixture
def kafka():
    with MockKafka() as cluster:
        yield cluster


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


def event(user_id, item_id="a", **more):
    return {"user_id": user_id, "item_id": item_id, "timestamp": NOW - 60} | more


def with_store(url, use):
    async def run():
        async with PlainStore(url, deadline_ms=10_000) as store:
            return await use(store)

    return asyncio.run(run())


@pytest.mark.fault
@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_messages_that_retention_took_are_reported_and_the_rest_are_read(kafka, store, start):
    """Kafka's retention passes the committed offset"""
    with closing(Consumer({"bootstrap.servers": kafka.address, "group.id": "marsrank"})) as client:
        client.commit(offsets=[TopicPartition(TOPIC, 0, 10)], asynchronous=False)
        kafka.send([event(f"u{n}", padding="x" * 10_000) for n in range(1000)], partition=lambda _: 0)
        oldest, end = client.get_watermark_offsets(TopicPartition(TOPIC, 0), timeout=30)
    assert 10 < oldest < end
    with RunningConsumer(kafka, store=store, config=f"group.protocol=consumer\nauto.offset.reset={start}") as consumer:
        consumer.wait_for(end - oldest, outcome="stored")
        kafka.wait_for_commits()
        assert consumer.samples("marsrank_kafka_lost_messages_total") == [oldest - 10]
        assert f"ERROR {oldest - 10} messages are lost" in consumer.output


def test_the_markers_of_transactions_are_no_lag(kafka, store):
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": "shop", "log_level": 0})
    producer.init_transactions(30)
    for user_id in "ab":
        producer.begin_transaction()
        producer.produce(TOPIC, json.dumps(event(user_id)), partition=0)
        producer.commit_transaction(30)
    producer.close()
    with RunningConsumer(kafka, store=store) as consumer:
        consumer.wait_for(2, outcome="stored")
        wait_until(lambda: kafka.committed() == 4, "both markers to be committed")
        consumer.wait_for(0, "marsrank_kafka_lag_messages")
        assert consumer.samples("marsrank_kafka_lost_messages_total") == [0]


def test_schema_registrys_framing_and_connects_envelope_are_read(kafka, store):
    def enveloped(payload):
        return json.dumps({"schema": {"type": "struct"}, "payload": payload}).encode()

    kafka.send(
        [
            FRAMING + json.dumps(event("u", "a")).encode(),
            enveloped(event("u", "b", action=None)),
            enveloped(json.dumps(event("u", "c"))),
            FRAMING + enveloped({"item_id": "a", "category": "books"}),
        ]
    )
    with RunningConsumer(kafka, store=store):
        kafka.wait_for_commits()
    assert sorted(with_store(store, lambda opened: opened.history("u")).items) == ["a", "b", "c"]
    assert with_store(store, lambda opened: opened.get_item("a")) == {"category": "books"}


@pytest.mark.fault
@pytest.mark.parametrize(("good", "bad"), [(0, 5), (1, 150)])
def test_a_topic_whose_messages_all_fail_is_not_committed(kafka, store, good, bad):
    """A Kafka topic holds Avro"""
    with RunningConsumer(kafka, store=store) as consumer:
        kafka.send([event("u")] * good)
        kafka.wait_for_commits()
        kafka.send([AVRO] * bad, partition=lambda _: 0)
        assert consumer.process.wait(60) != 0
        assert "They are Avro or Protobuf in Schema Registry's framing" in consumer.output
    assert kafka.committed() == good
    kafka.send([event("mended")])
    with RunningConsumer(kafka, store=store):
        kafka.wait_for_commits()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (b"u1,i1,1700000000\n", "CSV"),
        (b"\n\x02u1\x12\x02i1", "binary"),
        (b'{"userId": 1, "sku": 2}', "fields userId, sku"),
        (b'{"schema": null, "payload": {"op": "c", "after": {}}}', "Debezium"),
        (b"[1]", "no objects"),
    ],
)
def test_formats_are_named(value, words):
    assert words in format_of(value)


@pytest.mark.fault
def test_a_deleted_user_goes_from_the_bad_messages(kafka, store, tmp_path):
    """A user is deleted whose Kafka message was set aside"""
    rejected, older = tmp_path / "rejected", tmp_path / "rejected.1"
    older.write_text(json.dumps({"offset": 0, "value": json.dumps(event("zoë"))}) + "\n")
    cut_off = {"note": "x" * 20_000} | event("zoë", label=7)
    theirs = [event("zoë", label=7), cut_off, '{"user_id": "zoë", "it'.encode(), "zoë,a,1".encode(), {"userId": "zoë"}]
    kafka.send([*theirs, event("bob", "zoë", label=7), event("bob")], partition=lambda _: 0)
    with RunningConsumer(kafka, "--rejected", rejected, store=store):
        kafka.wait_for_commits()
        assert len(rejected.read_text().splitlines()) == 6
        with_store(store, lambda opened: opened.delete_user("zoë"))
        wait_until(lambda: not older.read_text(), "the erasure", 60)
    assert [json.loads(line)["user_ids"] for line in rejected.read_text().splitlines()] == [["bob"]]
    assert rejected.stat().st_mode & 0o777 == 0o600


def test_what_a_deleted_user_does_after_coming_back_stays(tmp_path):
    lines = [
        json.dumps({"sent_ms": NOW * 1000, "value": json.dumps(event("u", timestamp=at))}) + "\n"
        for at in (NOW - 60, NOW)
    ]
    (tmp_path / "rejected").write_text("".join(lines))
    SetAside(tmp_path / "rejected").sweep({hash_user("u"): (NOW - 30) * 1000})
    assert (tmp_path / "rejected").read_text() == lines[1]


def test_the_images_packages_hold_the_kafka_client():
    root = Path(__file__).parents[2]
    [needed] = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]["kafka"]
    assert f"\n{needed.partition('>')[0]}==" in (root / "deploy/requirements/serve.txt").read_text()
