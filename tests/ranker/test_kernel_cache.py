"""Each start is a process of its own, as it is after an upgrade."""

import json
import os
import subprocess
import sys

import pytest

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
    def run(parts=PARTS):
        """The kernel's answer, and how many times it was compiled."""
        (tmp_path / "parts.py").write_text(parts)
        (tmp_path / "main.py").write_text(MAIN)
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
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
    assert len(files) == 2
    for damage in (lambda _: b"", lambda whole: whole[:2000] + bytes(64) + whole[2064:]):
        for path in files:
            path.write_bytes(damage(path.read_bytes()))
        assert start() == [21, 1]
    assert start() == [21, 0]
