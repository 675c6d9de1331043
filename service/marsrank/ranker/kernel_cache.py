"""Keeps compiled kernels on disk.

numba's own cache watches only a kernel's file, though the functions and constants of other files are compiled in too.
It also raises an error for a damaged file. This one has a file for each kernel and set of argument types, which starts
with a hash of its contents and of all that the kernel reads. A file that is stale or damaged is compiled again.

Code is compiled for this very processor. Where that is not at hand, code for a level that the processor has will do.
"""

import hashlib
import pickle
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

from marsrank.ranker.usual_kernels import note_miss

_HASH_BYTES = hashlib.sha256().digest_size
_LIBRARIES = ("llvmlite", "numba", "numpy")  # their versions stand for their code
_V3 = "avx avx2 bmi bmi2 cmov crc32 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
_V4 = f"{_V3} avx512bw avx512cd avx512dq avx512f avx512vl"
# LLVM's names for levels of this kind of processor, best first, and the features that each needs.
LEVELS = {"x86_64": {"x86-64-v4": _V4, "x86-64-v3": _V3}, "aarch64": {"generic": ""}}.get(platform.machine(), {})


class KernelCache(NullCache):
    """numba calls these methods. It also chooses the folder."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel
        self._numba: Any = None
        with suppress(RuntimeError):  # no folder can be written
            self._numba = FunctionCache(kernel.py_func)  # type: ignore[no-untyped-call]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would set up its whole compiler here, which takes a fifth of a second and which loading does not need.
        rtsys.initialize(target_context)
        for target in _targets(target_context.codegen()) if self._numba else ():
            with suppress(OSError):
                stored = self._path(sig, target).read_bytes()
                if stored[:_HASH_BYTES] == self._hash(sig, compiled := stored[_HASH_BYTES:]):
                    return self._numba._impl.rebuild(target_context, pickle.loads(compiled))
        note_miss(self.kernel, sig, is_kept=bool(self._numba))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not self._numba or not self._numba._impl.check_cachable(cres):
            return
        path = self._path(sig, cres.codegen.magic_tuple())
        compiled = dumps(self._numba._impl.reduce(cres))  # type: ignore[no-untyped-call]
        # A reader that meets half a file sees a wrong hash. A full disk only costs the next start its time.
        with suppress(OSError):
            path.unlink(missing_ok=True)
            path.write_bytes(self._hash(sig, compiled) + compiled)

    def _path(self, signature: Any, target: tuple[str, str, str]) -> Path:
        function = self.kernel.py_func
        variant = hashlib.sha256(repr((signature, target, sys.implementation.cache_tag)).encode()).hexdigest()[:16]
        return Path(
            self._numba.cache_path, f"{Path(function.__code__.co_filename).stem}.{function.__name__}.{variant}.nbc"
        )

    def _hash(self, signature: Any, compiled: bytes) -> bytes:
        source = list(_described((numba.__version__, np.__version__, self.kernel, signature), set()))
        return hashlib.sha256(repr(source).encode() + compiled).digest()


def _targets(codegen: Any) -> Iterator[tuple[str, str, str]]:
    """Those whose code this processor can run, best first: the system, a processor's name and its features."""
    system, _, features = own = codegen.magic_tuple()
    yield own
    for level, needed in LEVELS.items():
        if {f"+{feature}" for feature in needed.split()} <= set(features.split(",")):
            yield system, level, ""


def _described(value: Any, seen: set[FunctionType]) -> Iterator[object]:
    """Plain values that change whenever the code that is compiled from this value would."""
    parts: Any = ()
    if isinstance(value, FunctionType):
        yield value.__module__, value.__qualname__
        if value not in seen and not value.__module__.startswith(_LIBRARIES):
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = value.__code__, value.__defaults__, cells, list(_globals_read(value.__code__, value.__globals__))
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        parts = value.co_consts
    elif hasattr(value, "__wrapped__"):  # a kernel or an intrinsic
        parts = value.__wrapped__, sorted(getattr(value, "targetoptions", {}).items())
    elif isinstance(value, type):
        yield value.__module__, value.__qualname__
        parts = getattr(value, "_fields", ()), sorted(getattr(value, "_field_defaults", {}).items())
    elif isinstance(value, numba.types.BaseTuple):  # an argument's type, whose own name leaves its fields out
        parts = getattr(value, "instance_class", None), *value.types  # type: ignore[attr-defined]
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple | list | set | frozenset):
        yield len(value), getattr(value, "_fields", ())
        parts = value if isinstance(value, tuple | list) else sorted(value, key=repr)
    else:
        yield value
    for part in parts:
        yield from _described(part, seen)


def _globals_read(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    for value in (scope[name] for name in code.co_names if name in scope):
        if not isinstance(value, ModuleType):
            yield value
        elif not value.__name__.startswith(_LIBRARIES):
            inner = {name: one for name, one in vars(value).items() if not isinstance(one, ModuleType)}
            yield from _globals_read(code, inner)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant, scope)
