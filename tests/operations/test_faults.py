"""Faults under load. `scripts/faults` runs the long form and prints the counts."""

import asyncio
import random
import resource
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import orjson
import psutil
import pytest
import uvloop

from loadtest.client import Connection, all_at_once, closed_loop, encode
from marsrank.store.keys import Keys
from marsrank_train.generated.shop import GeneratedLog
from tests.operations.traffic import FULL, ITEMS, Traffic
from tests.redis_servers import RedisCluster, RedisSentinel, RedisServer, break_disk, fill_memory, wait_until
from tests.running import COMMAND, RunningService, environment, marsrank
from tests.shops import END, event

DURABLE = ("--appendonly", "yes", "--appendfsync", "everysec")
pytestmark = pytest.mark.fault

ANSWERED = {"score 200", "score degraded", "write 200", "write 503"}


@pytest.fixture
def assert_nothing_lost(record_property):
    """Also gives the run's counts to the table."""

    def check(service, traffic):
        lost, outcomes = traffic.lost(service), Counter(traffic.outcomes)
        scores, writes = (
            sum(n for name, n in outcomes.items() if name.startswith(kind)) for kind in ("score", "write")
        )
        counts = {
            "Scores": f"{scores:,}",
            "Degraded": f"{outcomes['score degraded']:,}",
            "Slowest score": f"{traffic.slowest_s * 1000:.0f} ms",
            "Writes": f"{writes:,}",
            "503": f"{outcomes['write 503']:,}",
            "Acknowledged and lost": f"{lost:,}",
        }
        record_property("counts", counts)
        assert lost == 0

    return check


@contextmanager
def loaded(shop, redis, **settings):
    marsrank("import", shop.events, store=redis.url)
    with RunningService(models=shop.models, store=redis.url, **settings) as service, Traffic(service.port) as traffic:
        yield service, traffic


def wait_for_outage(traffic):
    wait_until(lambda: traffic.outcomes["score degraded"] and traffic.outcomes["write 503"], "the outage to show")
    traffic.run_for_a_while()


def wait_for_recovery(service, traffic):
    def recovered():
        before = Counter(traffic.outcomes)
        time.sleep(0.3)
        return set(traffic.outcomes - before) == {"score 200", "write 200"}

    wait_until(recovered, "the service to recover")
    assert service.score("u1")["route"] == "sparse"
    traffic.run_for_a_while()


def assert_answered(traffic):
    assert set(traffic.outcomes) <= ANSWERED
    # The writes' limit is 1.5 s. The quick form shares its cores, and only shows that scores do not wait for that.
    assert traffic.slowest_s < (0.15 if FULL else 1.4)


@pytest.mark.parametrize(
    ("fault", "mend", "title"),
    [("freeze", "thaw", "Redis is frozen, then thawed"), ("kill", "start", "Redis is killed and restarted, with AOF")],
)
def test_redis_stops_and_returns(shop, fault, mend, title, record_property, assert_nothing_lost):
    record_property("fault", title)
    with RedisServer(*DURABLE) as redis, loaded(shop, redis) as (service, traffic):
        getattr(redis, fault)()
        wait_for_outage(traffic)
        assert service.get("/readyz")["status"] == "ready"
        getattr(redis, mend)()
        wait_for_recovery(service, traffic)
        assert_answered(traffic)
        assert_nothing_lost(service, traffic)


def test_sentinel_fails_over(shop, assert_nothing_lost):
    """A primary is killed, and Sentinel fails over"""
    with RedisSentinel() as group, loaded(shop, group) as (service, traffic):
        group.primary.kill()
        wait_for_outage(traffic)
        wait_for_recovery(service, traffic)
        assert_answered(traffic)
        assert_nothing_lost(service, traffic)


def test_a_cluster_moves_a_slot_loses_its_scripts_and_fails_over_under_two_replicas(shop, assert_nothing_lost):
    """A cluster moves a slot, loses its scripts and fails over"""
    key = Keys("marsrank").user("u1")
    with (
        RedisCluster() as cluster,
        loaded(shop, cluster) as (service, traffic),
        RunningService(models=shop.models, store=cluster.url) as replica,
    ):
        cluster.move_slot(key, meanwhile=lambda: (traffic.run_for_a_while(), service.score("u1")))
        for node in cluster.nodes[:3]:
            node.command("SCRIPT", "FLUSH")
        traffic.run_for_a_while()
        assert replica.score("u1")["history_length"] == 8
        assert traffic.lost(replica) == 0
        assert not traffic.outcomes["write 503"]

        cluster.primary_of(key).kill()
        wait_for_outage(traffic)
        wait_for_recovery(service, traffic)
        assert_answered(traffic)
        before = replica.score("nobody", ["hit"])["scores"]
        service.post_events(event(f"fan{number}", "hit") for number in range(200))
        wait_until(lambda: replica.score("nobody", ["hit"])["scores"][0] > 2 * before[0], "the trend to cross over")
        assert_nothing_lost(service, traffic)


@pytest.mark.parametrize(("fault", "cause"), [(fill_memory, "out of memory"), (break_disk, "disk full")])
def test_redis_is_full(shop, fault, cause, record_property, assert_nothing_lost):
    record_property("fault", f"Redis refuses writes: {cause}")
    with RedisServer() as redis, loaded(shop, redis) as (service, traffic):
        mend = fault(redis)
        wait_until(lambda: any(cause in refusal for refusal in set(traffic.refusals)), "a refusal with the cause")
        traffic.run_for_a_while()
        assert service.score("u1")["route"] == "sparse"
        mend()
        wait_for_recovery(service, traffic)
        assert_answered(traffic)
        assert_nothing_lost(service, traffic)


def test_no_file_can_grow_under_sqlite_and_the_journal(own, tmp_path, assert_nothing_lost):
    """No file can grow, under SQLite and the journal"""
    with RunningService(**own, journal=tmp_path / "journal") as service, Traffic(service.port) as traffic:
        [worker] = service.workers()
        worker.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        wait_until(lambda: any("disk" in refusal for refusal in set(traffic.refusals)), "a refusal with the cause")
        wait_until(lambda: service.metric("marsrank_journal_dropped_total"), "the journal to count its losses")
        traffic.run_for_a_while()
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        wait_for_recovery(service, traffic)
        assert set(traffic.outcomes) == {"score 200", "write 200", "write 503"}
        assert_nothing_lost(service, traffic)
    assert "Wrote" in marsrank("export", "--journal", tmp_path / "journal", "--out", tmp_path / "log.csv", **own)


def test_a_worker_and_then_the_whole_service_is_killed(own, assert_nothing_lost):
    """`kill -9` of a worker, then of the service"""
    with RunningService(**own, workers=2) as service, Traffic(service.port) as traffic:
        service.workers()[0].kill()
        wait_for_recovery(service, traffic)
        wait_until(lambda: len(service.workers()) == 2, "a new worker")
        orphans = service.workers()
        orphans[0].kill()
        service.process.kill()
        service.process.wait()
        wait_until(lambda: all(not one.is_running() or one.status() == "zombie" for one in orphans), "orphans to stop")
        service.start()
        wait_for_recovery(service, traffic)
        assert_nothing_lost(service, traffic)


def test_a_worker_that_dies_during_a_health_check_is_replaced(own, record_property):
    """A worker dies during a health check"""
    with RunningService(**own, workers=2) as service:
        victim = service.workers()[0]
        victim.suspend()
        time.sleep(1.5)  # the supervisor asks twice a second, so it now waits for this worker's answer
        victim.kill()
        wait_until(lambda: len(set(service.workers()) - {victim}) == 2, "a new worker")
    record_property("outcome", "it is replaced")


def test_sigterm_lets_a_request_in_flight_finish(own, assert_nothing_lost):
    """SIGTERM"""
    request = encode("/v1/score", {"user_id": "u1", "items": ITEMS})
    with RunningService(**own) as service, Traffic(service.port) as traffic:
        with socket.create_connection(("127.0.0.1", service.port), timeout=30) as slow:
            slow.sendall(request[:-10])
            service.score()
            service.process.terminate()
            wait_until(lambda: traffic.outcomes["no connection"], "the port to close")
            time.sleep(1)
            slow.sendall(request[-10:])
            assert slow.recv(1000).startswith(b"HTTP/1.1 200")
        assert service.process.wait(30) == 0
        service.start()
        assert_nothing_lost(service, traffic)
        assert not {"score 500", "score degraded", "write 500"} & set(traffic.outcomes)


def kill_when(condition, *words, **variables):
    process = subprocess.Popen([*COMMAND, *map(str, words)], env=environment(**variables), stdout=subprocess.DEVNULL)
    while process.poll() is None and not condition():
        time.sleep(0.001)
    assert process.poll() is None, "it ended before it could be killed"
    process.kill()
    process.wait()


def test_a_killed_import_is_finished_by_the_next(tmp_path, record_property):
    """`kill -9` of a large import"""
    rows = [{"user_id": f"u{n % 30_000}", "item_id": f"i{n % 997}", "timestamp": END - n} for n in range(400_000)]
    events, _ = GeneratedLog(rows, [{"item_id": "i0"}]).write(tmp_path)
    with RedisServer() as redis, redis.client() as client:
        kill_when(lambda: client.dbsize() > 100, "import", events, store=redis.url)
        assert client.dbsize() < 30_000
        assert "400,000 events of 30,000 users" in marsrank("import", events, store=redis.url)
        assert "(0 new)" in marsrank("import", events, store=redis.url)
    record_property("outcome", "the next run completes it, and a third finds nothing new")


def test_a_killed_model_export_leaves_no_version(shop, tmp_path, record_property):
    """`kill -9` of a training run"""
    train = ("train", shop.events, "--out", tmp_path, "--epochs", 1, "--model", "dnn")
    kill_when(lambda: list(tmp_path.glob(".*/*.onnx")), *train)
    assert "holds no model" in marsrank("models", "list", "--models", tmp_path, succeeds=False)
    assert "Saved v1" in marsrank(*train)
    record_property("outcome", "no version appears, and the next run succeeds")


def test_a_killed_journal_export_leaves_no_file(own, tmp_path, record_property):
    """`kill -9` of `marsrank export`"""
    with RunningService(**own, journal=tmp_path / "journal") as service:
        for batch in range(8):
            service.post_events(event(f"u{number}", f"i{batch}", label=0) for number in range(10_000))
    out = tmp_path / "out" / "log.jsonl.gz"
    export = ("export", "--journal", tmp_path / "journal", "--out", out)
    kill_when(lambda: list(out.parent.glob("*")), *export, **own)
    assert not out.exists()
    assert "Wrote 80,000 rows" in marsrank(*export, **own)
    record_property("outcome", "no file appears, and the next run succeeds")


def test_a_burst_of_a_thousand_connections_is_no_outage(service, record_property):
    """Bursts of 1,000 connections"""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    burst = [encode("/v1/score", {"user_id": f"u{number}", "items": ITEMS[:20]}) for number in range(1000)]
    replies = [reply for _ in range(10 if FULL else 1) for reply in uvloop.run(all_at_once(service.port, burst))]
    outcomes = Counter((reply.status, orjson.loads(reply.body).get("degraded")) for reply in replies)
    record_property("outcome", f"{len(replies):,} answers, none degraded")
    assert outcomes == {(200, False): len(replies)}


def test_cancelled_requests_leave_nobody_a_foreign_history(service, record_property):
    """2,000 requests, half of them cut off"""
    service.post_events(event(f"cut{length}", f"i{n}") for length in range(1, 21) for n in range(length))
    chance = random.Random(0)

    async def call(length):
        connection = await Connection.open(service.port)
        reply = connection.send(encode("/v1/score", {"user_id": f"cut{length}", "items": ITEMS}))
        if chance.random() < 0.5:
            connection.transport.abort()
        else:
            assert orjson.loads((await reply).body)["history_length"] == length
        connection.transport.close()

    async def rounds():
        for _ in range(20):
            await asyncio.gather(*(call(number % 20 + 1) for number in range(100)))

    uvloop.run(rounds())
    assert service.metric("marsrank_responses_total", status="500") == 0
    record_property("outcome", "no foreign history")


def test_twenty_writers_on_one_user_lose_nothing(shop, record_property):
    """20 writers on one user, through two workers"""
    with RedisServer() as redis, RunningService(models=shop.models, store=redis.url, workers=2) as service:
        for turn in range(10):
            writes = [encode("/v1/events", {"events": [event("shared", f"{turn}-{n}")]}) for n in range(20)]
            assert {reply.status for reply in uvloop.run(all_at_once(service.port, writes))} == {200}
        assert service.get("/v1/users/shared")["history_length"] == 200
    record_property("outcome", "200 of 200 events stored")


def test_memory_stays_flat_over_requests_of_mixed_sizes(own, tmp_path, record_property):
    """Requests of 10 to 5,000 candidates, with the journal on"""
    chance, total = random.Random(0), 1_000_000 if FULL else 20_000
    sizes = [min(5000, int(10 * chance.paretovariate(1))) for _ in range(1999)] + [5000]
    load = [
        encode("/v1/score", {"user_id": f"u{number}", "items": [f"i{chance.randrange(260)}" for _ in range(size)]})
        for number, size in enumerate(sizes)
    ]
    with RunningService(**own, journal=tmp_path / "journal", journal_max_mb=8) as service:
        process = psutil.Process(service.process.pid)
        service.score()
        outcomes, memory_mb, give_up_at = Counter(), [process.memory_info().rss / 1e6], time.monotonic() + 3000
        while outcomes.total() < total and time.monotonic() < give_up_at:
            outcomes.update(reply.status for reply in uvloop.run(closed_loop(service.port, load, 10 if FULL else 0.5)))
            memory_mb.append(process.memory_info().rss / 1e6)
    before, halfway, last = memory_mb[0], memory_mb[len(memory_mb) // 2], memory_mb[-1]
    assert set(outcomes) == {200} and outcomes[200] >= total
    # Buffers grow once, to the largest batch. A leak of 2 KB a request breaks this bound even in the short form.
    assert max(memory_mb) < before + 40
    assert sum(path.stat().st_size for path in (tmp_path / "journal").iterdir()) <= 8 * 2**20
    record_property(
        "outcome",
        f"{outcomes[200]:,} answered; {before:.0f} MB before, {halfway:.0f} MB halfway, {last:.0f} MB at the end",
    )
