import asyncio
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest

from loadtest.client import all_at_once, encode
from marsrank.journal.format import read_journal
from marsrank.server import admission
from marsrank.server.admission import AdmissionControl, Price, Work
from marsrank.versions.graph import Graph
from tests.redis_servers import RedisServer, wait_until
from tests.running import RunningService, marsrank
from tests.shops import event


def test_totals_stay_exact_when_a_worker_is_killed_and_replaced(own):
    def send(count):
        for number in range(count):
            service.reconnect()
            service.post_events([event("busy", f"item{sent + number}")])
            service.reconnect()
            assert service.score("busy")["history_length"] == sent + number + 1

    with RunningService(**own, workers=2) as service:
        sent = 0
        send(30)
        wait_until(lambda: service.metric("marsrank_mars_lambda_count", k="0") == 30, "both workers' λ")
        service.reconnect()
        victim = service.workers()[0]
        victim.kill()
        wait_until(lambda: len({worker.pid for worker in service.workers()} - {victim.pid}) == 2, "a new worker")
        sent = 30
        send(30)
        assert service.metric("marsrank_requests_total", route="sparse", version="v1") == 19
        assert service.metric("marsrank_request_seconds_count") == service.metric("marsrank_events_total") == 60
        wait_until(lambda: service.metric("marsrank_mars_alpha_sum") == pytest.approx(60), "α to sum to 1 a request")
        assert service.metric("marsrank_mars_alpha_count", tier="5-9") == 5 * 4
        assert service.metric("marsrank_model_info") == 1


@pytest.mark.fault
def test_it_recovers_when_a_cleaner_removes_its_folders(own, tmp_path, record_property):
    """A cleaner removes the temporary folder and the journal's"""

    def send(count):
        for _ in range(count):
            service.reconnect()
            yield service.score()["request_id"]

    with RunningService(**own, workers=2, journal=tmp_path / "journal") as service:
        list(send(20))
        wait_until(lambda: service.metric("marsrank_mars_lambda_count", k="0") == 20, "both workers' λ")
        service.reconnect()
        service.workers()[0].kill()
        for folder in (service.temporary_folder, tmp_path / "journal"):
            shutil.rmtree(folder, ignore_errors=True)
        later = set(send(20))
        assert service.metric("marsrank_requests_total") == 40
        assert service.get("/v1/drift")["model_version"] == "v1"
        marsrank("models", "promote", "v2", "--force", **own)
        service.wait_for(model_version="v2")
        later.update(send(20))
        assert service.metric("marsrank_responses_total", endpoint="score", status="200") == 60
        assert service.metric("marsrank_journal_dropped_total") == 0
    assert {record.request_id for record in read_journal(tmp_path / "journal")} == later
    record_property("outcome", "no error; request totals exact; every later record journalled")


def test_a_start_removes_the_temporary_folder_of_a_killed_service(own):
    with RunningService(**own) as service:
        left = service.temporary_folder
        service.process.kill()
        service.process.wait()
        service.start()
        assert service.temporary_folder != left


def test_every_failure_of_the_store_is_counted_and_logged(own):
    with RedisServer() as redis, RunningService(**own | {"store": redis.url}) as service:
        assert service.get("/v1/model")["store_reachable"] and service.metric("marsrank_store_empty")
        redis.kill()
        failures = [
            ("DELETE", "/v1/users/u1", None),
            ("GET", "/v1/users/u1", None),
            ("DELETE", "/v1/items/i1", None),
            ("POST", "/v1/users/u1/merge", {"from": "u2"}),
            ("POST", "/v1/events", {"events": [event("u1", "i1")]}),
        ]
        for number, (method, path, body) in enumerate(failures, 1):
            response = service.http.request(method, path, json=body)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert f"WARNING {response.json()['detail']}" in service.output
            assert service.metric("marsrank_store_errors_total") == number
            assert service.metric("marsrank_responses_total", status="503") == number
        wait_until(lambda: not service.metric("marsrank_store_reachable"), "the outage to show")
        assert not service.get("/v1/model")["store_reachable"] and not service.get("/v1/drift")["store_reachable"]
        assert not service.metric("marsrank_store_empty")


@pytest.mark.fault
def test_a_flushed_store_is_counted(own, record_property):
    """Redis is flushed"""
    with RedisServer() as redis, RunningService(**own | {"store": redis.url}) as service:
        service.post_events([event("u1", "i1")])
        wait_until(lambda: not service.metric("marsrank_store_empty"), "the event to count")
        assert service.metric("marsrank_store_flushes_total") == 0
        redis.command("FLUSHALL")
        wait_until(lambda: service.metric("marsrank_store_flushes_total") == 1, "the flush to be noticed")
    record_property("outcome", "`marsrank_store_flushes_total` rises")


def test_an_idle_service_has_few_threads_no_torch_and_no_outside_connection(own):
    with RunningService(**own) as service:
        service.score()
        [worker] = service.workers()
        before = sum(worker.cpu_times()[:2])
        time.sleep(1)
        # A spinning thread pool would take the whole second.
        assert sum(worker.cpu_times()[:2]) - before < 0.3
        assert worker.num_threads() <= 10
        assert not [mapping for mapping in worker.memory_maps() if "libtorch" in mapping.path]
        assert {connection.laddr.ip for connection in worker.net_connections()} == {"127.0.0.1"}


def test_a_graph_starts_no_threads_of_its_own(shop):
    graphs = [Graph(shop.models / "v1" / "sparse.onnx")]
    before = psutil.Process().num_threads()
    graphs += [Graph(shop.models / "v1" / "sparse.onnx") for _ in range(5)]
    assert psutil.Process().num_threads() <= before


def test_past_capacity_load_is_shed_and_then_served_again(own):
    flood = [encode("/v1/score", {"user_id": "u0", "items": ["i1"] * 2000})] * 100
    with RunningService(**own, max_queue_ms=5) as service:
        assert {reply.status for reply in asyncio.run(all_at_once(service.port, flood))} == {200, 503}
        assert service.score()["route"] == "sparse"


def test_a_queue_that_has_overflowed_stays_short_for_a_while(monkeypatch):
    clock, queue = SimpleNamespace(monotonic=lambda: 100.0), AdmissionControl(800)
    monkeypatch.setattr(admission, "time", clock)

    def taken():
        count, work = 0, Work(Price(), 1000)
        while not queue.overloaded:
            queue.admit(work)
            count += 1
        queue.release([work] * count)
        return count

    burst = taken()
    assert taken() == pytest.approx(burst / 8, abs=1)
    clock.monotonic = lambda: 111.0
    assert taken() == burst


@pytest.mark.fault
def test_a_replica_that_has_not_read_the_catalogue_gives_no_lists(shop, own, record_property):
    """A replica starts while Redis is down"""
    with RedisServer("--appendonly", "yes") as redis:
        marsrank("import", shop.events, "--items", shop.items, store=redis.url)
        with RunningService(**own | {"store": redis.url}) as service:
            hidden, deleted, *_ = [one["item_id"] for one in service.recommend("new")["ranked"]]
            service.request("POST", "/v1/items", {"items": [{"item_id": hidden, "available": False}]})
            service.request("DELETE", f"/v1/items/{deleted}")
        redis.kill()
        with RunningService(**own | {"store": redis.url}) as service:
            assert "is down" in service.request("GET", "/readyz", status=503)["detail"]
            assert service.get("/healthz") and service.score()["degraded"]
            for kind, fields in ("recommend", {}), ("similar", {"items": ["i1"]}), ("rank", {"items": [hidden]}):
                service.request("POST", f"/v1/{kind}", {"user_id": "new", **fields}, status=503)
            redis.start()
            wait_until(lambda: service.http.get("/readyz").status_code == 200, "the replica to be ready")
            assert not {hidden, deleted} & {one["item_id"] for one in service.recommend("new")["ranked"]}
            assert not service.score()["degraded"]
    record_property("outcome", "/readyz and lists give 503 until it has read the catalogue; scores get the fallback")


def test_a_running_service_takes_up_an_import_and_keeps_forgotten_items_out_of_its_lists(shop, own, tmp_path):
    with RunningService(**own | {"store": f"sqlite:///{tmp_path}/empty.db"}) as service:
        marsrank("import", shop.events, "--items", shop.items, store=f"sqlite:///{tmp_path}/empty.db")
        wait_until(lambda: not service.metric("marsrank_store_empty"), "the import to show")
        with RunningService(**own) as started_after:
            at = time.time()
            assert service.recommend(at=at)["ranked"] == started_after.recommend(at=at)["ranked"]
        best = service.recommend()["ranked"][0]["item_id"]
        for item in best, "article":
            service.request("DELETE", f"/v1/items/{item}")
        now = time.time()
        service.post_events({"user_id": str(n), "item_id": f"junk{n}", "timestamp": now - 4e7} for n in range(2000))
        wait_until(lambda: service.http.get("/v1/items/junk0").status_code == 404, "the junk to be forgotten")
        ranked = service.request("POST", "/v1/rank", {"user_id": "u1", "items": [best, "article", "junk0"]})["ranked"]
        assert [one["item_id"] for one in ranked] == ["junk0"]
        assert best not in [one["item_id"] for one in service.recommend()["ranked"]]
