"""Keeps compiled kernels on disk.

numba's own cache watches only a kernel's file, though the functions and constants of other files are compiled in too.
It also raises an error for a damaged file. This one has a file for each kernel and set of argument types, which starts
with a hash of its contents and of all that the kernel reads. A file that is stale or damaged is compiled again.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

_HASH_BYTES = hashlib.sha256().digest_size
_LIBRARIES = ("llvmlite", "numba", "numpy")  # their versions stand for their code


class KernelCache(NullCache):
    """numba calls these methods. It also chooses the folder, and raises RuntimeError if none can be written."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._numba: Any = FunctionCache(kernel.py_func)  # type: ignore[no-untyped-call]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        with suppress(OSError):
            stored = self._path(sig, target_context.codegen()).read_bytes()
            if stored[:_HASH_BYTES] == self._hash(sig, compiled := stored[_HASH_BYTES:]):
                return self._numba._impl.rebuild(target_context, pickle.loads(compiled))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not self._numba._impl.check_cachable(cres):
            return
        path, compiled = self._path(sig, cres.codegen), dumps(self._numba._impl.reduce(cres))  # type: ignore[no-untyped-call]
        # A reader that meets half a file sees a wrong hash. A full disk only costs the next start its time.
        with suppress(OSError):
            path.unlink(missing_ok=True)
            path.write_bytes(self._hash(sig, compiled) + compiled)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function, target = self._kernel.py_func, (signature, codegen.magic_tuple(), sys.implementation.cache_tag)
        variant = hashlib.sha256(repr(target).encode()).hexdigest()[:16]
        return Path(
            self._numba.cache_path, f"{Path(function.__code__.co_filename).stem}.{function.__name__}.{variant}.nbc"
        )

    def _hash(self, signature: Any, compiled: bytes) -> bytes:
        source = list(_described((numba.__version__, np.__version__, self._kernel, signature), set()))
        return hashlib.sha256(repr(source).encode() + compiled).digest()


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
