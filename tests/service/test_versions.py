import json
import re
import shutil
import threading
import time

import pytest

from marsrank.versions.pointer import Versions
from marsrank_train.generated.shop import GeneratedLog
from tests.redis_servers import free_port, wait_until
from tests.running import RunningService, marsrank
from tests.shops import publish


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
        marsrank("models", "promote", "latest", **own)
        service.wait_for(model_version="v2")
        listed = marsrank("models", "list", **own)
        assert [
            line.split()[1] == "active" for line in listed.splitlines() if line.split()[:1] in (["v1"], ["v2"])
        ] == [False, True]
        marsrank("models", "rollback", **own)
        service.wait_for(model_version="v1")
    assert "no version was active before v1" in marsrank("models", "rollback", succeeds=False, **own)
    assert "it has v1, v2" in marsrank("models", "promote", "../v1", succeeds=False, **own)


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
    manifest.write_text(json.dumps({"format": 2}))
    assert "has model format 2, and this marsrank reads format 1" in marsrank("serve", succeeds=False, **own)
    assert "holds no model" in marsrank("serve", "--models", tmp_path / "none", succeeds=False)


def test_a_canary_takes_a_sticky_share_and_a_shadow_answers_nobody(own):
    with RunningService(**own) as service:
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
        same, other = service.score(None, ["i12", "i3"], history=[{"item_id": "i0", "timestamp": at - 60}])["scores"]
        assert same > other
    # Offline, the version numbers its items by itself, and must arrive at the inputs that were served.
    assert re.search(r"v3\s+3\s+0\s+0", marsrank("skew", "--journal", tmp_path / "journal", **own))
