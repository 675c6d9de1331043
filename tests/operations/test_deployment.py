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

from marsrank.versions.bundle import read_card
from marsrank.versions.pointer import Versions
from marsrank_train.generated.shop import GeneratedLog
from tests.redis_servers import HOST, free_port
from tests.running import RunningService, environment
from tests.shops import as_posted

ROOT = Path(__file__).parents[2]
RESOURCES = [one for path in (ROOT / "deploy/kubernetes").glob("*.yml") for one in yaml.safe_load_all(path.read_text())]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TORCH = re.search("torch==(.*)", (ROOT / "deploy/requirements/train.txt").read_text())[1]


def pod_of(kind):
    (spec,) = (resource["spec"] for resource in RESOURCES if resource["kind"] == kind)
    spec = spec["jobTemplate"]["spec"] if kind == "CronJob" else spec
    return spec if kind == "Pod" else spec["template"]["spec"]


def run_job(kind, folder, **variables):
    """Runs a job's command in a folder that stands for /data."""
    (container,) = pod_of(kind)["containers"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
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
    settings, first = {"store": store, "journal": tmp_path / "journal"}, len(rows) // 2
    for name in "logs", "models", "journal":
        (tmp_path / name).mkdir()
    for path in GeneratedLog(rows[:first], shop.log.items).write(tmp_path / "logs"):
        path.replace(path.with_name(path.name.removeprefix("generated-")))
    done = run_job("Job", tmp_path, store=store)
    assert done.returncode == 0, done.stdout
    shutil.rmtree(tmp_path / "logs")
    served = {"models": tmp_path / "models", **settings}
    with RunningService(**served) as one, RunningService(**served) as other:
        for number, start in enumerate(range(first, len(rows), 500)):
            (one, other)[number % 2].post_events(map(as_posted, rows[start : start + 500]))
        done = run_job("CronJob", tmp_path, **settings)
        assert done.returncode == 0 and "The journal" in done.stdout, done.stdout
        for service in one, other:
            service.wait_for(model_version="v2")
    assert read_card(tmp_path / "models/v2").events == read_card(shop.models / "v1").events
    record_property("outcome", "v1 is trained and imported; v2 is trained with no log, measured against it and served")


def test_the_retraining_jobs_read_the_store_and_the_journal_that_the_service_writes():
    service, job = (pod_of(kind) for kind in ("Deployment", "CronJob"))
    for pod in service, job:
        (container,) = pod["containers"]
        assert {"name": "MARSRANK_JOURNAL", "value": "/data/journal"} in container["env"]
        assert {one["mountPath"]: one["name"] for one in container["volumeMounts"]}["/data/journal"] == "journal"
        assert {"name": "journal", "persistentVolumeClaim": {"claimName": "marsrank-journal"}} in pod["volumes"]
    assert all(one in service["containers"][0]["env"] for one in job["containers"][0]["env"])
    service, job = (COMPOSE[name] for name in ("service", "retrain"))
    for name in "MARSRANK_STORE", "MARSRANK_NAMESPACE", "MARSRANK_JOURNAL":
        assert job["environment"][name] == service["environment"][name]
    assert job["volumes"] == service["volumes"]


def test_compose_goes_on_retraining_after_a_run_that_failed(own, tmp_path):
    # In this `sleep`, the first night has no journal's folder, the second makes it, and there is no third.
    (tmp_path / "sleep").write_text(
        "#!/bin/sh\n[ ! -e journal ] && if [ -e night ]; then mkdir journal; else :>night; fi\n"
    )
    (tmp_path / "sleep").chmod(0o755)
    variables = environment(journal="journal", **own)
    variables["PATH"] = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = [*COMPOSE["retrain"]["entrypoint"], COMPOSE["retrain"]["command"][0].replace("$$", "$")]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "there is no folder journal" in done.stderr
    assert Versions(own["models"]).names() == ["v1", "v2", "v3"]


def test_compose_publishes_on_loopback_only_and_the_key_is_a_secret_in_kubernetes():
    assert {port.rsplit(":", 2)[0] for one in COMPOSE.values() for port in one.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in COMPOSE["redis"]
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
