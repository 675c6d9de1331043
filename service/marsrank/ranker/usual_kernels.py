"""The kernels that a start needs, with their arguments' types, so that they can be compiled before they are called.

numba compiles on one core. So while a start compiles kernels as it calls them, helper processes go down the list and
leave them in the cache. The list begins with the kernels of a plain score or list, from the one that a start calls
last. The start does not wait for the others. `scripts/compile-kernels` writes the list. If it is stale, a start is only
slower.
"""

import atexit
import logging
import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import orjson
from numba.core.caching import FunctionCache

from marsrank.cores import cores
from marsrank.files import locked

LIST = Path(__file__).with_suffix(".jsonl")
MOST_HELPERS = 2  # each takes about 300 MB, and a container may have little
ALONE = "_MARSRANK_COMPILES_ALONE"  # a process with this variable starts no helpers, and so waits for every kernel
types: Any = numba.types
_BYTES = types.Bytes(types.uint8, 1, "C", readonly=True)
_SCALARS = {str(kind): kind for kind in (*types.number_domain, types.boolean, types.none, _BYTES)}

_helpers: list[subprocess.Popen[bytes]] = []

logger = logging.getLogger("marsrank")


def line_of(kernel: Any, signature: Iterable[Any]) -> bytes:
    return orjson.dumps([_name_of(kernel), *map(_written, signature)])


def compile_all() -> None:
    """Runs none of them, so numba may be set to another processor."""
    for line in reversed(_lines()):
        _compile(line)


def note_miss(kernel: Any, signature: Any, is_kept: bool) -> None:
    """The cache lacks this kernel. If it is a usual one, the others will be missing too."""
    if line_of(kernel, signature) in _lines():
        _begin(is_kept)


def helpers_compile() -> bool:
    """Whether this process has left the list to helpers. A warm-up then waits only for a plain score's or list's."""
    return bool(_helpers)


@cache
def _lines() -> list[bytes]:
    return LIST.read_bytes().splitlines()


@cache
def _begin(is_kept: bool) -> None:
    once = "This is done once." if is_kept else "Set NUMBA_CACHE_DIR to a folder that can be written, to keep them."
    logger.warning("marsrank is compiling its kernels for this machine, which takes some seconds. %s", once)
    # In a program that embeds Python, `sys.executable` is that program.
    if is_kept and Path(sys.executable or "").name.startswith("python") and ALONE not in os.environ:
        helpers = min(cores() - 1, MOST_HELPERS)
        for helper in range(helpers):
            with suppress(OSError):
                _start(helper, helpers)


def _start(helper: int, helpers: int) -> None:
    command = [sys.executable, "-P", "-c", f"from {__name__} import take_share; take_share({helper}, {helpers})"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), ALONE: "1"}
    nowhere = subprocess.DEVNULL
    process = subprocess.Popen(command, env=variables, stdin=nowhere, stdout=nowhere, stderr=nowhere)
    _helpers.append(process)
    atexit.register(process.kill)
    threading.Thread(target=process.wait, daemon=True).start()


def take_share(helper: int, helpers: int) -> None:
    """A helper's work. The lock lets workers that start together share their helpers."""
    parent, folder = os.getppid(), FunctionCache(take_share).cache_path  # type: ignore[no-untyped-call]
    with locked(Path(folder, f"helper-{helper}.lock"), wait=False):
        for line in _lines()[helper::helpers]:
            if os.getppid() == parent:
                with suppress(Exception):  # a stale line
                    _compile(line)


def _compile(line: bytes) -> None:
    name, *signature = orjson.loads(line)
    pkgutil.resolve_name(name).compile(tuple(map(_read, signature)))


def _name_of(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def _written(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return f"{kind.dtype} {kind.ndim} {kind.layout}" + " read-only" * (not kind.mutable)
    if isinstance(kind, types.BaseNamedTuple):
        return {_name_of(kind.instance_class): list(map(_written, kind))}
    return list(map(_written, kind)) if isinstance(kind, types.BaseTuple) else str(kind)


def _read(written: Any) -> Any:
    if isinstance(written, dict):
        [(name, fields)] = written.items()
        return types.BaseTuple.from_types(list(map(_read, fields)), pkgutil.resolve_name(name))
    if isinstance(written, list):
        return types.BaseTuple.from_types(list(map(_read, written)))
    if written in _SCALARS:
        return _SCALARS[written]
    dtype, dimensions, layout, *read_only = written.split()
    return types.Array(_SCALARS[dtype], int(dimensions), layout, readonly=bool(read_only))
