"""Each start is a process of its own, as it is after an upgrade."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

from marsrank.cores import cores
from marsrank.ranker import usual_kernels
from marsrank.ranker.kernel_cache import LEVELS
from tests.redis_servers import wait_until

PARTS = """
from typing import NamedTuple
from marsrank.ranker.kernels import inner_kernel

STEP, START, UNUSED = 1, 0, 0

class Pair(NamedTuple):
    first: int
    second: int

@inner_kernel
def scaled(value):
    return value * 10
"""
MAIN = """
import parts
from parts import STEP, Pair, scaled
from marsrank.ranker.kernels import kernel

@kernel
def total(pair):
    return parts.START + scaled(pair.first) + STEP

print([total(Pair(2, 3)), len(total.stats.cache_misses)])
"""


@pytest.fixture
def start(tmp_path):
    def run(parts=PARTS, **variables):
        """The kernel's answer, and how many times it was compiled."""
        (tmp_path / "parts.py").write_text(parts)
        (tmp_path / "main.py").write_text(MAIN)
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        return json.loads(subprocess.check_output([sys.executable, "-B", tmp_path / "main.py"], env=settings))

    assert run() == [21, 1]
    return run


def test_a_kernel_is_compiled_again_only_when_something_that_it_reads_has_changed(start):
    parts = "# A comment that moves every line.\n" + PARTS.replace("1, 0, 0", "1, 0, 7")
    assert start(parts) == [21, 0]
    for old, new, answer in [
        ("1, 0, 7", "2, 0, 7", 22),
        ("2, 0, 7", "2, 1000, 7", 1022),
        ("* 10", "* 100", 1202),
        ("first: int\n    second: int", "second: int\n    first: int", 1302),
    ]:
        parts = parts.replace(old, new)
        assert start(parts) == [answer, 1]


def test_empty_and_damaged_files_are_replaced(start, tmp_path):
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert len(files) == 1
    for damage in (lambda _: b"", lambda whole: whole[:2000] + bytes(64) + whole[2064:]):
        for path in files:
            path.write_bytes(damage(path.read_bytes()))
        assert start() == [21, 1]
    assert start() == [21, 0]


@pytest.mark.skipif(not get_host_cpu_features().get("avx2"), reason="it runs code for x86-64-v3")
def test_code_for_a_level_serves_every_processor_of_that_level_and_no_lesser_one(start):
    v3 = ",".join(f"+{feature}" for feature in LEVELS["x86-64-v3"].split())
    assert start(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="") == [21, 1]
    assert start(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=v3) == [21, 0]
    assert start(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=v3.replace("+fma", "-fma")) == [21, 1]


def test_a_first_start_says_once_that_it_compiles_and_other_cores_go_ahead(tmp_path):
    program = "from marsrank.ranker import ids; ids.IdIndex().add(['a']); print(flush=True); input()"
    command, settings = [sys.executable, "-c", program], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=settings, text=True, **pipes) as first:
        first.stdout.readline()
        if cores() > 1:
            wait_until(lambda: len(list(tmp_path.rglob("*.nbc"))) > 3, "a kernel that was never called", 120)
        [line] = first.communicate("\n")[1].splitlines()
    assert "compiling" in line
    assert not subprocess.run(command, env=settings, input=b"\n", capture_output=True, check=True).stderr


@pytest.mark.skipif(cores() < 2, reason="a helper needs a core")
def test_a_first_warm_up_leaves_to_the_helpers_what_a_plain_list_does_not_need(tmp_path):
    program = """import asyncio
from marsrank.ranker.catalog import links
from marsrank.store.catalog.counting import warm_up
asyncio.run(warm_up())
print(len(links._merge.signatures), len(links._count_links.signatures))"""
    for alone, loaded in ({}, b"1 0\n"), ({usual_kernels.ALONE: "1"}, b"1 1\n"):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | alone
        assert subprocess.check_output([sys.executable, "-c", program], env=settings) == loaded


def test_the_list_of_usual_kernels_is_up_to_date_and_names_what_a_start_compiles(tmp_path):
    script = Path(__file__).parents[2] / "scripts/compile-kernels"
    subprocess.run([sys.executable, script, "--list", tmp_path / "list"], check=True)
    listed, needed = (set(path.read_text().splitlines()) for path in (usual_kernels.LIST, tmp_path / "list"))
    assert listed == needed, "run scripts/compile-kernels"
    program = "from marsrank.ranker.usual_kernels import compile_all; compile_all()"
    assert not subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr
