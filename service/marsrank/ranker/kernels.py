"""Compiles the loops that numpy cannot express without many small calls.

A call from Python takes a microsecond to check the type of each named tuple. So the kernels of every score take plain
tuples, and name them inside.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from marsrank.ranker.kernel_cache import KernelCache
from marsrank.ranker.kernel_compiler import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

# A candidate's row of a large table is asked for this many candidates before it is read.
AHEAD = 8
LINE = 16  # float32 or int32 values in a line of the processor's cache


def kernel(function: Function, **options: Any) -> Function:
    """Compiled on first use for each set of argument types, and kept on disk. It checks no index."""
    compiled = Kernel(function, nogil=True, error_model="numpy", **options)
    compiled._cache = KernelCache(compiled)
    return cast(Function, compiled)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, since only then are they vectorised."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inner_kernel(function: Function) -> Function:
    """A kernel that makes no array. It keeps no reference counts, which cost more than a short call's own work."""
    return kernel(function, _nrt=False, forceinline=True)


def _prefetch(_: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(instruction, [address, *map(cgutils.int32_t, (1, 3, 1))])  # for writing, to be kept, data
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


# In a kernel, this starts loading an element of the flattened array into the processor's cache.
prefetch = cast(Callable[[Any, int | np.integer[Any]], None], intrinsic(_prefetch))
# In a kernel, this counts the zero bits below the lowest one.
trailing_zeros = cast(Callable[[Any], int], numbers.trailing_zeros)
