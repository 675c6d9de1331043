import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from marsrank.errors import MarsrankError
from marsrank.server.settings import Settings
from marsrank_train.generated.shop import GeneratedLog
from tests.running import RunningService, marsrank
from tests.shops import generate


def test_the_demo_ends_in_a_service_that_answers_the_printed_request(tmp_path):
    with RunningService("demo", "--users", 200, cwd=tmp_path) as service:
        assert "Generated" in service.output
        curl = shlex.split(re.search(r"curl .*", service.output)[0])
        answer = service.http.post(curl[1], content=curl[-1]).json()
        assert [answer["route"], service.score("u0")["route"]] == ["sparse", "dense"]
    assert [path.name for path in tmp_path.iterdir()] == ["marsrank-demo"]
    assert list((tmp_path / "marsrank-demo" / "journal").iterdir())


def test_run_promotes_its_own_version_and_keeps_ids_as_text_from_file_to_http(own, tmp_path):
    names = {"i1": "0054890", "i2": "54890", "i3": "NA"}
    rows = [
        {
            "Customer": row["user_id"],
            "item_id": names.get(row["item_id"], row["item_id"]),
            "timestamp": row["timestamp"],
        }
        for row in generate(users=150, items=24).events
    ]
    events, _ = GeneratedLog(rows, [{"item_id": "i0"}]).write(tmp_path)
    with RunningService("run", events, "--column", "user_id=Customer", "--epochs", 1, cwd=tmp_path) as service:
        answer = service.score("u0", [*names.values(), "054890"])
        assert (answer["model_version"], answer["route"], answer["unknown_items"]) == ("v3", "dense", ["054890"])
        assert len(set(answer["scores"])) == 4
        assert all(word in service.output for word in ("NDCG@10", "trending", "sqlite:///marsrank.db"))


@pytest.mark.parametrize(
    ("words", "config", "cause"),
    [
        (["--model", "gru"], "", "no model is called 'gru'; choose from dnn"),
        ([], "epocs = 3", "config.toml: training settings: epocs"),
        ([], "[features.item]\nprice = 'numeric'", "'price' is in neither"),
    ],
)
def test_a_bad_setting_is_one_line_and_nothing_is_written(shop, tmp_path, words, config, cause):
    (tmp_path / "config.toml").write_text(config)
    output = marsrank("train", shop.events, *words, "--config", "config.toml", cwd=tmp_path, succeeds=False)
    assert cause in output and output.count("\n") == 1
    assert not list(tmp_path.glob("models/*"))


def test_every_setting_is_an_option_except_the_keys():
    options = set(re.findall(r"^  --([a-z-]+)", marsrank("serve", "--help"), re.MULTILINE)) - {"help"}
    assert options | {"api-key", "read-key"} == {setting.name.replace("_", "-") for setting in fields(Settings)}
    assert not options & {"api-key", "read-key"}


def test_an_option_wins_over_a_variable_and_a_bad_value_names_its_setting(monkeypatch):
    for name, value in {"PORT": "9", "WORKERS": "3", "NO_AUTH": "yes", "JOURNAL": "", "API_KEY": "secret"}.items():
        monkeypatch.setenv(f"MARSRANK_{name}", value)
    settings = Settings.given(port=10, workers=None)
    assert (settings.port, settings.workers, settings.no_auth, settings.journal) == (10, 3, True, None)
    assert "secret" not in repr(settings)
    for name, value in {"port": 70_000, "max_body_mb": "nan", "workers": "many", "dense_from": 0}.items():
        with pytest.raises(MarsrankError, match=f"^{name}: "):
            Settings.given(**{name: value})


def python(code, *words):
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    return done.stdout + done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys; from marsrank.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = set(python(code).split())
    assert "typer" in loaded and not {"numpy", "pydantic", "duckdb", "torch", "fastapi"} & loaded


def test_onnx_runtime_loads_after_any_module_that_uses_usearch():
    # USearch brings a C++ runtime of its own. If it is the first to load, importing ONNX Runtime kills the process.
    service = Path(__file__).parents[2] / "service"
    users = [path for path in service.rglob("*.py") if re.search(r"^(from|import) usearch", path.read_text(), re.M)]
    assert users
    for path in users:
        module = ".".join(path.relative_to(service).with_suffix("").parts)
        assert python(f"import {module}, onnxruntime; print('loaded')") == "loaded\n", module


def test_without_torch_train_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; from marsrank.cli.main import main; main()"
    assert "train extra" in python(code, "train", "events.csv")
