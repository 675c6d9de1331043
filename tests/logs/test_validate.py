import os
import subprocess
import sys
from pathlib import Path

import pytest

from marsrank.cli.log_options import reads_log
from marsrank.logs.options import ReadOptions
from tests.logs.reading import HEADER, T, run, validate


@pytest.fixture
def check(tmp_path):
    def check(rows, *arguments, header=HEADER):
        (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
        return validate(tmp_path / "log.csv", *arguments)

    return check


def test_the_report(check):
    rows = [f"busy,{at},{T + at},1" for at in range(-2, 3)] + [f"idle,{at},{T},0" for at in range(30)]
    result = check([*rows, *[f"new,0,{T},1"] * 5], header=f"{HEADER},label")
    assert result.exit_code == 0
    for words in (
        "Read 40 rows of log.csv: 40 kept",
        "Users      3\n",
        "Items      32,",
        "2024-03-15 10:29:58 UTC to 2024-03-15 10:30:02 UTC",
        "10 chosen, 30 shown and not chosen",
        "Repeats    4 rows",
        "cold: 1, 1-4: 1, 5-9: 1, 10-29: 0",
        "can be learned: the times have seconds",
    ):
        assert words in result.output


def test_bad_rows_are_listed_verbatim(check):
    rows = [f"u,i,{T}", "u,i,[/bold]", "u", f"u,i,{T + 1}", f"u,i,{T + 2}"]
    result = check(rows)
    assert result.exit_code == 1
    assert "line 3: timestamp '[/bold]'" in result.output
    assert "line 4: the row 'u'" in result.output
    assert check(rows, "--skip-bad-rows").exit_code == 0


def test_coarse_times(check):
    assert "cannot be learned" in check([f"u,a,{T}", f"u,b,{T}", f"v,a,{T + 1}"]).output
    for zone in ("UTC", "Europe/Paris"):
        assert "whole days" in check(["u,a,2024-01-15", "u,b,2024-07-15"], "--timezone", zone).output


def test_it_fails_wherever_training_would(check, tmp_path):
    rows = [f"u,i,{T + at},BUY,{{0}}," for at in range(5)]

    def refusal(*arguments, label=1, rows=rows):
        result = check([row.format(label) for row in rows], *arguments, header=f"{HEADER},action,label,price")
        assert result.output.startswith("Read ")
        return str(result.exception) if result.exit_code else None

    (tmp_path / "price.toml").write_text('[features.item]\nprice = "numeric"')
    assert refusal("--positive-actions", "BUY") is None
    assert "names 'buy', but the log's actions are 'BUY'" in refusal("--positive-actions", "buy")
    assert "every row has label 0" in refusal(label=0)
    assert "too short" in refusal(rows=rows[:1])
    assert "no row has a value" in refusal("--config", tmp_path / "price.toml")


def test_progress_shows_on_a_terminal_only(tmp_path):
    (tmp_path / "log.csv").write_text(HEADER + "".join(f"\nu,i,{T + at}" for at in range(5)))
    command = [sys.executable, "-m", "marsrank", "validate", tmp_path / "log.csv"]
    assert not subprocess.run(command, capture_output=True, check=True).stderr
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as stderr:
        subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=stderr, env=os.environ | {"TERM": "xterm"}, check=True
        )
        assert b"Checking" in shown.read(4096)


def test_options_reach_the_command():
    seen = []

    @reads_log
    def command(events: Path, options: ReadOptions, seed: int = 0):
        seen.append((events, options, seed))

    run(command, "e")
    run(command, *["e", "--seed", "3", "--column", "user_id=A=B", "--column", "label=C", "--columns", "a, b"])
    run(command, *["e", "--delimiter", r"\t", "--date-order", "dmy", "--skip-bad-rows", "--where", "a > 1"])
    assert seen == [
        (Path("e"), ReadOptions(), 0),
        (Path("e"), ReadOptions(column={"user_id": "A=B", "label": "C"}, columns=("a", "b")), 3),
        (Path("e"), ReadOptions(delimiter="\t", date_order="dmy", skip_bad_rows=True, where="a > 1"), 0),
    ]
    assert "Reading files" in run(command, "--help").output
    for wrong in (["--column", "user_id"], ["--column", "a=b", "--column", "a=c"], ["--delimiter", '"']):
        assert run(command, "e", *wrong).exit_code == 2


def test_help_imports_nothing_heavy():
    code = "import sys, marsrank.cli.validate; print(*{'duckdb', 'numpy', 'pydantic'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
