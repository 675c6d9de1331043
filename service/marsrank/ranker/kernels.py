"""Compiles the loops that numpy cannot express without many small calls."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: Any) -> Function:
    """Compiled on first use for each set of argument types, and kept on disk. It checks no index."""
    compile_it = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return cast(Function, compile_it(cache=True))
    except RuntimeError:  # no folder for the cache can be written
        return cast(Function, compile_it())


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, since only then are they vectorised."""
    return kernel(function, fastmath={"reassoc", "contract"})
