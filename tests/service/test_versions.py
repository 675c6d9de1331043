import hashlib
import json
import re
import shutil
import subprocess
import threading
import time
from pathlib import Path
from statistics import median

import pytest

from loadtest.client import encode
from marsrank.versions.bundle import MANIFEST, read_card
from marsrank.versions.pointer import Versions
from marsrank.versions.quality import Quality
from marsrank_train.generated.shop import GeneratedLog
from tests.operations.traffic import FULL, Traffic
from tests.redis_servers import free_port, wait_until
from tests.running import Caller, RunningService, marsrank
from tests.shops import DAY, event, generate, publish


def damaged_copy(models):
    shutil.copytree(models / "v2", models / "v3")
    graph = models / "v3" / "sparse.onnx"
    graph.write_bytes(graph.read_bytes()[:-100] + bytes(100))


def point_at(models, version):
    with Versions(models).editing() as pointer:
        pointer.promote(version)


def test_promote_and_rollback_reach_every_worker(own):
    with RunningService(**own, workers=2) as service:
        assert service.score()["model_version"] == "v1"
        marsrank("models", "promote", "latest", "--force", **own)
        service.wait_for(model_version="v2")
        listed = marsrank("models", "list", **own)
        assert [
            line.split()[1] == "active" for line in listed.splitlines() if line.split()[:1] in (["v1"], ["v2"])
        ] == [False, True]
        marsrank("models", "rollback", **own)
        service.wait_for(model_version="v1")
    assert "no version was active before v1" in marsrank("models", "rollback", succeeds=False, **own)
    assert "it has v1, v2" in marsrank("models", "promote", "../v1", succeeds=False, **own)


def test_a_version_that_is_clearly_worse_than_the_plain_lists_needs_force(own):
    folder, cause = own["models"] / "v2", "It is clearly worse than the trending list."
    quality = read_card(folder).quality or Quality(from_ms=0, top=[], clicks=[], verdicts=[], warnings=[], refusal=None)
    card, manifest = (json.loads((folder / name).read_text()) for name in ("model.json", MANIFEST))
    (folder / "model.json").write_text(json.dumps(card | {"quality": quality.model_dump() | {"refusal": cause}}))
    manifest["sha256"]["model.json"] = hashlib.sha256((folder / "model.json").read_bytes()).hexdigest()
    (folder / MANIFEST).write_text(json.dumps(manifest))

    output = marsrank("models", "promote", "v2", succeeds=False, **own)
    assert cause in output and "--force" in output
    assert Versions(own["models"]).pointer().active == "v1"
    assert re.search(rf"role +NDCG@10.*v2: {cause}", marsrank("models", "list", **own), re.DOTALL)
    assert "v2 is active" in marsrank("models", "promote", "v2", "--force", **own)


def test_the_start_says_how_old_the_model_is(own):
    released = Path(__file__).parents[1] / "formats" / "format-1" / "models"
    with RunningService(**own | {"models": released}) as service:
        days = int((time.time() - service.get("/v1/model")["trained_until"]) // DAY)
        assert f"v1 is {days:,} days old" in service.output and "retrain" in service.output


@pytest.mark.fault
def test_serving_goes_on_while_the_models_folder_is_overwritten(own, shop, record_property):
    """`cp -r` of the same files over the models folder"""
    with RunningService(**own) as service, Traffic(service.port, writers=0) as traffic:
        [worker] = service.workers()
        assert not [mapping for mapping in worker.memory_maps() if str(own["models"]) in mapping.path]
        for _ in range(5):
            for path in (own["models"] / "v1").iterdir():
                path.write_bytes(b"")  # where cp is, for a moment, with each file
            time.sleep(0.05)
            subprocess.run(["cp", "-r", f"{shop.models}/.", own["models"]], check=True)
        traffic.run_for_a_while()
        service.wait_for(model_version="v1", refused=None)
    assert set(traffic.outcomes) == {"score 200"}
    record_property("outcome", f"{traffic.outcomes['score 200']:,} scores, none failed")


@pytest.mark.fault
def test_a_version_is_known_by_its_content(own, shop, record_property):
    """Another model is put in place of the active v1"""
    at = time.time()
    with RunningService(**own) as service:
        before, digest = service.score(at=at)["scores"], service.get("/v1/model")["model_digest"]
        shutil.rmtree(own["models"] / "v1")
        shutil.copytree(shop.models / "v2", own["models"] / "v1")
        wait_until(lambda: service.get("/v1/model")["model_digest"] != digest, "the new content", 10)
        with RunningService(**own) as replica:
            assert replica.get("/v1/model")["model_digest"] == service.get("/v1/model")["model_digest"]
            assert replica.score(at=at)["scores"] == service.score(at=at)["scores"] != before
        assert (service.metric("marsrank_model_digest_info"), service.metric("marsrank_requests_total")) == (1, 2)
        assert len(list(service.temporary_folder.glob("copy-*"))) == 1
    record_property("outcome", "running and new replicas serve the same content")


@pytest.mark.fault
def test_a_deleted_versions_number_is_not_used_again(own, shop, record_property):
    """The newest version is deleted, and training runs again"""
    versions = Versions(own["models"])
    with versions.editing() as pointer:
        pointer.shadow, pointer.previous = "v2", ["v2"]
    for deleted, added in (("v2", "v3"), ("v3", "v4")):
        shutil.rmtree(own["models"] / deleted)
        with versions.staging() as staged:
            shutil.copytree(shop.models / "v2", staged, dirs_exist_ok=True)
            assert versions.add(staged) == added
    assert versions.pointer().serving == ["v1"]
    assert "no version was active before v1" in marsrank("models", "rollback", succeeds=False, **own)
    record_property("outcome", "the next version takes a new number")


@pytest.mark.fault
def test_scores_go_on_through_the_promotion_of_a_large_version(tmp_path, record_property):
    """A version with 500,000 items is promoted"""
    log, models, count = generate(until=time.time(), users=150), tmp_path / "models", 500_000 if FULL else 10_000
    items = log.items + [{"item_id": f"more{number}", "category": f"c{number % 50}"} for number in range(count)]
    shutil.copytree(publish(GeneratedLog(log.events, items), models, epochs=1, final_epochs=0), models / "v2")
    with (
        RunningService(models=models, store=f"sqlite:///{tmp_path}/store.db") as service,
        Caller(service.port) as caller,
    ):
        request, seconds, version = encode("/v1/score", {"user_id": "u1", "items": ["i1"] * 100}), [], "v1"
        point_at(models, "v2")
        until = time.monotonic() + 120
        while time.monotonic() < until:
            started = time.perf_counter()
            status, _, answer = caller.ask(request)
            seconds.append(time.perf_counter() - started)
            assert status == 200
            if answer["model_version"] != version:  # the old version is freed after this
                version, until = answer["model_version"], time.monotonic() + 1
    assert version == "v2"
    assert not FULL or max(seconds) < 0.05
    times = f"median {median(seconds) * 1000:.1f} ms, slowest {max(seconds) * 1000:.0f} ms"
    record_property("outcome", f"{count:,} items: {len(seconds):,} scores, none failed; {times}")


def test_fifty_swaps_under_load_one_of_them_corrupt(own):
    damaged_copy(own["models"])
    assert "sparse.onnx is damaged" in marsrank("models", "promote", "v3", succeeds=False, **own)
    with RunningService(**own) as service:
        at, seen, failures, stop = time.time(), set(), [], threading.Event()

        def load():
            while not stop.wait(0.005):
                try:
                    answer = service.score(at=at)
                    seen.add((answer["model_version"], *answer["scores"]))
                except Exception as error:
                    failures.append(error)

        thread, memory = threading.Thread(target=load), []
        thread.start()
        try:
            for swap in range(50):
                version = "v3" if swap == 25 else ("v2", "v1")[swap % 2]
                point_at(own["models"], version)
                if version == "v3":
                    wait_until(lambda: service.metric("marsrank_model_refused"), "the refusal")
                    assert "damaged" in service.get("/v1/model")["refused"]
                    version = "v2"
                service.wait_for(model_version=version)
                memory.append(service.workers()[0].memory_info().rss)
        finally:
            stop.set()
            thread.join()
    assert not failures
    assert sorted(version for version, *_ in seen) == ["v1", "v2"]
    assert memory[-1] < memory[9] + 15 * 2**20


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bad_version_stops_the_start_with_the_cause(own, workers):
    damaged_copy(own["models"])
    point_at(own["models"], "v3")
    assert "sparse.onnx is damaged" in marsrank("serve", succeeds=False, workers=workers, port=free_port(), **own)


def test_a_newer_format_and_an_empty_folder_are_refused(own, tmp_path):
    manifest = own["models"] / "v1" / "manifest.json"
    manifest.write_text(json.dumps({"format": 99}))
    assert "has model format 99, and this marsrank reads" in marsrank("serve", succeeds=False, **own)
    assert "holds no model" in marsrank("serve", "--models", tmp_path / "none", succeeds=False)


def test_a_canary_takes_a_sticky_share_and_a_shadow_answers_nobody(own, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service:
        service.score("before the canary")
        marsrank("models", "canary", "v2", "--share", "0.25", **own)
        service.wait_for(canary="v2")
        first, second = ([service.score(f"u{n}")["model_version"] for n in range(300)] for _ in range(2))
        assert first == second
        assert 50 <= first.count("v2") <= 100
        assert service.metric("marsrank_requests_total", version="v2") == 2 * first.count("v2")

        marsrank("models", "shadow", "v2", **own)
        service.wait_for(canary=None, shadow="v2")
        assert {service.score(f"u{n}")["model_version"] for n in range(40)} == {"v1"}
        wait_until(lambda: service.metric("marsrank_shadow_scored_total") == 40, "the shadow's scores")
        assert service.metric("marsrank_model_info", version="v2", role="shadow") == 1
    arms = json.loads(marsrank("results", "--journal", tmp_path / "journal", "--json"))["arms"]
    assert [(one["arm"], one["users"]) for one in arms] == [(name, first.count(name)) for name in ("v1", "v2")]


def test_stored_histories_mean_the_same_items_after_retraining_with_new_ones(own, shop, tmp_path):
    # These sort first, and so shift every index.
    new_items = [{"item_id": f"a{number}", "category": "aaa"} for number in range(7)]
    folder = publish(GeneratedLog(shop.log.events, new_items + shop.log.items), own["models"], epochs=1, final_epochs=0)
    with RunningService(**own, journal=tmp_path / "journal") as service:
        point_at(own["models"], folder.name)
        service.wait_for(model_version=folder.name)
        history, at = [row for row in shop.log.events if row["user_id"] == "u1"], time.time()
        inline = [{"item_id": row["item_id"], "timestamp": row["timestamp"]} for row in history]
        assert service.score("u1", at=at)["scores"] == service.score(None, history=inline, at=at)["scores"]
        alike = [item["item_id"] for item in shop.log.items if item["category"] == shop.log.items[0]["category"]]
        others = [item["item_id"] for item in shop.log.items if item["item_id"] not in alike]
        same, other = (
            service.score(None, alike[3:], history=[event(None, item) for item in past[:3]])["scores"]
            for past in (alike, others)
        )
        assert sum(same) > sum(other)
    # Offline, the version numbers its items by itself, and must arrive at the inputs that were served.
    assert re.search(r"v3\s+4\s+0\s+0", marsrank("skew", "--journal", tmp_path / "journal", **own))
