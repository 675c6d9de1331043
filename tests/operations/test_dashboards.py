import json
import math
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from tests.redis_servers import free_port, wait_until
from tests.running import RunningService, environment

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


def test_the_rules_pass_their_promtool_tests():
    subprocess.run(["promtool", "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", PROMETHEUS / "rules.test.yml"], check=True)


def test_every_panel_has_data_from_a_real_prometheus_under_locust_load(own, shop, tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/dashboards/marsrank.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    with RunningService(**own, workers=2, api_key="key") as service:
        config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{service.port}"]}]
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

        try:
            wait_until(lambda: has_data("up == 1"), "the first scrape")
            options = ("--seconds=12", "--rate=400", "--candidates=20", "--as-live", "--max-p99-ms=10000")
            done = locust(
                service, *options, "--ids-from", shop.events, "--html", tmp_path / "report.html", api_key="key"
            )
            assert done.returncode == 0, done.stderr
            for query in queries:
                wait_until(lambda query=query: has_data(query), query, 10)
        finally:
            prometheus.terminate()
            prometheus.wait()
        assert "users of the log" in (tmp_path / "report.html").read_text()
        assert service.get("/v1/users/u1")["history_length"] == 8


def test_locust_reaches_every_route_and_fails_a_missed_threshold(own):
    with RunningService(**own) as service:
        done = locust(service, "--scenario=spike", "--seconds=4", "--rate=40", "--max-p99-ms=-1")
        assert done.returncode == 1 and "FAIL:" in done.stderr and " 0 failed" in done.stderr
        assert all(service.metric("marsrank_requests_total", route=route) for route in ("cold", "sparse", "dense"))


def test_compose_publishes_on_loopback_only_and_the_key_is_a_secret_in_kubernetes():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert {port.rsplit(":", 2)[0] for one in services.values() for port in one.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["redis"]
    deployment = next(yaml.safe_load_all((ROOT / "deploy/kubernetes/marsrank.yml").read_text()))
    variables = {one["name"]: one for one in deployment["spec"]["template"]["spec"]["containers"][0]["env"]}
    assert "secretKeyRef" in variables["MARSRANK_API_KEY"]["valueFrom"]
