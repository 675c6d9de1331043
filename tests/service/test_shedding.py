"""Past capacity, a refusal is the same whatever the connection has carried before."""

from contextlib import contextmanager

import pytest

from loadtest.client import encode
from tests.redis_servers import RedisServer, wait_until
from tests.running import HEALTH, Caller, RunningService

BODY = {"user_id": "u1", "items": ["i1"]}
SCORE = encode("/v1/score", BODY)


@pytest.fixture(scope="module")
def small(shop):
    with (
        RedisServer() as redis,
        RunningService(models=shop.models, store=redis.url, max_queue_ms=0.001, store_deadline_ms=60_000) as service,
    ):
        yield service, redis


@pytest.fixture
def connect(small):
    (service, _), callers = small, []

    def one_more(used=True):
        callers.append(Caller(service.port))
        if used:
            assert callers[-1].ask(HEALTH)[0] == 200
        return callers[-1]

    yield one_more
    for caller in callers:
        caller.close()


@pytest.fixture
def overload(small, connect):
    """One request that waits for a frozen Redis fills the queue."""
    service, redis = small

    @contextmanager
    def while_full():
        waiting = connect()
        redis.freeze()
        try:
            waiting.socket.sendall(SCORE)
            wait_until(lambda: service.http.post("/v1/score", json={}).status_code == 503, "the queue to be full")
            yield
        finally:
            redis.thaw()
        assert waiting.reply()[0] == 200

    return while_full


@pytest.mark.parametrize("endpoint", ["score", "rank"])
def test_new_and_used_connections_get_one_refusal_and_stay_usable(small, connect, overload, endpoint):
    service, _ = small

    def refused():
        return service.metric("marsrank_responses_total", endpoint=endpoint, status="503")

    new, used, request = connect(used=False), connect(), encode(f"/v1/{endpoint}", BODY)
    with overload():
        before = refused()
        status, headers, problem = refusal = new.ask(request)
        assert (status, headers["retry-after"]) == (503, "1") and "capacity" in problem["detail"]
        assert used.ask(request) == refusal
        assert used.ask(request[:-5]) == refusal
        assert used.ask(request[-5:] + request) == refusal
        assert refused() == before + 4
        assert used.ask(encode("/v1/events", {"events": []}))[0] == 200
    assert [caller.ask(request)[0] for caller in (new, used)] == [200, 200]


def test_a_refusal_waits_for_the_reply_before_it(connect, overload):
    caller = connect()
    with overload():
        assert [caller.ask(HEALTH + SCORE)[0], caller.reply()[0]] == [200, 503]


def test_another_method_is_still_named(connect, overload):
    with overload():
        assert connect().ask(SCORE.replace(b"POST", b"PUT"))[0] == 405


@pytest.mark.parametrize("version", [b"HTTP/1.1\r\nConnection: close", b"HTTP/1.0\r\nConnection: keep-alive"])
def test_a_refusal_ends_a_connection_that_any_reply_would_end(connect, overload, version):
    caller = connect()
    with overload():
        status, headers, _ = caller.ask(SCORE.replace(b"HTTP/1.1", version))
        assert (status, headers.get("connection")) == (503, "close")
        assert caller.incoming.read() == b""


def test_refusals_that_nobody_reads_do_not_pile_up(connect, overload):
    caller = connect()
    caller.socket.settimeout(1)
    with overload(), pytest.raises(TimeoutError):
        for _ in range(1000):
            caller.socket.sendall(SCORE * 500)


def test_a_refusal_echoes_the_callers_request_id(connect, overload):
    caller, request = connect(), encode("/v1/recommend", {}).replace(b"Host", b"X-Request-ID: r-1\r\nHost")
    with overload():
        status, headers, _ = caller.ask(request)
    assert (status, headers["x-request-id"]) == (503, "r-1")
