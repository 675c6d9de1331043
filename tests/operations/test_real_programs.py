"""Checks that need programs beyond Redis. Where those are missing they are skipped, but in CI they fail."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.redis_servers import HOST, Certificate, free_port, wait_until

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "deploy/kubernetes"
# All of the store's tests take minutes. These use its scripts, its replicas, and each kind of group.
SHORT_FORM = [f"tests/store/test_{name}.py" for name in ("backends", "users", "redis_groups", "redis_replicas")]

pytestmark = pytest.mark.fault


@pytest.fixture
def needs(monkeypatch):
    # Last, since Valkey's package has a `redis-server` too.
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{ROOT / '.programs/bin'}")

    def needs(*programs):
        if missing := [program for program in programs if not shutil.which(program)]:
            stop = pytest.fail if os.environ.get("NEEDS_EVERY_PROGRAM") else pytest.skip
            stop(f"needs {', '.join(missing)}; scripts/install-servers gets them where micromamba is installed")

    return needs


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def version_of(program):
    return re.search(r"\d+\.\d+", run(program, "--version").stdout)[0]


def test_the_store_works_on_valkey(needs, record_property):
    """The store's tests run on Valkey"""
    needs("valkey-server")
    variables = os.environ | {"REDIS_SERVER": "valkey-server"}
    paths = ["tests/store"] if variables.pop("FAULTS_IN_FULL", "") else SHORT_FORM
    done = run(sys.executable, "-m", "pytest", "-q", *paths, "-k", "not sqlite", cwd=ROOT, env=variables)
    assert done.returncode == 0, done.stdout
    passed = re.search(r"(\d+) passed", done.stdout)[1]
    record_property("outcome", f"{passed} pass on Valkey {version_of('valkey-server')}")


@pytest.fixture
def kubectl(needs, tmp_path):
    """Runs kubectl against an API server of its own, which has no node and so starts nothing."""
    needs("etcd", "kube-apiserver", "kubectl")
    tls, port, etcd, peer = Certificate(tmp_path), free_port(), *(f"http://{HOST}:{free_port()}" for _ in range(2))
    (tmp_path / "tokens.csv").write_text("secret,admin,admin,system:masters\n")
    commands = [
        f"""etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls {etcd} --advertise-client-urls {etcd}
            --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}""",
        f"""kube-apiserver --etcd-servers {etcd} --bind-address {HOST} --advertise-address {HOST} --secure-port {port}
            --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 --token-auth-file tokens.csv
            --authorization-mode RBAC --tls-cert-file {tls.path.name} --tls-private-key-file {tls.key.name}
            --service-account-issuer https://{HOST} --service-account-key-file {tls.path.name}
            --service-account-signing-key-file {tls.key.name}""",
    ]

    def kubectl(*words):
        login = f"--server=https://{HOST}:{port}", f"--certificate-authority={tls.path}", "--token=secret"
        return run("kubectl", *login, *words, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)})

    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "servers.log").open("w"))
        servers = []
        for command in commands:
            servers.append(stack.enter_context(subprocess.Popen(command.split(), cwd=tmp_path, stdout=log, stderr=log)))
            stack.callback(servers[-1].kill)

        def is_ready():
            assert all(server.poll() is None for server in servers), Path(log.name).read_text()
            return kubectl("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, "the API server", 120)
        yield kubectl


def test_an_api_server_takes_the_manifests_under_the_restricted_policy(kubectl, record_property):
    """The Kubernetes manifests are applied to a real API server"""
    policy = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    for words in (
        ["create", "namespace", "shop"],
        ["label", "namespace", "shop", *policy],
        ["create", "serviceaccount", "default"],  # a controller would make it
        ["apply", "--validate=strict", "--warnings-as-errors", "--filename", MANIFESTS],
    ):
        done = kubectl("--namespace=shop", *words)
        assert done.returncode == 0, done.stdout
    assert "violates PodSecurity" in kubectl("--namespace=shop", "run", "root", "--image=marsrank").stdout
    created, version = done.stdout.count(" created"), version_of("kube-apiserver")
    record_property(
        "outcome", f"Kubernetes {version} creates all {created} under the restricted policy, with no warning"
    )


def test_compose_reads_its_file_with_no_warning(needs, tmp_path, record_property):
    """`docker-compose config` reads the Compose file"""
    needs("docker-compose")
    command = "docker-compose", "--file", ROOT / "docker-compose.yml", "--profile", "*", "config", "--format", "json"
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "MARSRANK_API_KEY": "secret"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert services["service"]["environment"]["MARSRANK_API_KEY"] == "secret"
    assert {port["host_ip"] for one in services.values() for port in one.get("ports", [])} == {HOST}
    record_property("outcome", f"it resolves {len(services)} services with no warning")
