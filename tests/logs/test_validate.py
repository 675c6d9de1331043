import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from marsrank.cli.log_options import reads_log
from marsrank.cli.validate import validate
from marsrank.logs.options import ReadOptions
from tests.logs.reading import HEADER, T


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def check(tmp_path):
    def check(rows, *arguments, header=HEADER):
        (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
        return run(validate, tmp_path / "log.csv", *arguments)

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
