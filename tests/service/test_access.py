import time

import pytest

from tests.redis_servers import RedisServer, free_port
from tests.running import RunningService, marsrank
from tests.shops import event

SCORE = {"user_id": "private-user", "items": ["i1"]}


def test_keys(own):
    with RunningService(**own, api_key="full-secret", read_key="read-secret") as service:

        def status(method, path, key, body=None):
            return service.http.request(method, path, json=body, headers={"Authorization": key}).status_code

        assert [status("POST", "/v1/score", key, SCORE) for key in ("", "Bearer wrong", "full-secret")] == [401] * 3
        assert status("GET", "/v1/model", "") == 401
        assert status("POST", "/v1/score", "Bearer read-secret", SCORE) == 200
        write = {"events": [event("private-user", "i1")]}
        assert status("POST", "/v1/events", "Bearer read-secret", write) == 403
        assert status("DELETE", "/v1/users/u1", "Bearer read-secret") == 403
        assert status("GET", "/v1/users/u1", "Bearer read-secret") == 403
        assert status("POST", "/v1/users/u1/merge", "Bearer read-secret", {"from": "u2"}) == 403
        assert [status(method, "/v1/items/i1", "Bearer read-secret") for method in ("GET", "DELETE")] == [403] * 2
        assert service.get("/v1/model")["read_only"] is False
        assert service.http.get("/v1/model", headers={"Authorization": "Bearer read-secret"}).json()["read_only"]
        assert status("POST", "/v1/events", "Bearer full-secret", write) == 200
        assert [status("GET", path, "") for path in ("/healthz", "/readyz", "/metrics", "/", "/docs")] == [200] * 5
        service.get("/v1/users/private-user")
        exposed = service.http.get("/metrics").text + service.output
        assert "secret" not in exposed and "private-user" not in exposed


@pytest.mark.fault
def test_the_read_only_key_does_not_see_a_stored_history(own, record_property):
    """The read-only key asks about a user"""
    user, sent = {"user_id": "private-user"}, {"items": ["sent", "i1"]}
    bodies = {"score": user | sent, "rank": user | sent, "similar": user | sent, "recommend": user}
    with RunningService(**own, api_key="full", read_key="read") as service:

        def ask(endpoint, key="read", **fields):
            headers = {"Authorization": f"Bearer {key}"}
            return service.http.post(f"/v1/{endpoint}", json=bodies[endpoint] | fields, headers=headers)

        def refused(endpoint, **fields):
            response = ask(endpoint, **fields)
            assert response.status_code in (200, 403), response.text
            return response.json().get("field")

        service.post_events([event("private-user", "stored-1"), event("private-user", "stored-2", 30)])
        for endpoint in bodies:
            assert "stored-1" in ask(endpoint, "full").json()["unknown_items"]
            assert set(ask(endpoint).json()["unknown_items"]) <= {"sent"}
            for name, value in {"explain": True, "at": time.time()}.items():
                assert refused(endpoint, **{name: value}) == name
                assert not refused(endpoint, **{name: value}, history=[])
                assert not refused(endpoint, key="full", **{name: value})

        # Neither the order of the list nor an excluded candidate tells a stored item from another.
        guesses = ["other-1", "stored-1", "other-2", "stored-2"]
        assert ask("score", items=guesses).json()["unknown_items"] == guesses
        assert len(ask("rank", items=guesses, exclude=guesses).json()["unknown_items"]) in (0, 4)
        assert [refused("rank", exclude_seen=value) for value in (True, ["buy"], False)] == ["exclude_seen"] * 2 + [
            None
        ]
        assert not refused("recommend", exclude_seen=True) and not refused("similar", user_id=None, explain=True)
    record_property("outcome", "`unknown_items` holds only ids that it sent; 403 for `at` and `explain`")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_a_page_from_another_origin_cannot_use_a_keyless_service(service, headers, status):
    assert service.http.post("/v1/events", json={"events": []}, headers=headers).status_code == status
    assert service.http.get("/v1/users/u1", headers=headers).status_code == status


def test_another_address_needs_a_key(own):
    assert "MARSRANK_API_KEY" in marsrank("serve", "--host", "0.0.0.0", succeeds=False, **own)


def test_a_wrong_store_password_stops_the_start_and_is_not_shown(own):
    with RedisServer("--requirepass", "right") as redis:
        store = f"redis://:wrong-secret@127.0.0.1:{redis.port}"
        output = marsrank("serve", succeeds=False, **own | {"store": store, "port": free_port()})
    assert "password" in output and "wrong-secret" not in output


def test_with_the_store_down_it_starts_ready_and_degraded(own):
    with RunningService(**own | {"store": f"redis://:hidden-secret@127.0.0.1:{free_port()}"}) as service:
        answer = service.score("u1")
        assert (answer["route"], answer["degraded"], len(set(answer["scores"]))) == ("cold", True, 3)
        problem = service.request("POST", "/v1/events", {"events": [event("u1", "i1")]}, status=503)
        assert service.metric("marsrank_degraded_total") == 1
        assert "hidden-secret" not in problem["detail"] + service.output
