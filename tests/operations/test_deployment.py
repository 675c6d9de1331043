"""The Kubernetes manifests, the Compose file and the install scripts."""

import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from marsrank.versions.pointer import Versions
from marsrank_train.generated.shop import GeneratedLog
from tests.redis_servers import HOST, free_port
from tests.running import RunningService, environment

ROOT = Path(__file__).parents[2]
RESOURCES = [one for path in (ROOT / "deploy/kubernetes").glob("*.yml") for one in yaml.safe_load_all(path.read_text())]
TORCH = re.search("torch==(.*)", (ROOT / "deploy/requirements/train.txt").read_text())[1]


def pod_of(kind):
    (spec,) = (resource["spec"] for resource in RESOURCES if resource["kind"] == kind)
    spec = spec["jobTemplate"]["spec"] if kind == "CronJob" else spec
    return spec if kind == "Pod" else spec["template"]["spec"]


def run_job(kind, folder, **variables):
    """Runs a job's command in a folder that stands for /data."""
    (container,) = pod_of(kind)["containers"]
    path = f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = environment(models=folder / "models", **variables) | {"PATH": path}
    command = container["command"] + container["args"]
    return subprocess.run(
        command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@pytest.mark.fault
def test_the_manifests_fit_the_schemas_and_each_other(record_property):
    """The Kubernetes manifests are validated"""
    for resource in RESOURCES:
        kubernetes_validate.validate(resource, "1.37", strict=True)
    claims = {one["metadata"]["name"] for one in RESOURCES if one["kind"] == "PersistentVolumeClaim"}
    for pod in map(pod_of, ("Deployment", "Job", "CronJob", "Pod")):
        assert pod["securityContext"]["fsGroup"] == pod["securityContext"]["runAsUser"]
        volumes = {volume["name"]: volume.get("persistentVolumeClaim") for volume in pod["volumes"]}
        assert {claim["claimName"] for claim in volumes.values() if claim} <= claims
        assert {mount["name"] for mount in pod["containers"][0]["volumeMounts"]} == set(volumes)
    for pod in map(pod_of, ("Job", "CronJob")):
        assert {"name": "models", "mountPath": "/data/models"} in pod["containers"][0]["volumeMounts"]
    record_property("outcome", f"{len(RESOURCES)} resources fit the strict schemas of Kubernetes 1.37")


@pytest.mark.fault
def test_the_jobs_fill_an_empty_volume_and_promote_a_retrained_version(shop, tmp_path, record_property):
    """The training Job's and the CronJob's commands start from an empty volume"""
    rows, store = sorted(shop.log.events, key=lambda row: row["timestamp"]), f"sqlite:///{tmp_path}/store.db"
    (tmp_path / "logs").mkdir()
    (tmp_path / "models").mkdir()
    for kind, share, active in ("Job", 0.4, "v1"), ("CronJob", 0.8, "v1"), ("CronJob", 1, "v2"):
        for path in GeneratedLog(rows[: int(share * len(rows))], shop.log.items).write(tmp_path / "logs"):
            path.replace(path.with_name(path.name.removeprefix("generated-")))
        done = run_job(kind, tmp_path, store=store)
        assert done.returncode == 0, done.stdout
        assert Versions(tmp_path / "models").pointer().active == active
    with RunningService(models=tmp_path / "models", store=store) as service:
        assert service.score(rows[0]["user_id"])["history_length"]
    record_property("outcome", "v1 is trained and imported; v2 is measured against it, promoted and served")


def test_the_cron_job_promotes_nothing_after_a_failed_evaluation_and_still_trains(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/marsrank").write_text('#!/bin/sh\necho "$1"\n[ "$1" != evaluate ]\n')
    (tmp_path / "bin/marsrank").chmod(0o755)
    done = run_job("CronJob", tmp_path)
    assert (done.returncode, done.stdout.split()) == (1, ["evaluate", "train"])


def test_compose_publishes_on_loopback_only_and_the_key_is_a_secret_in_kubernetes():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert {port.rsplit(":", 2)[0] for one in services.values() for port in one.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["redis"]
    variables = {one["name"]: one for one in pod_of("Deployment")["containers"][0]["env"]}
    assert "secretKeyRef" in variables["MARSRANK_API_KEY"]["valueFrom"]


@pytest.mark.fault
def test_the_installer_takes_the_pythons_that_the_package_declares(tmp_path, record_property):
    """A Python outside 3.11 to 3.14"""
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == ">=3.11,<3.15"
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    python = tmp_path / "python"
    for minor, accepted in (10, False), (11, True), (14, True), (15, False):
        pretend = f"import sys; sys.version_info = (3, {minor}, 0); exec(sys.argv[1])"
        python.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exec {sys.executable} -c "{pretend}" "$2"\necho "$@"\nexit 1\n')
        python.chmod(0o755)
        variables = os.environ | {"PYTHON": str(python)}
        done = subprocess.run([tmp_path / "scripts/install", "serve"], env=variables, capture_output=True, text=True)
        assert ("-m venv" in done.stdout) == accepted
        assert ("needs Python 3.11 to 3.14" in done.stderr) != accepted
    record_property("outcome", "the installer refuses it, and names the range")


@pytest.fixture
def indexes(tmp_path):
    """The URL of two package indexes on loopback, /pypi and /cpu, each with an empty wheel that is named torch."""
    for index, version in ("pypi", TORCH), ("cpu", f"{TORCH}+cpu"):
        (tmp_path / index / "torch").mkdir(parents=True)
        with zipfile.ZipFile(tmp_path / index / "torch" / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(
                f"torch-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}"
            )
            wheel.writestr(f"torch-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"torch-{version}.dist-info/RECORD", "")
    with ThreadingHTTPServer((HOST, 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


@pytest.mark.fault
def test_torch_is_the_cpu_build_unless_asked_or_out_of_reach(indexes, tmp_path, record_property):
    """Installing torch, from mock indexes, with and without PyTorch's own"""

    def install(venv, **variables):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / venv], check=True)
        own = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{indexes}/pypi"}
        own |= {"PIP_PYTHON": f"{tmp_path}/{venv}/bin/python", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        own |= {"PIP_NO_CACHE_DIR": "1", "TORCH_INDEX": f"{indexes}/cpu", **variables}
        command = [ROOT / "scripts/install-torch", Path(sys.executable).with_name("pip")]
        said = subprocess.run(command, env=own, check=True, stdout=subprocess.PIPE, text=True).stdout
        return [path.stem for path in (tmp_path / venv).rglob("torch-*.dist-info")], said

    installed, said = install("first")
    assert installed == [f"torch-{TORCH}+cpu"] and "Downloading" in said
    assert install("first", TORCH="cuda")[0] == install("first")[0] == [f"torch-{TORCH}"]
    installed, said = install("second", TORCH_INDEX=f"http://{HOST}:{free_port()}")
    assert installed == [f"torch-{TORCH}"] and "over 2.5 GB" in said
    record_property(
        "outcome", "the CPU build by default; PyPI's if asked for, or with a notice if the index is out of reach"
    )
