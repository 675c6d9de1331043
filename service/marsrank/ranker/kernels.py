"""Compiles the loops that numpy cannot express without many small calls."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiled on first use for each set of argument types, and kept on disk. It checks no index."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
