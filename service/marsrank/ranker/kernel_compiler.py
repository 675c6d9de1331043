"""numba's compiler, with less work for code that is as fast.

numba makes a whole program of every function that a kernel calls, its own `min` and `np.empty` too: it wraps it for
Python and generates its code, and then does the same for the caller that it is copied into. Here a called function is
only a part, which stays in LLVM's form until a kernel that Python calls takes it in.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, registry, types

# numba's classes have no annotations.
_Library: Any = codegen.JITCodeLibrary
_Compiler: Any = compiler.Compiler
_Dispatcher: Any = registry.CPUDispatcher


class _Code(_Library):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """numba would also set up its passes for each function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _PartCode(_Code):
    codegen = SimpleNamespace(set_env=lambda *_: None)  # only a wrapper for Python reads that environment

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _NumbasPartCode(_PartCode):
    def _optimize_final_module(self) -> None:
        """These are a few instructions each. Ours are optimised, or some of their callers would be slower."""


class _KernelCompiler(_Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """numba holds its one lock meanwhile, so no other code of the process is compiled in this way."""
        state, generator = self.state, self.state.targetctx.codegen()
        state.library = (_PartCode if state.flags.no_cpython_wrapper else _Code)(generator, function.__qualname__)
        state.library.enable_object_caching()
        usual, generator._library_class = generator._library_class, _NumbasPartCode
        thresholds = gc.get_threshold()
        gc.set_threshold(50_000, thresholds[1], 1 << 30)  # the usual collections would take an eighth of the time
        try:
            return super().compile_extra(function)
        finally:
            generator._library_class = usual
            gc.set_threshold(*thresholds)


class _Part(_Dispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile it again for each constant that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class Kernel(_Dispatcher):  # type: ignore[misc]
    """What `numba.njit` would give. Other kernels see its part in its place."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cfunc_wrapper": True}
        of_part = options | {"no_cpython_wrapper": True}
        self._part = _Part(function, targetoptions=of_part, pipeline_class=_KernelCompiler)
        super().__init__(function, targetoptions=options, pipeline_class=_KernelCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._part._numba_type_
