"""Events, items and merges over HTTP, and what `marsrank export` makes of them."""

import csv
import time
import uuid

import pytest

from marsrank.journal.deletions import Owners
from marsrank.store.catalog.own_writes import WRITES_IN_A_ROW
from tests.redis_servers import RedisServer, wait_until
from tests.running import RunningService, marsrank
from tests.shops import event


@pytest.fixture
def name():
    """An id that no other test uses."""
    return uuid.uuid4().hex


def history(service, user_id):
    return [one["item_id"] for one in service.get(f"/v1/users/{user_id}")["events"]]


def post_items(service, *items, status=200):
    return service.request("POST", "/v1/items", {"items": list(items)}, status)


def test_skip_bad_stores_the_good_events_and_names_the_fault_of_each_other(service, name):
    bad = {
        "timestamp": event(name, "x", -(10**6)),
        "item_id": {"user_id": name, "timestamp": 1_700_000_000},
        "label": event(name, "x", label=2),
        "user_id": event(10**300, "x"),
        "colour": event(name, "x", colour="red"),
    }
    batch = [event(name, "first", 9), *bad.values(), "no object", event(name, "last", 5, position=3)]
    service.request("POST", "/v1/events", {"events": batch}, 422)
    assert history(service, name) == []
    answer = service.request("POST", "/v1/events", {"events": batch, "skip_bad": True})
    assert answer["accepted"] == 2 and history(service, name) == ["first", "last"]
    fields = [*(f"events[{index}].{field}" for index, field in enumerate(bad, 1)), "events[6]"]
    assert [(one["index"], one["field"]) for one in answer["rejected"]] == list(enumerate(fields, 1))
    assert "ahead of the clock" in answer["rejected"][0]["detail"]
    for events, rejected in (batch[:1], 0), (batch[:2], 1):
        assert len(service.request("POST", "/v1/events", {"events": events, "skip_bad": True})["rejected"]) == rejected


def test_skip_bad_does_not_excuse_a_bad_request(service):
    assert service.request("POST", "/v1/events", {"events": [1] * 10_001, "skip_bad": True}, 422)["field"] == "events"
    assert service.request("POST", "/v1/events", {"events": [1], "skip_bad": True, "x": 1}, 422)["field"] == "x"
    nested = b'{"skip_bad": true, "events": %b}' % (b"[" * 100_000 + b"]" * 100_000)
    assert service.http.post("/v1/events", content=nested).status_code == 422


def test_a_score_after_many_quick_writes_has_counted_the_last_one(service, name):
    for number in range(3 * WRITES_IN_A_ROW):
        service.post_events([event(f"{name}{number}", name, 5)])
    asked = {"user_id": name, "items": [name, "i1"], "at": int(time.time()), "explain": True}
    at_once = service.score(**asked)
    service.get(f"/v1/items/{name}")  # which always reads the change log to its end
    assert at_once | {"request_id": ""} == service.score(**asked) | {"request_id": ""}


def test_a_probes_events_reach_the_history_and_not_the_catalogue(service, name):
    service.request("POST", "/v1/events", {"events": [event(name, name)], "probe": True})
    assert history(service, name) == [name]
    service.request("GET", f"/v1/items/{name}", status=404)


def test_an_item_keeps_what_a_post_does_not_name(service, name):
    features = {"Price": 5.5, "tags": ["a", 1], "code": 10**30, "size": "007"}
    post_items(service, {"item_id": name, "category": ["books", "gifts"], "features": features})
    post_items(
        service, {"item_id": name, "features": {"in_stock": False, "SIZE": None}}, {"item_id": name, "available": False}
    )
    stored = service.get(f"/v1/items/{name}")
    kept = {"price": 5.5, "tags": ["a", 1], "code": str(10**30), "in_stock": False}
    assert stored == {"item_id": name, "category": ["books", "gifts"], "features": kept, "available": False}
    post_items(service, stored | {"category": None, "available": None})
    assert service.get(f"/v1/items/{name}") == stored | {"category": None, "available": True}


def test_a_deleted_item_is_gone_until_a_post_names_it(service, name):
    post_items(service, {"item_id": name, "features": {"price": 1}})
    for _ in range(2):
        assert service.request("DELETE", f"/v1/items/{name}") == {"deleted": True}
    service.post_events([event(name, name)])
    service.request("GET", f"/v1/items/{name}", status=404)
    assert history(service, name) == [name]
    post_items(service, {"item_id": name, "available": False})
    assert service.get(f"/v1/items/{name}")["features"] == {}


def test_a_batch_of_items_with_a_bad_name_is_refused_whole(service, name):
    assert (
        post_items(service, {"item_id": name}, {"item_id": name, "features": {" ": 1}}, status=422)["field"]
        == "items[1].features"
    )
    many = [{"item_id": name, "features": {f"{part}-{number}": 1 for number in range(256)}} for part in range(4)]
    assert "1,000 attribute names" in post_items(service, *many, status=422)["detail"]
    service.request("GET", f"/v1/items/{name}", status=404)


def test_a_visitor_who_logs_in_keeps_their_history(service, name):
    service.post_events([event(f"visitor-{name}", "i1", 9), event(name, "i2", 5)])
    for source, moved in (f"visitor-{name}", 1), (f"visitor-{name}", 0), (name, 0), ("nobody", 0):
        assert service.request("POST", f"/v1/users/{name}/merge", {"from": source}) == {"merged": moved}
    assert (history(service, name), history(service, f"visitor-{name}")) == (["i1", "i2"], [])
    assert service.request("POST", f"/v1/users/{name}/merge", {"from": ""}, 422)["field"] == "from"


def test_the_answer_names_the_events_from_before_a_deletion(service, name):
    service.request("DELETE", f"/v1/users/{name}")
    old, new = event(name, "old", 60), event(name, "new", -5)
    answer = service.request("POST", "/v1/events", {"events": [old]})
    assert answer["accepted"] == 0 and "deletion" in answer["not_stored"][0]["detail"]
    batch = ["bad", new, old | {"label": 0}, old | {"user_id": f"other-{name}"}, old | {"label": -1}]
    answer = service.request("POST", "/v1/events", {"events": batch, "skip_bad": True})
    assert [[one["index"] for one in answer[part]] for part in ("rejected", "not_stored")] == [[0], [2, 4]]
    assert (answer["accepted"], history(service, name)) == (2, ["new"])


def test_export_honours_merges_keeps_positions_and_spells_features_once(own, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service:
        for visitor, member, context in ("v1", "member", {"Device": "phone"}), ("v2", "deleted", {}):
            service.post_events([event(visitor, "i9", 900)])
            cite = {"request_id": service.score(visitor, ["i1", "i2"], context=context)["request_id"]}
            service.post_events([event(visitor, f"i{n}", 0, label=0, position=n, **cite) for n in (1, 2)])
            service.request("POST", f"/v1/users/{member}/merge", {"from": visitor})
            service.post_events([event(member, "i2", -5, label=1, **cite)])
        cite = {"request_id": service.score("member", ["i3"], context={"device": 5.0})["request_id"]}
        service.post_events([event("member", "i3", label=0, **cite), event("v1", "i4", -60)])
        service.request("POST", "/v1/events", {"events": [event("probing", "i1")], "probe": True})
        service.request("DELETE", "/v1/users/deleted")

    for store in own["store"], f"sqlite:///{tmp_path}/wrong.db":
        marsrank("export", "--journal", tmp_path / "journal", "--out", tmp_path / "log.csv", store=store)
        with (tmp_path / "log.csv").open() as file:
            rows = [
                [row[key] for key in ("user_id", "item_id", "label", "position", "device")]
                for row in csv.DictReader(file)
            ]
        assert sorted(rows) == [
            ["member", "i1", "0", "1", "phone"],
            ["member", "i2", "1", "2", "phone"],
            ["member", "i3", "0", "", "5"],
            ["member", "i9", "", "", ""],
            ["v1", "i4", "", "", ""],
        ]


def test_merges_are_followed_in_the_order_in_which_they_happened():
    merges = {"phone": [(20, "ada"), (40, "bea")], "ada": [(10, "old"), (30, "new")], "a": [(5, "b")], "b": [(5, "a")]}
    owners = Owners({"bea": 25}, merges)
    assert [owners.owner("phone", ms) for ms in (5, 22, 30, 50)] == ["new", None, "bea", "phone"]
    assert owners.owner("a", 1) == "a"


def test_lists_are_refused_when_redis_has_lost_the_catalogue(own):
    with RedisServer() as redis, RunningService(**own | {"store": redis.url}) as service:
        service.request("DELETE", "/v1/items/i1")
        wait_until(lambda: redis.command("KEYS", "*has-catalog"), "a snapshot")
        redis.command("DEL", *redis.command("KEYS", "*{catalog}*"))
        wait_until(lambda: service.http.get("/readyz").status_code == 503, "the loss to be noticed")
        assert "catalogue is missing" in service.request("POST", "/v1/recommend", {"user_id": "u1"}, 503)["detail"]
        service.score("u1", ["i2"])


def test_journal_rows_stay_the_accounts_when_a_visitor_who_gave_them_back_is_deleted():
    owners = Owners({"visitor": 50}, {"account": [(20, "visitor")], "visitor": [(30, "account")]})
    assert (owners.owner("account", 10), owners.owner("visitor", 10)) == ("account", None)
