"""HTTP as real clients, load balancers and broken callers speak it."""

import asyncio
import json
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from email.utils import parsedate_to_datetime
from http.client import parse_headers

import pytest

from loadtest.client import all_at_once, encode
from marsrank.journal.format import read_journal
from marsrank.server import bodies
from marsrank.server.bodies import ByteBudget
from marsrank.server.errors import HTTPError
from tests.operations.traffic import FULL
from tests.redis_servers import RedisServer, wait_until
from tests.running import HEALTH, Caller, RunningService
from tests.shops import event

BODY = {"user_id": "u1", "items": ["i1", "i2"]}
SCORE = encode("/v1/score", BODY)
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def with_headers(request, headers):
    return request.replace(b"Host:", headers + b"Host:", 1)


def is_closed(connection):
    connection.setblocking(False)
    try:
        while connection.recv(65536):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


@pytest.mark.fault
def test_an_upgrade_is_declined_and_the_request_answered(service, record_property):
    """A POST that offers an upgrade to HTTP/2"""
    offer = with_headers(SCORE, H2C)
    head, _, body = offer.partition(b"\r\n\r\n")
    chunked = head.rpartition(b"Content-Length")[0] + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
    with Caller(service.port) as caller:
        answers = [caller.ask(offer), caller.ask(chunked % (len(body), body))]
        caller.socket.sendall(head + b"\r\n\r\n")
        time.sleep(0.05)
        answers += [caller.ask(body), caller.ask(offer + offer + SCORE), caller.reply(), caller.reply()]
        assert [(status, len(answer["scores"])) for status, _, answer in answers] == [(200, 2)] * 6
        assert caller.ask(with_headers(HEALTH, b"Connection: Upgrade\r\nUpgrade: websocket\r\n"))[0] == 200
    curl = ["curl", "-sf", "--noproxy", "*", "--http2", f"{service.url}/v1/score", "-d", json.dumps(BODY)]
    assert len(json.loads(subprocess.check_output(curl))["scores"]) == 2
    record_property("outcome", "declined, and answered over HTTP/1.1")


@pytest.mark.fault
@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /healthz HTTP/1.1\r\n", b"A: b\r\n"),
        (b"GET /healthz HTTP/1.1\r\nA: ", b"b"),
        (b"GET /healthz?", b"a"),
        (b"POST /v1/score HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"A: b\r\n"),
    ],
    ids=["many headers", "one header", "the URL", "trailers"],
)
def test_endless_headers_get_431_and_take_no_memory(service, start, piece, record_property):
    """Endless headers, with no key"""
    [worker] = service.workers()
    before = worker.memory_info().rss
    with Caller(service.port) as caller:
        caller.socket.sendall(start)
        for _ in range(50):
            caller.socket.sendall(piece * (2**20 // len(piece)))
        status, headers, problem = caller.reply()
        assert worker.memory_info().rss < before + 20 * 2**20
    assert (status, headers["connection"]) == (431, "close") and "32,768 bytes" in problem["detail"]
    record_property("outcome", "431 past 32 KB")


@pytest.mark.parametrize(("size", "status"), [(32_000, 200), (33_000, 431)])
def test_the_limit_on_headers_does_not_count_the_body(service, size, status):
    request = encode("/v1/score", BODY | {"items": ["i1"] * 10_000})
    with Caller(service.port) as caller:
        assert caller.ask(with_headers(request, b"Cookie: %b\r\n" % (b"a" * size)))[0] == status


@pytest.mark.parametrize("sent", [b"hello\r\n\r\n", b"CONNECT a:80 HTTP/1.1\r\n\r\n", b"GET /\xe9 HTTP/1.1\r\n\r\n"])
def test_what_is_not_http_gets_the_usual_form_of_error(service, sent):
    with Caller(service.port) as caller:
        status, _, problem = caller.ask(sent)
        assert (status, set(problem), caller.incoming.read()) == (400, {"detail", "field"}, b"")


def test_head_and_expect_leave_the_connection_in_step(service):
    head, _, body = with_headers(SCORE, b"Expect: 100-continue\r\n").partition(b"\r\n\r\n")
    with Caller(service.port) as caller:
        caller.socket.sendall(HEALTH.replace(b"GET", b"HEAD") + head + b"\r\n\r\n")
        for status in (b"200", b"100"):
            assert caller.incoming.readline().startswith(b"HTTP/1.1 " + status)
            parse_headers(caller.incoming)
        assert caller.ask(body)[0] == 200


def test_requests_sent_ahead_without_end_lose_their_connection(service):
    with Caller(service.port) as caller, pytest.raises((ConnectionError, TimeoutError)):
        caller.socket.settimeout(5)
        for _ in range(2000):
            caller.socket.sendall(HEALTH * 1000)
    assert service.get("/healthz")


@pytest.mark.fault
def test_stalled_connections_are_closed_and_idle_ones_kept(own, record_property):
    """1,050 silent or half-sent connections, with a limit of 1,024 open files"""
    starts = [b"", SCORE[:20], SCORE[:-5], SCORE + SCORE[:20]]
    with RunningService(**own, prefix=["prlimit", "--nofile=1024"]) as service, ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in range(1050)]
        for number, connection in enumerate(stalled):
            with suppress(ConnectionError):
                connection.sendall(starts[number % len(starts)])
        idle, dripping = (stack.enter_context(Caller(service.port)) for _ in range(2))
        assert idle.ask(HEALTH)[0] == 200
        opened = time.monotonic()
        dripping.socket.sendall(b"GET /healthz HTTP/1.1\r\nA: ")

        def all_are_closed():
            time.sleep(0.5)
            with suppress(ConnectionError):
                dripping.socket.sendall(b"a")
            return all(map(is_closed, [*stalled, dripping.socket]))

        wait_until(all_are_closed, "the stalled connections to be closed", 30)
        record_property("outcome", f"/healthz answers at once; all closed after {time.monotonic() - opened:.0f} s")
        time.sleep(610 if FULL else 5)
        assert idle.ask(SCORE)[0] == 200


def test_answers_have_a_date_and_a_405_names_every_method(service):
    assert abs(parsedate_to_datetime(service.http.get("/healthz").headers["date"]).timestamp() - time.time()) < 5
    allowed = {
        "/v1/score": "POST",
        "/v1/items": "POST",
        "/v1/items/i1": "DELETE, GET, HEAD",
        "/v1/users/u1": "DELETE, GET, HEAD",
        "/v1/users/u1/merge": "DELETE, GET, HEAD, POST",
        "/v1/model": "GET, HEAD",
        "/metrics": "GET, HEAD",
        "/static/page.css": "GET, HEAD",
    }
    responses = {path: service.http.put(path) for path in allowed}
    assert {path: response.headers["allow"] for path, response in responses.items()} == allowed
    assert {(response.status_code, *response.json()) for response in responses.values()} == {(405, "detail", "field")}
    assert (service.http.head("/readyz").status_code, service.http.get("/v1/scores").status_code) == (200, 404)


@pytest.mark.fault
def test_a_path_that_is_not_utf_8_is_refused(service, record_property):
    """`DELETE /v1/users/jos%E9`"""
    for method, path, field in [
        ("DELETE", "/v1/users/jos%E9", "user_id"),
        ("GET", "/v1/users/%ED%A0%80", "user_id"),
        ("POST", "/v1/users/jos%E9/merge", "user_id"),
        ("DELETE", "/v1/items/caf%E9", "item_id"),
    ]:
        assert service.request(method, path, {"from": "v"}, status=422)["field"] == field
    assert service.get("/v1/users/jos%C3%A9%EF%BF%BD")["user_id"] == "josé\ufffd"
    record_property("outcome", "422")


@pytest.mark.fault
def test_large_scores_wait_their_turn_in_bounded_memory(own, record_property):
    """20 scores of 6.5 MB at once"""
    features = {f"feature{number}": f"value {number}" for number in range(29)}
    request = encode("/v1/score", BODY | {"items": [{"item_id": "i1", "features": features}] * 10_000})
    assert len(request) > 6.5e6
    with RunningService(**own) as service:
        [worker] = service.workers()
        before = worker.memory_info().rss
        replies = asyncio.run(all_at_once(service.port, [request] * 20))
        grown = service.peak_memory() - before
    assert {reply.status for reply in replies} == {200}
    assert grown < 300 * 2**20
    record_property("outcome", f"all answered; the worker grew by {grown / 2**20:.0f} MB")


@pytest.mark.fault
def test_many_large_writers_are_all_stored(shop, record_property):
    """32 writers of 10,000 events at once"""
    writers = 32 if FULL else 8

    def batches(name):
        for writer in range(writers):
            events = [event(f"{name}{n % 2000}", f"i{n % 240}", 10_000 * (writers - writer) - n) for n in range(10_000)]
            yield encode("/v1/events", {"events": events})

    with RedisServer() as redis, RunningService(models=shop.models, store=redis.url) as service:
        [worker], cpu_s = service.workers(), []
        for name, rounds in (("alone", [[one] for one in batches("alone")]), ("crowd", [list(batches("crowd"))])):
            before = sum(worker.cpu_times()[:2])
            replies = [reply for requests in rounds for reply in asyncio.run(all_at_once(service.port, requests))]
            cpu_s.append(sum(worker.cpu_times()[:2]) - before)
            assert {reply.status for reply in replies} == {200}
            assert service.get(f"/v1/users/{name}7")["history_length"] == writers * 5
    record_property(
        "outcome", f"{writers} writers: all stored, at {cpu_s[0] / cpu_s[1]:.0%} of one's rate per CPU second"
    )


def test_a_byte_budget_serves_in_order_and_refuses_after_a_wait(monkeypatch):
    monkeypatch.setattr(bodies, "LONGEST_WAIT_S", 0.2)
    budget, inside, seen = ByteBudget(100), set(), []

    async def hold(size):
        async with budget.holding(size):
            inside.add(size)
            seen.append(sorted(inside))
            await asyncio.sleep(0)
            inside.remove(size)

    async def run():
        await asyncio.gather(*map(hold, [60, 30, 500, 1]))
        async with budget.holding(100):
            with pytest.raises(HTTPError, match="capacity"):
                await hold(2)
        await hold(100)

    asyncio.run(run())
    assert seen == [[60], [30, 60], [500], [1], [100]]


def test_trace_headers_are_echoed_logged_and_journalled_without_user_ids(own, tmp_path):
    trace = {"x-request-id": "order 17", "traceparent": TRACEPARENT}
    with RunningService(**own, journal=tmp_path / "journal", access_log=True, api_key="secret") as service:
        responses = [
            service.http.post("/v1/score", json=BODY | {"user_id": "private"}, headers=trace),
            service.http.post("/v1/events", json={"events": [event("private", "i1")]}, headers=trace),
            service.http.get("/v1/users/private?private", headers=trace),
            service.http.get("/v1/users/private", headers=trace | {"authorization": "Bearer private"}),
            service.http.post("/v1/users/private/merge", json={}, headers=trace),
            service.http.get("/v1/user/private", headers=trace),
        ]
        assert all(trace.items() <= response.headers.items() for response in responses)
        odd = service.http.get("/healthz", headers={"x-request-id": "x" * 201, "traceparent": "nonsense"})
        assert not trace.keys() & odd.headers.keys()
        wait_until(lambda: "/healthz" in service.output, "the access log")
        output = service.output
    lines = [json.loads(line) for line in output.splitlines() if "order 17" in line]
    assert [(line["method"], line["endpoint"], line["status"]) for line in lines] == [
        ("POST", "/v1/score", 200),
        ("POST", "/v1/events", 200),
        ("GET", "/v1/users/{user_id}", 200),
        ("GET", "/v1/users/{user_id}", 401),
        ("POST", "/v1/users/{user_id}/merge", 422),
        ("GET", None, 404),
    ]
    assert {line["traceparent"] for line in lines} == {TRACEPARENT}
    assert "private" not in output and "secret" not in output
    assert [record.trace_id for record in read_journal(tmp_path / "journal")] == [f"order 17 {TRACEPARENT}"] * 2
