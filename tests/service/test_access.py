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
        for path in ("/v1/score", "/v1/rank"):
            explained = SCORE | {"explain": True}
            assert status("POST", path, "Bearer read-secret", explained) == 403
            assert status("POST", path, "Bearer read-secret", explained | {"history": []}) == 200
            assert status("POST", path, "Bearer full-secret", explained) == 200
        assert status("POST", "/v1/events", "Bearer full-secret", write) == 200
        assert [status("GET", path, "") for path in ("/healthz", "/readyz", "/metrics", "/", "/docs")] == [200] * 5
        service.get("/v1/users/private-user")
        exposed = service.http.get("/metrics").text + service.output
        assert "secret" not in exposed and "private-user" not in exposed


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
