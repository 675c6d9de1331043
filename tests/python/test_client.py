"""Both clients, against the service and against a proxy in front of it that fails on demand."""

import asyncio
import gc
import inspect
import pickle
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import marsrank
from marsrank.journal.format import EventsRecord, read_journal
from tests.redis_servers import Certificate, free_port
from tests.running import RunningService
from tests.shops import event


class Awaited:
    """Lets one test drive either client."""

    def __init__(self, *arguments, **keywords):
        self._client, self._runner = marsrank.AsyncClient(*arguments, **keywords), asyncio.Runner()

    def __getattr__(self, name):
        return lambda *arguments, **keywords: self._runner.run(getattr(self._client, name)(*arguments, **keywords))

    def close(self):
        self._runner.run(self._client.close())
        self._runner.close()


@pytest.fixture(params=[marsrank.Client, Awaited], ids=["sync", "async"])
def connect(request):
    return lambda *arguments, **keywords: closing(request.param(*arguments, **keywords))


@contextmanager
def proxy(service, faults, tls=None):
    """Each request meets the next fault: a status, a lost reply or silence. Then requests pass."""
    arrivals, ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, fault = self.rfile.read(int(self.headers["content-length"])), faults.pop(0) if faults else None
            arrivals.append(time.monotonic())
            if fault == "silence":
                ended.wait(30)
            elif isinstance(fault, int):
                self.reply(fault, b"<h1>trouble</h1>")
            else:
                passed = service.http.post(self.path, content=body)
                if fault != "lost reply":
                    self.reply(passed.status_code, passed.content)

        def reply(self, status, body):
            self.send_response_only(status)
            if status == 429:
                self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", arrivals
        finally:
            ended.set()
            server.shutdown()


def test_both_clients_have_the_same_methods():
    def methods(client):
        return {name for name, _ in inspect.getmembers(client, inspect.isfunction) if not name.startswith("_")}

    assert methods(marsrank.Client) == methods(marsrank.AsyncClient) - {"aclose"}


@pytest.mark.parametrize("name", ["..", "a/b?c#d%2F", "x/merge", "é 😀"])
def test_events_items_and_users_under_any_id(service, connect, name, request):
    user, visitor = name, f"{request.node.name} visitor"
    with connect(service.url + "/") as client:
        accepted = client.add_events([event(visitor, name), {"user_id": visitor}], skip_bad=True)
        assert (accepted.accepted, [one.index for one in accepted.rejected]) == (1, [1])
        assert client.merge_user(user, from_=visitor).merged == 1
        assert {one.item_id for one in client.get_user(user).events} == {name}

        client.set_items([{"item_id": name, "category": "books", "features": {"price": 3, "brand": "a"}}])
        client.set_items([{"item_id": name, "features": {"brand": None}}])
        stored = client.get_item(name)
        assert (stored.item_id, stored.category, stored.features) == (name, "books", {"price": 3})
        client.delete_item(name)
        assert client.get_item(name) is None

        client.delete_user(visitor)
        assert client.get_user(visitor).events == []


def test_a_report_posts_a_row_for_each_item_that_was_shown(own, connect, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service, connect(service.url) as client:
        listed, scored = client.recommend("ada", top_k=3), client.score("ada", ["i1", 7, "i3"])
        a, b, c = (entry.item_id for entry in listed.ranked)
        client.report("ada", listed)
        client.report("ada", listed, [b], shown=np.int64(2), action="buy", at=listed.t_now + 2)
        client.report("ada", scored, clicked=[7], shown=iter(["i3", 7]))
    posted = [one.events for one in read_journal(tmp_path / "journal") if isinstance(one, EventsRecord)]
    listed_ms, scored_ms = round(listed.t_now * 1000), round(scored.t_now * 1000)
    showings = [("ada", listed_ms, item, "", 0, listed.request_id, place) for place, item in enumerate((a, b, c))]
    assert {row.value for rows in posted for row in rows} == {None}
    assert [[row[:-1] for row in rows] for rows in posted] == [
        showings,
        [showings[0], ("ada", listed_ms + 2000, b, "buy", 1, listed.request_id, 1)],
        [("ada", scored_ms, "i3", "", 0, scored.request_id, 0), ("ada", scored_ms, "7", "", 1, scored.request_id, 1)],
    ]


def test_a_report_may_be_repeated_on_each_click(service, connect, request):
    user = request.node.name
    with connect(service.url) as client:
        answer = client.recommend(user, top_k=4)
        first, second = (entry.item_id for entry in answer.ranked[:2])
        for clicked in ((), first, first, [second]):
            assert client.report(user, answer, clicked).accepted == 4
        assert sorted(one.item_id for one in client.get_user(user).events) == sorted([first, second])
        assert client.report(user, answer, shown=0).accepted == 0


def test_a_report_that_makes_no_sense_is_refused(service, connect):
    with connect(service.url) as client:
        listed, scored = client.recommend("u1", top_k=3), client.score("u1", ["i1"])
        for answer, fields, words in (
            (listed, {"clicked": ["lamp"]}, "clicked: 'lamp' is not among the 3 items"),
            (listed, {"clicked": [listed.ranked[2].item_id], "shown": 2}, "not among the 2 items"),
            (listed, {"shown": -1}, "shown: must be a number from 0 up"),
            (scored, {}, "shown: must list the ids"),
            (scored, {"shown": 1}, "shown: must list the ids"),
        ):
            with pytest.raises(marsrank.BadRequestError, match=words):
                client.report("u1", answer, **fields)


def test_a_write_whose_reply_is_lost_is_sent_again_and_counts_once(service, connect, request):
    with proxy(service, ["lost reply", 502]) as (url, arrivals), connect(url) as client:
        assert client.add_events([event(request.node.name, "i1")]).accepted == 1
    assert len(arrivals) == 3
    assert service.score(request.node.name)["history_length"] == 1


def test_retries_end_and_retry_after_is_obeyed(service, connect):
    with proxy(service, [429, 503, 503]) as (url, arrivals), connect(url, retries=1) as client:
        with pytest.raises(marsrank.UnavailableError) as raised:
            client.recommend("u1")
        assert (raised.value.status, len(arrivals)) == (503, 2)
        assert arrivals[1] - arrivals[0] >= 1


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (500, marsrank.ServiceError),
        (404, marsrank.ServiceError),
        (200, marsrank.ServiceError),
        (403, marsrank.AccessError),
    ],
)
def test_a_lasting_failure_is_not_tried_again(service, connect, status, error):
    with proxy(service, [status]) as (url, arrivals), connect(url) as client, pytest.raises(error) as raised:
        client.recommend("u1")
    assert (type(raised.value), raised.value.status, len(arrivals)) == (error, status, 1)


def test_the_timeout_covers_all_attempts(service, connect):
    with proxy(service, ["silence"] * 4) as (url, arrivals), connect(url, timeout=0.5) as client:
        with pytest.raises(marsrank.UnavailableError, match="did not answer in time"):
            client.recommend("u1")
        assert len(arrivals) == 1


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\nContent-Length: 600\r\n\r\n"])
def test_a_reply_that_trickles_does_not_outlast_the_timeout(connect, start):
    def trickle(listener):
        """True if the client hung up before the half minute was over."""
        with listener.accept()[0] as caller, suppress(ConnectionError):
            caller.sendall(start)
            for _ in range(600):
                caller.sendall(b" ")
                time.sleep(0.05)
            return False
        return True

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as threads:
        hung_up, url = threads.submit(trickle, listener), f"http://127.0.0.1:{listener.getsockname()[1]}"
        with connect(url, timeout=1) as client, pytest.raises(marsrank.UnavailableError, match="in time"):
            client.recommend("u1")
        assert hung_up.result()


@contextmanager
def scripted(*connections):
    """For each connection, the replies to its requests. Gives the URL, and a semaphore that counts the closed ones."""
    closed = threading.Semaphore(0)

    def serve():
        for replies in connections:
            with listener.accept()[0] as caller:
                for reply in replies:
                    assert caller.recv(4096).startswith(b"GET /shop/v1/items/a%2Fb HTTP/1.1\r\n")
                    caller.sendall(reply)
            closed.release()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as threads:
        listener.settimeout(30)
        served = threads.submit(serve)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/shop/", closed
        served.result()


ITEM = b'{"item_id":"a/b","category":null,"features":{},"available":true}'
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(ITEM), ITEM)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n%x\r\n%b\r\n" % (len(ITEM) - 1, ITEM[1:])


def test_replies_in_any_framing_are_read_and_only_a_sound_connection_is_used_again(connect):
    connections = (
        [WHOLE, CHUNKED + b"0\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\n\r\n" + WHOLE],
        [b"HTTP/1.0 200 OK\r\n\r\n" + ITEM],
        [WHOLE + WHOLE.replace(b"a/b", b"c/d")],
        [WHOLE],
    )
    with scripted(*connections) as (url, closed), connect(url, retries=0) as client:
        for replies in connections:
            assert {client.get_item("a/b").item_id for _ in replies} == {"a/b"}
            assert closed.acquire(timeout=30)


@pytest.mark.parametrize("reply", [b"", WHOLE[:20], WHOLE[:-1], CHUNKED, b"-ERR unknown command\r\n"])
def test_a_reply_that_is_cut_short_or_is_not_http_is_a_passing_failure(connect, reply):
    with scripted([reply], [WHOLE]) as (url, _), connect(url, retries=1) as client:
        assert client.get_item("a/b").item_id == "a/b"


def test_a_body_that_is_refused_before_it_is_read_is_named(service, connect):
    with connect(service.url, retries=0, timeout=60) as client:
        with pytest.raises(marsrank.BadRequestError, match="larger than the limit"):
            client.score("u1", ["i" * 200] * 200_000)
        assert len(client.score("u1", ["i1"]).scores) == 1


def test_a_name_that_is_never_resolved_does_not_outlast_the_timeout(monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: over.wait(30) and [])
    with marsrank.Client("http://localhost", timeout=0.2) as client:
        with pytest.raises(marsrank.UnavailableError, match="in time"):
            client.recommend("u1")
        over.set()


def test_an_async_client_serves_any_number_of_loops_and_leaves_no_socket_open(service):
    client = marsrank.AsyncClient(service.url, retries=0, timeout=60)

    async def ask(count):
        return len(await asyncio.gather(*(client.score("u1", ["i1"]) for _ in range(count))))

    assert [asyncio.run(ask(110)) for _ in range(2)] == [110, 110]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda count: asyncio.run(ask(count)), range(1, 10))) == list(range(1, 10))
    asyncio.run(client.close())
    gc.collect()  # a socket that was left open would now warn


def test_a_used_client_can_be_pickled(service):
    with marsrank.Client(service.url) as client:
        client.get_user("u1")
        with pickle.loads(pickle.dumps(client)) as copy:
            assert copy.get_user("u2").user_id == "u2"


def test_a_certificate_is_verified(service, connect, tmp_path):
    certificate, tls = Certificate(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate.path, certificate.key)
    with proxy(service, [], tls) as (url, _):
        with connect(url, verify=ssl.create_default_context(cafile=certificate.path)) as client:
            assert len(client.score("u1", ["i1"] * 5000).scores) == 5000
        with connect(url, retries=0) as client, pytest.raises(marsrank.UnavailableError, match="CERTIFICATE_VERIFY"):
            client.recommend("u1")


def test_a_service_that_is_not_there_is_named(connect):
    url = f"http://127.0.0.1:{free_port()}"
    with connect(url, retries=0) as client, pytest.raises(marsrank.UnavailableError, match=f"cannot reach {url}"):
        client.recommend("u1")
    with pytest.raises(marsrank.MarsrankError, match="must start with http"):
        connect("127.0.0.1:8000")


def test_calls_at_once_each_get_their_own_answer_and_one_that_is_cancelled_harms_none(service):
    async def ask():
        async with marsrank.AsyncClient(service.url, timeout=60) as client:
            calls = [asyncio.ensure_future(client.score("u1", ["i1"] * count)) for count in range(1, 151)]
            await calls[0]
            for call in calls[1::2]:
                call.cancel()
            answers = (await asyncio.gather(*calls, return_exceptions=True))[::2]
            return answers + await asyncio.gather(*(client.score("u1", ["i1"] * count) for count in range(1, 151)))

    assert [len(answer.scores) for answer in asyncio.run(ask())] == [*range(1, 151, 2), *range(1, 151)]
    with marsrank.Client(service.url, timeout=60) as client, ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda count: client.score("u1", ["i1"] * count), range(1, 41))
        assert [len(answer.scores) for answer in answers] == [*range(1, 41)]


def test_keys(own):
    with RunningService(**own, api_key="full", read_key="read") as service:
        with marsrank.Client(service.url) as nobody, pytest.raises(marsrank.AccessError) as raised:
            nobody.recommend("u1")
        assert raised.value.status == 401
        with marsrank.Client(service.url, "read") as reader:
            assert len(reader.recommend("u1").ranked) == 10
            with pytest.raises(marsrank.AccessError):
                reader.get_user("u1")


FORKING = """
import multiprocessing, sys
import marsrank

client = marsrank.Client(sys.argv[1], retries=0)
client.get_user("u0")

def answered_for(user):
    return client.get_user(user).user_id

users = [f"u{number}" for number in range(400)]
with multiprocessing.get_context("fork").Pool(4) as pool:
    assert pool.map(answered_for, users, chunksize=1) == users
assert answered_for("u1") == "u1"
"""


def test_forked_processes_never_read_each_others_answers(service):
    subprocess.run([sys.executable, "-c", FORKING, service.url], check=True, timeout=120)
