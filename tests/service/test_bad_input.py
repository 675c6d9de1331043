import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.running import RunningService
from tests.shops import DAY, event

SCORE = {"user_id": "u1", "items": ["i1"]}


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ({"user_id": "u1"}, "items", "missing"),
        ({"items": ["i1"]}, "user_id", "required"),
        (SCORE | {"items": []}, "items", "length >= 1"),
        (SCORE | {"items": ["i1", ""]}, "items[1]", "length >= 1"),
        (SCORE | {"items": ["i1", 1.5]}, "items[1]", "got `float`"),
        (SCORE | {"items": [True]}, "items[0]", "got `bool`"),
        (SCORE | {"items": ["x" * 257]}, "items[0]", "length <= 256"),
        (SCORE | {"items": [10**300]}, "items[0]", "256 characters"),
        (SCORE | {"items": ["i1"] * 10_001}, "items", "the limit is 10,000"),
        (SCORE | {"usr_id": "u1"}, "usr_id", "unknown field"),
        (SCORE | {"at": "yesterday"}, "at", "ISO 8601"),
        (SCORE | {"at": "nan"}, "at", "unix seconds"),
        (SCORE | {"context": {"a": {"b": 1}}}, "context[...]", "got `object`"),
        (
            SCORE | {"history": [event(None, "i1"), event(None, "i1") | {"timestamp": 5}]},
            "history[1].timestamp",
            "1990",
        ),
        ([], "body", "Expected `object`"),
    ],
    ids=lambda value: str(value)[-30:] if isinstance(value, str) else "",
)
def test_a_bad_request_names_the_field_and_the_cause(service, body, field, cause):
    problem = service.request("POST", "/v1/score", body, status=422)
    assert problem["field"] == field
    assert cause in problem["detail"]


@pytest.mark.parametrize(
    ("timestamp", "cause"),
    [
        (lambda: time.time() + 365 * DAY, "ahead"),
        (lambda: time.time() * 1e6, "microseconds"),
        (lambda: 20240315, "1990"),
    ],
)
def test_a_wrong_clock_refuses_the_whole_batch(service, timestamp, cause):
    events = [event("half", "i1"), event("half", "i2") | {"timestamp": timestamp()}]
    problem = service.request("POST", "/v1/events", {"events": events}, status=422)
    assert problem["field"] == "events[1].timestamp"
    assert cause in problem["detail"]
    assert service.get("/v1/users/half")["events"] == []


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b'{"user_id": "\xff"}', b'{"user_id": "\\ud800"}', b"[" * 100_000, b'{"context":' + b'{"a":' * 100_000],
    ids=range(6),
)
def test_broken_or_deeply_nested_json_is_the_callers_fault(service, content):
    assert service.http.post("/v1/score", content=content).status_code in (400, 422)


def test_the_limits_are_usable_in_full(service):
    assert len(service.score("u0", [f"{number:0256}" for number in range(10_000)])["scores"]) == 10_000
    events = [event(f"{number % 50:0256}", f"{number:0256}", label=0) for number in range(10_000)]
    assert service.post_events(events) == {"accepted": 10_000}
    assert service.request("POST", "/v1/events", {"events": [*events, events[0]]}, status=422)["field"] == "events"


def test_a_body_declared_too_large_is_refused_before_it_is_sent(service):
    with socket.create_connection(("127.0.0.1", service.port), timeout=10) as connection:
        connection.sendall(b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_a_huge_chunked_body_is_refused_under_a_memory_cap(own):
    with RunningService(**own, prefix=["prlimit", f"--data={600 * 2**20}"]) as service:
        response = service.http.post("/v1/events", content=(b" " * 2**20 for _ in range(700)))
        assert (response.status_code, response.json()["field"]) == (413, "body")
        crowded = json.dumps(SCORE | {"items": [1] * 4_000_000}, separators=(",", ":"))
        assert service.http.post("/v1/score", content=crowded).status_code == 422
        assert service.score()["route"] == "sparse"


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_spec(own, tmp_path):
    with RunningService(**own) as service:
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--seed=1"]
        options = [f"--checks={checks}", "--max-examples=30", "--phases=examples,coverage,fuzzing"]
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout
        assert service.metric("marsrank_responses_total", endpoint="score", status="200") > 10
