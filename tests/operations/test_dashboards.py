import json
import math
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.consumer.mock_kafka import MockKafka, RunningConsumer
from tests.redis_servers import free_port, wait_until
from tests.running import RunningService, environment
from tests.shops import event

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy" / "prometheus"


def locust(service, *options, **variables):
    command = [
        sys.executable,
        "-m",
        "locust",
        "-f",
        ROOT / "loadtest" / "locustfile.py",
        "--headless",
        "-H",
        service.url,
    ]
    return subprocess.run(
        [*command, *map(str, options)], env=environment(**variables), capture_output=True, text=True, timeout=120
    )


@pytest.mark.fault
def test_the_rules_pass_their_promtool_tests(record_property):
    """A pod hangs or vanishes, the store is flushed, or Kafka lags: the alerts, under promtool"""
    subprocess.run(["promtool", "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", PROMETHEUS / "rules.test.yml"], check=True)
    record_property("outcome", "each alert fires, and scaling down raises none")


def test_every_panel_has_data_from_a_real_prometheus_under_locust_load(own, shop, tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/dashboards/marsrank.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    with (
        RunningService(**own, workers=2, api_key="key") as service,
        MockKafka() as kafka,
        RunningConsumer(kafka, store=own["store"]) as consumer,
    ):
        kafka.send([event("from-kafka", "i1")])
        config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [
            {"targets": [f"127.0.0.1:{port}" for port in (service.port, consumer._port)]}
        ]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{free_port()}"
        command = [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={address}",
        ]
        prometheus = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)

        def has_data(query):
            with suppress(httpx.TransportError, json.JSONDecodeError):
                answer = httpx.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False).json()
                assert answer["status"] == "success", answer
                return any(math.isfinite(float(series["value"][1])) for series in answer["data"]["result"])
            return False

        def score_more():
            """Drift needs 300 samples of one kind, which a busy machine may not get from locust in time."""
            for _ in range(50):
                service.score()

        try:
            wait_until(lambda: has_data("up == 1"), "the first scrape")
            options = ("--seconds=6", "--rate=400", "--candidates=20", "--as-live", "--max-p99-ms=10000")
            done = locust(
                service, *options, "--ids-from", shop.events, "--html", tmp_path / "report.html", api_key="key"
            )
            assert done.returncode == 0, done.stderr
            alerted = set(re.findall(r"marsrank_\w+", (PROMETHEUS / "alerts.yml").read_text()))
            for query in *queries, *alerted:
                wait_until(lambda query=query: has_data(query) or score_more(), query)
        finally:
            prometheus.terminate()
            prometheus.wait()
        assert "users of the log" in (tmp_path / "report.html").read_text()
        assert service.get("/v1/users/u1")["history_length"] == 8


def test_locust_reaches_every_route_and_fails_a_missed_threshold(own):
    with RunningService(**own) as service:
        done = locust(service, "--scenario=spike", "--seconds=4", "--rate=80", "--max-p99-ms=-1")
        assert done.returncode == 1 and "FAIL:" in done.stderr and " 0 failed" in done.stderr
        assert all(service.metric("marsrank_requests_total", route=route) for route in ("cold", "sparse", "dense"))
        assert all(service.metric("marsrank_responses_total", endpoint=name) for name in ("recommend", "similar"))


@pytest.mark.fault
def test_a_load_test_leaves_other_users_scores_alone(own, record_property):
    """A load test runs against a live store"""
    with RunningService(**own) as service:
        at = time.time()
        before = service.score("u1", at=at)["scores"]
        assert locust(service, "--seconds=3", "--rate=100", "--max-p99-ms=10000").returncode == 0
        assert service.metric("marsrank_responses_total", endpoint="events") > 10
        assert service.score("u1", at=at)["scores"] == before
    record_property("outcome", "another user's scores are unchanged")


@pytest.mark.fault
def test_a_load_test_whose_set_up_fails_does_not_pass(own, record_property):
    """A load test's set-up fails"""
    with RunningService(**own, api_key="key", read_key="read") as service:
        done = locust(service, "--seconds=60", "--max-failed=1", api_key="read")
    assert done.returncode == 1 and "set-up failed" in done.stderr and "403" in done.stderr
    assert "FAIL: 0 requests" in done.stderr and "PASS" not in done.stderr
    record_property("outcome", "it prints FAIL and exits with 1")
