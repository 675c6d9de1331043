import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from tests.running import RunningService
from tests.shops import generate

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def modules_after(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"import sys, marsrank; {code}; print(*sys.modules)"],
        check=True,
        capture_output=True,
        text=True,
    )
    return set(listing.stdout.split())


def test_the_code_of_the_page_runs_and_prints_what_it_says(own, tmp_path, monkeypatch, capsys):
    folder = tmp_path / "reader"
    folder.mkdir()
    log = generate(until=time.time(), users=200, items=48)
    pd.DataFrame(log.events).to_csv(folder / "events.csv", index=False)
    pd.DataFrame(log.items).to_csv(folder / "items.csv", index=False)
    monkeypatch.chdir(folder)
    code, names = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), {}
    with RunningService(**own) as service:
        exec(code.replace("http://127.0.0.1:8000", service.url), names)
    printed, promised = capsys.readouterr().out.splitlines(), re.findall(r"print\(.*\)  # (.*)", code)
    assert len(promised) == 4
    assert set(promised) <= set(printed)
    assert [len(ranked) for ranked in names["lists"].values()] == [3] * 100


def test_each_name_loads_only_what_it_needs(shop):
    assert not modules_after("pass") & {"numpy", "msgspec", "httpx", "pydantic"}
    assert not modules_after("marsrank.Client") & {"numpy", "numba", "onnxruntime", "fastapi", "duckdb"}
    ranking = f"marsrank.Ranker.load({str(shop.models)!r}, {str(shop.events)!r}).recommend('u1')"
    assert not modules_after(ranking) & {"torch", "fastapi", "uvicorn", "redis", "marsrank_train"}
